//! How fast a revocation at the global arrives.

use std::{
    cell::RefCell,
    process::Command,
    time::{Duration, Instant},
};

use meshjoin::Tier;
use tokio::{sync::mpsc, task::JoinSet};

use crate::{
    common::{Federation, Output, Site, in_time, raw},
    joins::{join, joiners},
    listeners::{Heard, listen},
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

async fn across_a_fleet() {
    let site = Site::new();
    let hq = controller(&site, "global", "hq").started();
    let regions: Vec<_> = (0..REGIONS)
        .map(|at| controller(&site, "region", &format!("r{at}")).child_of(&hq, "region").joined())
        .collect();
    (0..ROUNDS).for_each(|at| drop(site.agent(&regions[0], &format!("victim{at}")).join().ok()));
    let ((tell, mut heard), agents) = (mpsc::channel(AGENTS), RefCell::new(JoinSet::new()));
    for (region, joiners) in regions.iter().map(|it| (it, joiners(AGENTS / REGIONS))) {
        let seal = raw::seal(&region.token("agent"), Tier::Agent);
        drive(region.pid(), joiners, async |joiner| {
            let (connection, welcome) = join(&joiner, &region.address, &seal).await;
            agents.borrow_mut().spawn(listen(connection, welcome, tell.clone()));
        })
        .await;
    }
    for _ in 0..AGENTS {
        assert_eq!(in_time(heard.recv()).await, Some(Heard::InStep));
    }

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
        assert!(keys.iter().all(|it| Some(*it) == answer.id.map(Heard::Revoked)));
    }
    println!(
        "reaching {AGENTS} agents in {REGIONS} regions: {:.0} ms, at worst {:.0} ms",
        median(times.clone()),
        percentile(times, 1.0)
    );
}
