//! Driving a server, and reading what that costs it.

use std::{
    cell::RefCell,
    fs,
    time::{Duration, Instant},
};

use futures_util::future::join_all;

use crate::common::{Host, Site};

pub const CLIENTS: usize = 64;

/// A controller on core 0, not yet started.
pub fn controller(site: &Site, role: &str, region: &str) -> Host {
    on_core_zero(site.controller(role, region))
}

pub fn on_core_zero(mut host: Host) -> Host {
    host.wrapper = ["taskset", "-c", "0"].map(String::from).into();
    host
}

/// User and system time of a process and its threads.
pub fn cpu_time(pid: u32) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks: u64 = stat
        .rsplit_once(") ")
        .unwrap()
        .1
        .split(' ')
        .skip(11)
        .take(2)
        .map(|it| it.parse::<u64>().unwrap())
        .sum();
    Duration::from_millis(10 * ticks)
}

pub fn resident_kib(pid: u32) -> f64 {
    memory_kib(pid, "VmRSS")
}

/// A line of the process's `status`.
pub fn memory_kib(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
        .unwrap()
        .trim_end_matches("kB")
        .trim()
        .parse()
        .unwrap()
}

pub fn percentile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    percentile(values, 0.5)
}

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

/// In milliseconds.
pub fn time(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    millis(began.elapsed())
}

#[derive(Clone, Copy)]
pub struct Run {
    pub per_second: f64,
    pub cpu_ms: f64,
}

impl Run {
    pub fn median(runs: &[Self]) -> Self {
        Self {
            per_second: median(runs.iter().map(|it| it.per_second)),
            cpu_ms: median(runs.iter().map(|it| it.cpu_ms)),
        }
    }
}

/// Works through `jobs` with [`CLIENTS`] at a time, against the process `server`.
pub async fn drive<J>(server: u32, jobs: Vec<J>, work: impl AsyncFn(J)) -> Run {
    let (count, jobs) = (jobs.len() as f64, RefCell::new(jobs.into_iter()));
    let (cpu, began) = (cpu_time(server), Instant::now());
    let client = async || {
        while let Some(job) = { jobs.borrow_mut().next() } {
            tokio::time::timeout(Duration::from_secs(60), work(job)).await.unwrap();
        }
    };
    join_all((0..CLIENTS).map(|_| client())).await;
    Run {
        per_second: count / began.elapsed().as_secs_f64(),
        cpu_ms: millis(cpu_time(server) - cpu) / count,
    }
}

/// A program of this run's own, which is stopped with it.
pub struct Process(pub std::process::Child);

impl Process {
    pub fn start(command: &[&str], address: &str) -> Self {
        let quiet = std::process::Stdio::null;
        let process = Self(
            std::process::Command::new("taskset")
                .args(["-c", "0"])
                .args(command)
                .stdout(quiet())
                .stderr(quiet())
                .spawn()
                .unwrap(),
        );
        crate::common::until("the server listens", || {
            std::net::TcpStream::connect(address).is_ok()
        });
        process
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

pub fn is_installed(program: &str) -> bool {
    let found = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|it| it.join(program).is_file());
    if !found {
        println!("{program} is not on the PATH, and is left out.");
    }
    found
}
