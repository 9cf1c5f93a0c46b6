//! The workload socket: the time to a first identity, and the memory of open streams.

use std::time::Instant;

use crate::{
    common::{Site, grpc::Client},
    load::{controller, median, millis, resident_kib},
};

const STREAMS: usize = 1000;

pub async fn measure() {
    let site = Site::new();
    let east = controller(&site, "region", "east").started();
    let agent = site.agent(&east, "web1");
    let socket = agent.workload_socket().display().to_string();
    let agent = agent.with(&["--workload-socket", &socket]).joined();
    let first_identity = async || {
        let mut call = Client::to(&agent).await.call("FetchX509SVID", &[]).await;
        call.next().await.ok().map(|_| call)
    };

    let began = Instant::now();
    east.cli(&[
        "service",
        "create",
        "api",
        "--on",
        "web1",
        "--user",
        &nix::unistd::geteuid().to_string(),
    ])
    .ok();
    while first_identity().await.is_none() {}
    println!(
        "from the start of `service create` to its identity: {:.1} ms",
        millis(began.elapsed())
    );

    let (before, mut calls, mut times) = (resident_kib(agent.pid()), Vec::new(), Vec::new());
    for _ in 0..STREAMS {
        let began = Instant::now();
        calls.push(first_identity().await.unwrap());
        times.push(millis(began.elapsed()));
    }
    println!("from dialling to the first identity: {:.2} ms", median(times));
    let each = || (resident_kib(agent.pid()) - before) / STREAMS as f64;
    println!("{STREAMS} streams, each on its own connection: {:.1} KiB each", each());
    for round in 1..=10 {
        let began = Instant::now();
        east.cli(&["service", "update", "api", "--lifetime", &format!("{round}h")]).ok();
        for call in &mut calls {
            call.next().await.unwrap();
        }
        if round == 10 {
            println!(
                "after ten renewals: {:.1} KiB each, and the last reached all in {:.0} ms",
                each(),
                millis(began.elapsed())
            );
        }
    }
}
