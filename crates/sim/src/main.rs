//! Whole meshes in one thread, on virtual time and a virtual network. It runs the state machines
//! and ledger queries that meshjoin ships, with real cryptography. See `docs/simulator.md`.

mod acting;
mod backups;
mod churn;
mod expectations;
mod generate;
mod healing;
mod ledger;
mod machine;
mod million;
mod network;
mod operators;
mod oracles;
mod process;
mod services;
mod story;
#[cfg(test)]
mod tests;
mod thieves;
mod traffic;
mod world;

use std::{collections::BTreeMap, process::ExitCode, time::Instant};

use clap::Parser;
use meshjoin_proto::identity::TrustMode;

use crate::{
    generate::Days, machine::CERTIFICATE_LIFETIME, oracles::Violation, story::Story, world::World,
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
    /// Have agents join and be forgotten through a year, then measure one more revocation
    Churn {
        #[arg(long, default_value_t = 200_000)]
        count: u32,
    },
    /// Take a million agents through revocations and a rollover, and count the traffic
    Million(million::Size),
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
        Command::Churn { count } => report_churn(count),
        Command::Million(size) => million::report(size),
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

/// Shrinking takes long, so only the first few failures of each oracle are shown.
fn run_seeds(seeds: std::ops::Range<u64>, days: Days) -> bool {
    let (mut failures, mut limits, count) =
        (BTreeMap::new(), BTreeMap::new(), seeds.end - seeds.start);
    for seed in seeds {
        let World { violation, limit, .. } = World::run(&generate::story(seed, days));
        limit.inspect(|it| *limits.entry(*it).or_insert(0) += 1);
        let Some(Violation { oracle, .. }) = violation else { continue };
        let earlier = failures.entry(oracle).or_insert_with(Vec::new);
        earlier.push(seed);
        if earlier.len() <= 3
            && let Some((story, Violation { detail, .. })) =
                shortest_failure(generate::story(seed, days))
        {
            println!("Seed {seed} breaks {oracle:?}: {detail}\n{story}");
        }
    }
    failures.iter().for_each(|(oracle, seeds)| println!("{oracle:?}: {seeds:?}"));
    limits.iter().for_each(|(limit, count)| println!("{count} ended early, since {limit}"));
    println!("{} of {count} seeds failed", failures.values().map(Vec::len).sum::<usize>());
    failures.is_empty()
}

fn explain(seed: u64, days: Days) -> bool {
    let whole = generate::story(seed, days);
    let story = shortest_failure(whole.clone()).map_or(whole, |(story, _)| story);
    let world = World::run(&story);
    println!("{story}\n{}\n\n{story:?}\n", world.trace.join("\n"));
    match &world.violation {
        Some(Violation { oracle, detail }) => println!("It breaks {oracle:?}: {detail}"),
        None => println!(
            "It breaks nothing{}",
            world.limit.map(|it| format!(", and ends early since {it}")).unwrap_or_default()
        ),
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

fn report_churn(count: u32) -> bool {
    let (world, bytes) = churn::year(count);
    let statement = world.find("east").and_then(|id| world.machines[id].stored().home());
    let (size, keys, cas) =
        statement.map_or((0, 0, 0), |it| (it.size(), it.facts().keys.len(), it.lineage.len()));
    println!(
        "After {count} joins and forgets and {cas} CAs, the statement has {size} bytes and {keys} keys"
    );
    println!("One more revocation sent an agent of another region {bytes} bytes");
    world.violation.inspect(|it| println!("It breaks {:?}: {}", it.oracle, it.detail)).is_none()
        && (1..=oracles::MAX_UPDATE).contains(&bytes)
}
