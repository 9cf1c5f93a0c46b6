//! How fast a revocation at the global arrives.

use std::{
    cell::RefCell,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use meshjoin::{KeyId, Tier};
use meshjoin_agent::transport::Connection;
use meshjoin_proto::wire::{self, Difference, Facts, Frame, RevokedKey, SignedStatement};
use tokio::{sync::mpsc, task::JoinSet, time::interval};

use crate::{
    common::{Federation, Output, Site, embedded::soon, raw},
    joins::{join, joiners},
    load::{controller, drive, is_installed, median, millis, percentile},
};

const REGIONS: usize = 10;
const AGENTS: usize = 10_000;
const ROUNDS: usize = 5;

pub async fn measure() {
    if is_installed("openssl") {
        into_the_files();
    }
    across_a_fleet().await;
}

/// From the start of `revoke` at the global until OpenSSL refuses on the other region's agent.
fn into_the_files() {
    let site = Site::new();
    let mesh = Federation::start(&site);
    let round = |at| {
        let victim = site.agent(&mesh.east, &format!("victim{at}")).joined();
        let mut verify = Command::new("openssl");
        verify.current_dir(mesh.bob.cert_file("")).args([
            "verify",
            "-crl_check",
            "-no-CApath",
            "-no-CAstore",
            "-CAfile",
            "bundle.pem",
            "-CRLfile",
            "crl.pem",
        ]);
        Output::of(verify.arg(victim.cert_file("cert.pem")), b"").ok();
        let began = Instant::now();
        mesh.hq.cli(&["revoke", "--keep-secret", &format!("victim{at}.east")]).ok();
        assert!(
            (0..2000).any(|_| Output::of(&mut verify, b"").stderr.contains("certificate revoked"))
        );
        victim.wait_for_state("revoked");
        millis(began.elapsed())
    };
    let times: Vec<_> = (0..ROUNDS).map(round).collect();
    println!(
        "link closed and OpenSSL refusing in the other region: {:.0} ms, at worst {:.0} ms",
        median(times.clone()),
        percentile(times, 1.0)
    );
}

/// Keeps the link, and reports each key that a statement newly revokes. It checks no signature:
/// ten thousand machines would do that side by side, and here they share a core.
async fn listen(mut connection: Connection, in_step: Arc<AtomicUsize>, heard: mpsc::Sender<KeyId>) {
    let (mut beats, mut known, mut held) = (interval(Duration::from_secs(5)), 0, Vec::new());
    loop {
        tokio::select! {
            _ = beats.tick() => connection.queue(&Frame::Ping { latency_us: 0 }).unwrap(),
            frame = connection.recv() => if let Frame::Trust { statements, is_answer, differences } = frame.unwrap() {
                in_step.fetch_add(is_answer.into(), Ordering::Relaxed);
                let keys = follow(&mut held, &statements, &differences);
                for entry in keys.iter().skip(known) {
                    heard.send(entry.key).await.unwrap();
                }
                known = known.max(keys.len());
            },
        }
    }
}

/// Brings the bytes of `r0`'s statement up to date, and returns the keys that it revokes.
fn follow(
    held: &mut Vec<u8>,
    statements: &[Arc<SignedStatement>],
    differences: &[Difference],
) -> Vec<RevokedKey> {
    for statement in statements.iter().filter(|it| it.body.region.as_str() == "r0") {
        *held = wire::encode(statement);
    }
    for delta in differences.iter().filter(|it| it.region.as_str() == "r0").flat_map(|it| &it.steps)
    {
        fast_rsync::apply(&std::mem::take(held), delta, held).unwrap();
    }
    let statement: SignedStatement = wire::decode(held).unwrap();
    wire::decode::<Facts>(&statement.body.entries[0].value).unwrap().keys
}

async fn across_a_fleet() {
    let site = Site::new();
    let hq = controller(&site, "global", "hq").started();
    let regions: Vec<_> = (0..REGIONS)
        .map(|at| controller(&site, "region", &format!("r{at}")).child_of(&hq, "region").joined())
        .collect();
    (0..ROUNDS).for_each(|at| drop(site.agent(&regions[0], &format!("victim{at}")).join().ok()));
    let ((tell, mut heard), in_step, agents) =
        (mpsc::channel(AGENTS), Arc::new(AtomicUsize::new(0)), RefCell::new(JoinSet::new()));
    for (region, joiners) in regions.iter().map(|it| (it, joiners(AGENTS / REGIONS))) {
        let seal = raw::seal(&region.token("agent"), Tier::Agent);
        drive(region.pid(), joiners, async |joiner| {
            let (mut connection, admission) = join(&joiner, &region.address, &seal).await;
            let others = admission.holds.into_iter().filter(|(region, _)| region.as_str() != "r0");
            connection.queue(&Frame::Holds(others.collect())).unwrap();
            agents.borrow_mut().spawn(listen(connection, in_step.clone(), tell.clone()));
        })
        .await;
    }
    soon("all are linked", async || (in_step.load(Ordering::Relaxed) == AGENTS).then_some(()))
        .await;

    let mut times = Vec::new();
    for at in 0..ROUNDS {
        let began = Instant::now();
        let revoke = tokio::process::Command::from(hq.command(&[
            "revoke",
            "--json",
            "--keep-secret",
            &format!("victim{at}.r0"),
        ]))
        .output();
        let mut keys = Vec::new();
        let all = async {
            while keys.len() < AGENTS {
                heard.recv_many(&mut keys, AGENTS).await;
            }
        };
        let (answer, ()) =
            tokio::time::timeout(Duration::from_secs(60), async { tokio::join!(revoke, all) })
                .await
                .unwrap();
        times.push(millis(began.elapsed()));
        let answer: meshjoin::Revoked = serde_json::from_slice(&answer.unwrap().stdout).unwrap();
        assert!(keys.iter().all(|key| Some(*key) == answer.id));
    }
    println!(
        "reaching {AGENTS} agents in {REGIONS} regions: {:.0} ms, at worst {:.0} ms",
        median(times.clone()),
        percentile(times, 1.0)
    );
}
