//! `cargo bench` runs every section but `scale`, and `cargo bench -- joins links` only those named.
//!
//! Controllers are the release binary with default settings, each in its own process on core 0. The
//! load comes from this process on core 1. Everything stays on loopback.

mod arrivals;
mod builds;
#[path = "../../tests/common/mod.rs"]
mod common;
mod fleet;
mod floor;
mod footprint;
mod joins;
mod links;
mod listeners;
mod load;
mod messages;
mod plot;
mod revocation;
mod rivals;
mod scale;
mod workload;

use std::process::Command;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

const SECTIONS: [&str; 11] = [
    "joins",
    "arrivals",
    "ledger",
    "links",
    "revocation",
    "footprint",
    "workload",
    "fleet",
    "messages",
    "postgres",
    "scale",
];

fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    match &words[..] {
        [name, address] if name == floor::SERVE => return runtime.block_on(floor::serve(address)),
        [name, count, addresses @ ..] if name == scale::WORK => {
            return runtime.block_on(scale::work(count.parse().unwrap(), addresses));
        }
        _ => {}
    }
    assert!(words.iter().all(|it| SECTIONS.contains(&&**it)), "the sections are {SECTIONS:?}");
    let is_wanted = |section: &&str| {
        words.iter().any(|it| it == section) || (words.is_empty() && *section != "scale")
    };
    common::PROGRAM.get_or_init(builds::full);
    let bare_client = is_wanted(&"arrivals").then(builds::bare_client).unwrap_or_default();
    let smaller = match is_wanted(&"footprint") {
        true => [builds::without_workload(), builds::agent()],
        false => Default::default(),
    };
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
    common::Output::of(
        Command::new("taskset").args(["-a", "-p", "-c", "1", &std::process::id().to_string()]),
        b"",
    )
    .ok();

    let (mut costs, mut memory) = (Vec::new(), Vec::new());
    for section in SECTIONS.into_iter().filter(is_wanted) {
        println!("\n## {section}");
        runtime.block_on(async {
            match section {
                "joins" => joins::against_others().await,
                "ledger" => costs = joins::by_ledger_size().await,
                "links" => memory = links::hold_and_restart().await,
                "revocation" => revocation::measure().await,
                "footprint" => footprint::measure(&smaller),
                "arrivals" => arrivals::measure(&bare_client),
                "scale" => scale::measure(),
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
