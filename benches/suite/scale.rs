//! 100,000 links over replicas on PostgreSQL, and the loss of one of those. A process may have
//! 20,000 open files, so the agents are spread over one worker process for each replica.

use std::{
    cell::RefCell,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    sync::{Arc, mpsc as lines},
    time::{Duration, Instant},
};

use meshjoin::Tier;
use meshjoin_agent::transport::Connection;
use meshjoin_proto::{
    Backoff,
    join::{Progress, spread_of},
    wire::{Application, MEMBER_FRAME_LIMIT, Request, Response, Welcome},
};
use tokio::{sync::mpsc, time::sleep};

use crate::{
    common::{Host, Site, number, postgres::Cluster, raw},
    joins::{Joiner, join, joiners},
    listeners::{Heard, listen},
    load::{Process, controller, cpu_time, drive, median, millis, resident_kib},
};

pub const WORK: &str = "hold-links";
/// Six must be able to hold all links.
const REPLICAS: usize = 7;
const REVOCATIONS: usize = 3;
const IDLE: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(120);

/// Joins `count` agents at the first address. Prints a line each time that all have heard the same, and one for each lost link or failed dial.
pub async fn work(count: usize, addresses: &[String]) {
    let seal = raw::seal(&std::env::var("TOKEN").unwrap(), Tier::Agent);
    let ((tell, mut heard), others) =
        (mpsc::channel(count), Arc::<[String]>::from(&addresses[1..]));
    tokio::spawn(async move {
        let (mut in_step, mut revoked) = (0, 0);
        while let Some(news) = heard.recv().await {
            let (tally, word) = match news {
                Heard::InStep => (&mut in_step, "linked"),
                Heard::Revoked(_) => (&mut revoked, "revoked"),
                Heard::LinkEnded => {
                    println!("lost");
                    continue;
                }
            };
            *tally += 1;
            if *tally % count == 0 {
                println!("{word}");
            }
        }
    });
    let turns = RefCell::new(0..);
    drive(std::process::id(), joiners(count), async |joiner| {
        let (link, others, tell) =
            (join(&joiner, &addresses[0], &seal).await, others.clone(), tell.clone());
        let next = turns.borrow_mut().next().unwrap() % others.len();
        tokio::spawn(async move {
            let crowd = listen(link.0, link.1, tell.clone()).await;
            sleep(spread_of(crowd)).await;
            let (connection, welcome) = Box::pin(resume(joiner, &others[next])).await;
            listen(connection, welcome, tell).await
        });
    })
    .await;
    std::future::pending().await
}

/// A replica that is behind drops callers, who then try again as an agent does.
async fn resume((dialer, application): Joiner, address: &str) -> (Connection, Welcome) {
    let request =
        Request::Resume { application: Application { leaf_key: None, ..application }, leaf: None };
    let attempt = async || {
        let mut connection =
            dialer.dial(&address.parse().unwrap(), &Progress::default()).await.ok()?;
        connection.set_frame_limit(MEMBER_FRAME_LIMIT);
        match connection.ask(&request).await.ok()? {
            Response::Verdict(Ok(welcome)) => Some((connection, welcome)),
            _ => None,
        }
    };
    let mut pause = Backoff::new(Duration::from_millis(500), Duration::from_secs(8));
    loop {
        if let Some(link) = attempt().await {
            return link;
        }
        println!("again");
        sleep(pause.next_delay()).await;
    }
}

/// What the workers print.
struct Reports {
    lines: lines::Receiver<String>,
    lost: usize,
    redials: usize,
}

impl Reports {
    fn wait_for(&mut self, word: &str, mut count: usize) {
        let deadline = Instant::now() + PATIENCE;
        while count > 0 {
            assert!(
                Instant::now() < deadline,
                "not {word}, with {} links lost and {} dials repeated",
                self.lost,
                self.redials
            );
            match &*self.lines.recv_timeout(PATIENCE).unwrap() {
                "lost" => self.lost += 1,
                "again" => self.redials += 1,
                line => {
                    assert_eq!(line, word);
                    count -= 1;
                }
            }
        }
    }
}

fn start_worker(
    replicas: &[Host],
    home: usize,
    count: usize,
    tell: lines::SyncSender<String>,
) -> Process {
    let addresses = replicas.iter().cycle().skip(home).take(REPLICAS).map(|it| &it.address);
    let mut worker = Command::new(std::env::current_exe().unwrap());
    worker
        .args([WORK, &count.to_string()])
        .args(addresses)
        .env("TOKEN", replicas[0].token("agent"));
    let mut worker = Process(worker.stdout(Stdio::piped()).spawn().unwrap());
    let output = BufReader::new(worker.0.stdout.take().unwrap()).lines().map_while(Result::ok);
    std::thread::spawn(move || {
        output.chain(["a worker has ended".into()]).try_for_each(|it| tell.send(it))
    });
    worker
}

pub fn measure() {
    let (site, each) = (Site::new(), (number("BENCH_LINKS", 100_000) as usize).div_ceil(REPLICAS));
    // With more than half of the ports to one address taken, each dial takes the kernel milliseconds.
    let ports = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap();
    let ports = Vec::from_iter(ports.split_whitespace().map(|it| it.parse::<usize>().unwrap()));
    assert!(ports[1] - ports[0] > 3 * each, "too few local ports; see docs/performance.md");
    let cluster = Cluster::start(&site);
    let replica = |at| {
        let host = controller(&site, "region", "r0").without("--name");
        cluster.serve(host.with(&["--name", &format!("c{at}")])).started()
    };
    let mut replicas = Vec::from_iter((0..REPLICAS).map(replica));
    (0..REVOCATIONS)
        .for_each(|at| drop(site.agent(&replicas[0], &format!("victim{at}")).join().ok()));
    let memory = |replicas: &[Host]| replicas.iter().map(|it| resident_kib(it.pid())).sum::<f64>();
    let cpu = |replicas: &[Host]| replicas.iter().map(|it| cpu_time(it.pid())).sum::<Duration>();
    let online = |replicas: &[Host]| {
        replicas
            .iter()
            .map(|it| it.status()["controller"]["online"].as_u64().unwrap() as usize)
            .sum::<usize>()
    };
    let (empty, links, began) = (memory(&replicas), each * REPLICAS, Instant::now());

    let (tell, lines) = lines::sync_channel(links);
    let (mut reports, mut workers) = (Reports { lines, lost: 0, redials: 0 }, Vec::new());
    for home in 0..REPLICAS {
        workers.push(start_worker(&replicas, home, each, tell.clone()));
        reports.wait_for("linked", 1);
        println!("{} have joined after {:.0?}", each * (home + 1), began.elapsed());
    }
    // The replicas write their links to the ledger behind the joins.
    std::thread::sleep(IDLE / 3);
    let servers = cluster.sql("postgres", "SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND backend_type NOT LIKE '%worker'");
    let database = || servers.lines().map(|it| cpu_time(it.parse().unwrap())).sum::<Duration>();
    let before = (cpu(&replicas), database());
    std::thread::sleep(IDLE);
    let [share, theirs] = [cpu(&replicas) - before.0, database() - before.1]
        .map(|it| 100.0 * it.div_duration_f64(IDLE));
    assert_eq!(online(&replicas), links);
    println!(
        "{links} links on {REPLICAS} replicas: {:.0} MiB in those, {:.1} KiB a link; when idle {share:.0}% of a core, and PostgreSQL {theirs:.0}%",
        memory(&replicas) / 1024.0,
        (memory(&replicas) - empty) / links as f64
    );

    let revoke = |at: usize| {
        let began = Instant::now();
        replicas[at].cli(&["revoke", "--keep-secret", &format!("victim{at}")]).ok();
        reports.wait_for("revoked", REPLICAS);
        millis(began.elapsed())
    };
    println!("a revocation reaches all in {:.0} ms", median((0..REVOCATIONS).map(revoke)));

    let began = Instant::now();
    replicas.remove(0).kill();
    reports.wait_for("linked", 1);
    println!(
        "after kill -9 of one: its {each} are on the others in {:.1?}, with {} dials repeated and {} other links lost",
        began.elapsed(),
        reports.redials,
        reports.lost - each
    );
    assert_eq!(online(&replicas), links);
}
