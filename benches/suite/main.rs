//! `cargo bench` runs every section, and `cargo bench -- joins links` only those named.
//!
//! Controllers are the real binary with default settings, each in its own process on core 0. The
//! load comes from this process on core 1. Everything stays on loopback.

#[path = "../../tests/common/mod.rs"]
mod common;
mod fleet;
mod floor;
mod footprint;
mod joins;
mod links;
mod load;
mod messages;
mod plot;
mod revocation;
mod rivals;
mod workload;

use std::process::Command;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

const SECTIONS: [&str; 9] = [
    "joins",
    "ledger",
    "links",
    "revocation",
    "footprint",
    "workload",
    "fleet",
    "messages",
    "postgres",
];

fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    if let [name, address] = &words[..]
        && name == floor::COMMAND
    {
        return runtime.block_on(floor::serve(address));
    }
    assert!(words.iter().all(|it| SECTIONS.contains(&&**it)), "the sections are {SECTIONS:?}");
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
    common::Output::of(
        Command::new("taskset").args(["-a", "-p", "-c", "1", &std::process::id().to_string()]),
        b"",
    )
    .ok();

    let (mut costs, mut memory) = (Vec::new(), Vec::new());
    for section in
        SECTIONS.into_iter().filter(|it| words.is_empty() || words.contains(&it.to_string()))
    {
        println!("\n## {section}");
        runtime.block_on(async {
            match section {
                "joins" => joins::against_others().await,
                "ledger" => costs = joins::by_ledger_size().await,
                "links" => memory = links::hold_and_restart().await,
                "revocation" => revocation::measure().await,
                "footprint" => footprint::measure(),
                "workload" => workload::measure().await,
                "fleet" => fleet::measure(),
                "messages" => messages::measure().await,
                _ => joins::on_postgres().await,
            }
        });
    }
    if !costs.is_empty() && !memory.is_empty() {
        let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/performance.svg");
        std::fs::write(path, plot::draw(&costs, &memory)).unwrap();
        println!("\nThe plot is in {path}");
    }
}
