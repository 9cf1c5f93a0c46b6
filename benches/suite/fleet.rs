//! A global with 100 regions and 100,000 members, as an operator's machine sees it.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    time::Duration,
};

use crate::{
    common::{Host, Output, Site, until},
    joins::fill,
    load::{Process, controller, median, resident_kib, time},
};

const REGIONS: usize = 100;
const MEMBERS: usize = 1000;
const IDLE: Duration = Duration::from_secs(30);

fn get(url: &str) -> String {
    Output::of(Command::new("curl").args(["-sSf", "--noproxy", "*", url]), b"").ok()
}

/// With nothing of the lists in the global's memory, and every region linked.
fn restart(hq: &mut Host) {
    hq.crash_and_restart();
    hq.wait_for("all are back", |it| it["controller"]["online"] == REGIONS + 1);
}

pub fn measure() {
    let site = Site::new();
    let mut hq = controller(&site, "global", "hq").with(&["--http", "0"]).started();
    let token = hq.cli(&["token", "create", "--operator", "viewer"]).ok();
    let laptop = site.agent(&hq, "laptop").with_secret("agent", &token).joined();
    let _regions: Vec<_> = (0..REGIONS)
        .map(|at| {
            fill(controller(&site, "region", &format!("r{at}")).child_of(&hq, "region"), MEMBERS)
        })
        .collect();
    let count = |flags: &[&str]| {
        laptop
            .cli(&[&["members", "--all"], flags].concat())
            .ok()
            .lines()
            .filter(|it| it.contains(" agent "))
            .count()
    };
    until("the global has every list", || {
        count(&["--label", "role=r0", "--state", "offline"]) == REGIONS * MEMBERS / 10
    });

    let mut serving = Process(
        laptop.command(&["page"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(),
    );
    let link = BufReader::new(serving.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let cases: [(&str, &dyn Fn()); 4] = [
        ("`members --all --label`, for a tenth", &|| {
            assert_eq!(count(&["--label", "role=r0"]), REGIONS * MEMBERS / 10)
        }),
        ("`members --all --label`, for all", &|| {
            assert_eq!(count(&["--label", "site=oslo"]), REGIONS * MEMBERS)
        }),
        ("the page's data", &|| {
            assert!(get(&format!("{link}data")).contains(r#""offline":100000"#))
        }),
        ("the same with a search", &|| {
            assert!(get(&format!("{link}data?search=role%3Dr0")).contains(r#""matches":100,"#))
        }),
    ];
    for (name, case) in cases {
        restart(&mut hq);
        let first = time(case);
        println!(
            "{name}: {first:.0} ms after a restart, then {:.0} ms",
            median((0..5).map(|_| time(case)))
        );
    }
    println!("the global: {:.0} MiB resident", resident_kib(hq.pid()) / 1024.0);

    let metrics = format!("http://{}/metrics", hq.status()["http"].as_str().unwrap());
    let parts = || {
        get(&metrics)
            .lines()
            .find_map(|it| it.strip_prefix("meshjoin_inventory_parts_total ")?.parse::<u64>().ok())
            .unwrap()
    };
    // The lists that the restart has set going may still be on their way.
    let mut before = parts();
    until("the inventory has settled", || {
        std::thread::sleep(IDLE / 6);
        std::mem::replace(&mut before, parts()) == before
    });
    std::thread::sleep(IDLE);
    println!(
        "inventory frames: {before} since the restart, and {} in {IDLE:?} of idling",
        parts() - before
    );
}
