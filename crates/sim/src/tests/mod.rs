mod aging;
mod recovery;
mod repeated_restores;
mod telling;

use meshjoin_proto::identity::TrustMode;

use crate::{
    generate::{self, Days},
    million,
    story::{self, Act, Story},
    tests::Act::{Forget, Join, Revoke, Wait},
    world::World,
};

fn told(acts: &[Act]) -> Story {
    Story { seed: 0, trust: TrustMode::RegionalCa, acts: acts.into() }
}

fn break_nothing(days: Days, seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let violation = World::run(&generate::story(seed, days)).violation;
        assert_eq!(violation, None, "see `meshjoin-sim seed {seed} --days {days:?}`");
    }
}

#[test]
fn ordinary_seeds_break_nothing() {
    break_nothing(Days::Ordinary, 0..20);
}

#[test]
fn bad_seeds_break_nothing() {
    break_nothing(Days::Bad, 0..20);
}

#[test]
fn seeds_that_lose_an_aged_revocation_break_nothing() {
    break_nothing(Days::Aged, 20..25);
}

#[test]
fn seeds_with_services_break_nothing() {
    break_nothing(Days::Services, 0..20);
}

#[test]
fn seeds_with_operators_break_nothing() {
    break_nothing(Days::Fleet, 0..20);
}

#[test]
fn a_quiet_mesh_stays_whole_through_a_rollover() {
    let acts = [generate::quiet_mesh(), vec![Wait { hours: 110 }]].concat();
    let world = World::run(&told(&acts));
    assert_eq!(world.violation, None);
    let east = world.machines[world.find("east").unwrap()].stored();
    assert_eq!(east.home().unwrap().lineage.len(), 2);
}

#[test]
fn a_seed_gives_the_same_trace_each_time() {
    let trace = |seed| World::run(&generate::story(seed, Days::Ordinary)).trace;
    let first = trace(7);
    assert!(first.iter().any(|line| line.contains("admits")), "{first:?}");
    assert_eq!(trace(7), first);
    assert_ne!(trace(8), first);
}

#[test]
fn a_story_shrinks_to_the_acts_that_matter() {
    let has_revoked =
        |story: &Story| World::run(story).expected.members.values().any(|it| it.revoked.is_some());
    let long = (0..).map(|seed| generate::story(seed, Days::Ordinary)).find(has_revoked).unwrap();
    let short = story::shrink(long.clone(), &has_revoked);
    assert!(long.acts.len() > 10 && has_revoked(&short));
    assert!(matches!(short.acts[..], [_, Join { .. }, Revoke { .. } | Forget { .. }]), "{short}");
}

#[test]
fn each_agent_of_a_fleet_is_sent_one_message_for_a_revocation_and_gets_a_leaf_of_the_new_ca() {
    let outcome = million::run(million::Size { regions: 3, agents: 10, revocations: 4 });
    assert_eq!((outcome.world.violation, outcome.revoked, outcome.renewed), (None, 4, 23));
    let (_, revocations) = outcome.phases.iter().find(|it| it.0 == "the revocations").unwrap();
    assert_eq!(revocations.with_agents.messages, 3 * 4);
}
