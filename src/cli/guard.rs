//! The process that stands between a node and `on_change`, so that nothing outlives the node.
//!
//! It adopts whatever the program leaves running, also in a session of its own. Its standard input
//! is a pipe from the node, which the kernel closes however the node ends.

use std::{
    ffi::OsString,
    fs, io,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use meshjoin_agent::hook::Ending;
use nix::{
    errno::Errno,
    sys::{
        prctl,
        signal::{SigSet, Signal, kill, killpg},
        wait::{WaitStatus, wait},
    },
    unistd::{AccessFlags, Pid, access, getpgrp, getpid},
};

use super::output;
use crate::{
    config::Config,
    node::{Builder, Node},
};

/// It names this binary even after an upgrade has replaced the file.
const SELF: &str = "/proc/self/exe";
/// It is no command of the user's, so help and completions do not know it.
pub const FLAG: &str = "--guard";
const GRACE: Duration = Duration::from_secs(2);

/// A node whose programs run under this guard.
pub fn node(config: Config) -> Builder {
    let can_run = access(SELF, AccessFlags::X_OK).is_ok();
    Node::builder(config).guard(can_run.then(|| [SELF, FLAG].map(String::from).into()))
}

/// Prints the program's [`Ending`], and returns once nothing that it started is left.
pub fn run(program: &OsString, arguments: &[OsString]) {
    let _ = prctl::set_child_subreaper(true);
    let report = |ending: Ending| drop(output::say_json(&ending));
    let started =
        Command::new(program).args(arguments).stdin(Stdio::null()).stdout(io::stderr()).spawn();
    let program = match started.map(|child| Pid::from_raw(child.id() as i32)) {
        Ok(id) => id,
        Err(error) => return report(Ending::NotStarted(error.to_string())),
    };
    // Only now, since the program would inherit it.
    let _ = SigSet::from(Signal::SIGTERM).thread_block();
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        stop_all();
    });
    loop {
        match wait() {
            Ok(WaitStatus::Exited(id, code)) if id == program => report(Ending::Exited(code << 8)),
            Ok(WaitStatus::Signaled(id, signal, _)) if id == program => {
                report(Ending::Exited(signal as i32))
            }
            Err(Errno::ECHILD) => return,
            _ => {}
        }
    }
}

fn stop_all() {
    let group = Some(getpgrp()).filter(|group| *group == getpid());
    let to_children = |signal| children().into_iter().for_each(|id| _ = kill(id, signal));
    group.map(|group| killpg(group, Signal::SIGTERM));
    to_children(Signal::SIGTERM);
    thread::sleep(GRACE);
    // The children of each one that dies become the guard's own.
    for _ in 0..100 {
        to_children(Signal::SIGKILL);
        thread::sleep(GRACE / 200);
    }
    group.map(|group| killpg(group, Signal::SIGKILL));
    std::process::exit(1);
}

fn children() -> Vec<Pid> {
    let own = getpid().to_string();
    // The numbers in another namespace's /proc mean other processes here.
    if !fs::read_link("/proc/self").is_ok_and(|it| it.as_os_str() == own.as_str()) {
        return Vec::new();
    }
    let child = |entry: fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let parent =
            String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)?.to_owned();
        (parent == own).then(|| Pid::from_raw(id))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}
