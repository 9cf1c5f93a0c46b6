//! What one node costs: the time of a `join`, memory, the binary, and trust material.

use std::{fs, time::Instant};

use crate::{
    common::{BINARY, Host, Site, until},
    load::{controller, median, millis, resident_kib},
};

fn trust_bytes(host: &Host) -> usize {
    host.read_cert_file("bundle.pem").len() + host.read_cert_file("crl.pem").len()
}

pub fn measure() {
    let site = Site::new();
    let east = controller(&site, "region", "east").started();
    let time = |agent: Host| {
        let began = Instant::now();
        agent.join().ok();
        millis(began.elapsed())
    };
    let pair = |at| {
        (
            time(site.agent(&east, &format!("d{at}"))),
            time(site.agent(&east, &format!("m{at}")).without("--parent")),
        )
    };
    let (directed, multicast): (Vec<_>, Vec<_>) = (0..31).map(pair).unzip();
    let (directed, multicast) = (median(directed), median(multicast));
    println!(
        "`join`, whole process: {directed:.1} ms directed, {multicast:.1} ms by multicast, {:.2} times",
        multicast / directed
    );
    let agent = site.agent(&east, "idle").without("--parent").joined();
    println!("idle agent: {:.1} MiB resident", resident_kib(agent.pid()) / 1024.0);
    println!("binary: {:.1} MiB", fs::metadata(BINARY).unwrap().len() as f64 / 1024.0 / 1024.0);

    for trust in ["regional-ca", "direct"] {
        let site = Site::with(&["--trust", trust]);
        let hq = site.global("hq");
        let regions: Vec<_> = (0..10).map(|at| site.region_under(&hq, &format!("r{at}"))).collect();
        let agent = site.agent(&regions[0], "web0").joined();
        until("trust has spread", || {
            trust == "direct" || agent.certificates("bundle.pem").len() == 11
        });
        let before = (trust_bytes(&agent), trust_bytes(&regions[0]));
        (1..=20).for_each(|at| drop(site.agent(&regions[0], &format!("web{at}")).join().ok()));
        let per_member = (trust_bytes(&regions[0]) - before.1) / 20;
        println!(
            "{trust}, 11 regions: bundle and CRLs are {} bytes on an agent, and grow by {per_member} a member on a controller",
            before.0
        );
    }
}
