//! Whole meshes in one thread, on virtual time and a virtual network. It runs the state machines
//! and ledger queries that meshjoin ships, with real cryptography. See `docs/simulator.md`.

mod acting;
mod expectations;
mod generate;
mod machine;
mod network;
mod oracles;
mod process;
mod story;
#[cfg(test)]
mod tests;
mod world;

use std::{collections::BTreeSet, process::ExitCode, time::Instant};

use clap::Parser;
use meshjoin_proto::identity::TrustMode;

use crate::{
    generate::Days,
    machine::CERTIFICATE_LIFETIME,
    oracles::Violation,
    story::{Act, Story},
    world::World,
};

/// Runs meshes through random stories, and checks meshjoin's promises
#[derive(Parser)]
enum Command {
    /// Run many seeds, and print the shortest story of each kind of failure
    Seeds {
        #[arg(long, default_value_t = 0)]
        first: u64,
        #[arg(long, default_value_t = 1000)]
        count: u64,
        #[arg(long, default_value = "ordinary")]
        days: Days,
    },
    /// Run one seed. If it fails, shrink it. Print the story, its trace, and the Rust for a test
    Seed {
        seed: u64,
        #[arg(long, default_value = "ordinary")]
        days: Days,
    },
    /// Measure how many days of a quiet mesh of 20 nodes pass in a second
    Speed {
        #[arg(long, default_value_t = 1000)]
        days: u32,
    },
}

fn main() -> ExitCode {
    let has_passed = match Command::parse() {
        Command::Seeds { first, count, days } => {
            run_seeds(first..first.saturating_add(count), days)
        }
        Command::Seed { seed, days } => explain(seed, days),
        Command::Speed { days } => measure(days),
    };
    if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The shortest story that is found to break the same oracle, if this one breaks any.
fn shortest_failure(story: Story) -> Option<(Story, Violation)> {
    let found = World::run(&story).violation?;
    let story = story::shrink(story, &|it| {
        World::run(it).violation.is_some_and(|it| it.oracle == found.oracle)
    });
    let violation = World::run(&story).violation.unwrap_or(found);
    Some((story, violation))
}

fn run_seeds(seeds: std::ops::Range<u64>, days: Days) -> bool {
    let (mut kinds, mut failed, count) = (BTreeSet::new(), 0, seeds.end - seeds.start);
    for (story, Violation { oracle, detail }) in
        seeds.filter_map(|seed| shortest_failure(generate::story(seed, days)))
    {
        failed += 1;
        if kinds.insert((oracle, story.acts.iter().map(Act::kind).collect::<BTreeSet<_>>())) {
            println!("Seed {} breaks {oracle:?}: {detail}\n{story}", story.seed);
        }
    }
    println!("{failed} of {count} seeds failed, in {} ways", kinds.len());
    failed == 0
}

fn explain(seed: u64, days: Days) -> bool {
    let whole = generate::story(seed, days);
    let story = shortest_failure(whole.clone()).map_or(whole, |(story, _)| story);
    let world = World::run(&story);
    println!("{story}\n{}\n\n{story:?}\n", world.trace.join("\n"));
    match &world.violation {
        Some(Violation { oracle, detail }) => println!("It breaks {oracle:?}: {detail}"),
        None => println!("It breaks nothing"),
    }
    world.violation.is_none()
}

/// With the default lifetimes, so a year has two rollovers in each region.
fn measure(days: u32) -> bool {
    let mut world = World::new(0, TrustMode::RegionalCa);
    world.ca_lifetime = 365 * CERTIFICATE_LIFETIME;
    world.play(&generate::quiet_mesh());
    let (started, before) = (Instant::now(), world.expected.leaves.len());
    world.sleep_through(days * CERTIFICATE_LIFETIME);
    let (seconds, renewals) =
        (started.elapsed().as_secs_f64(), world.expected.leaves.len() - before);
    world.heal();
    println!(
        "{:.0} mesh-days a second; {days} days had {renewals} renewals of agents",
        f64::from(days) / seconds
    );
    world.violation.inspect(|it| println!("It breaks {:?}: {}", it.oracle, it.detail)).is_none()
}
