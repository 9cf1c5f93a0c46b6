use meshjoin_proto::identity::TrustMode;

use crate::{
    generate::{self, Days},
    oracles::Oracle::{self, *},
    shortest_failure,
    story::{Act, Act::*, Name, Story, Ticket},
    world::World,
};

const EAST: Act = region("east", None, false);

const fn region(region: Name, parent: Option<Name>, forgets: bool) -> Act {
    FoundRegion { region, parent, forgets, shares_secret: parent.is_some() }
}

const fn join(machine: Name, name: Name, with: Ticket) -> Act {
    Join { machine, name, region: "east", with, roams: false }
}

fn told(acts: &[Act]) -> Story {
    Story { seed: 0, trust: TrustMode::RegionalCa, acts: acts.into() }
}

fn broken_by(story: &Story) -> Option<Oracle> {
    World::run(story).violation.map(|it| it.oracle)
}

fn ordinary_days_break_nothing(seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let violation = World::run(&generate::story(seed, Days::Ordinary)).violation;
        assert_eq!(violation, None, "see `cargo run -p meshjoin-sim -- seed {seed}`");
    }
}

#[test]
fn the_first_ordinary_seeds_break_nothing() {
    ordinary_days_break_nothing(0..20);
}

#[test]
fn the_next_ordinary_seeds_break_nothing() {
    ordinary_days_break_nothing(20..40);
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
fn a_failure_shrinks_to_the_acts_that_cause_it() {
    let (story, violation) = shortest_failure(generate::story(24, Days::Bad)).unwrap();
    assert_eq!(violation.oracle, StolenDiskIsWorthless);
    assert_eq!(
        story.to_string(),
        "  With regional-ca trust:
  The region east is founded under no global.
  A thief copies the disk of east.
  east rotates its CA now.
"
    );
}

/// Faults that meshjoin has. Each was found by the seed and shrinks to such a story. Once one is
/// mended its test fails, and the story becomes one that must break nothing.
macro_rules! known_faults {
    ($($name:ident: $seed:literal breaks $oracle:ident $acts:expr;)+) => {$(
        #[test]
        fn $name() {
            assert_eq!(broken_by(&generate::story($seed, Days::Bad)), Some($oracle));
            let acts = $acts;
            assert_eq!(broken_by(&told(&acts)), Some($oracle));
            assert_eq!(broken_by(&told(&acts[..acts.len() - 1])), None);
        }
    )+};
}

mod known_fault {
    use super::*;

    /// From ordinary seed 828.
    #[test]
    fn a_node_that_only_waits_for_approval_displaces_an_absent_member() {
        let acts = [
            region("east", None, true),
            join("m1", "web1", Ticket::Standing),
            CreateToken { region: "east", uses: 1, approval: true },
            CutOff { machine: "east" },
            join("m2", "web1", Ticket::Token),
            Wait { hours: 1 },
        ];
        let story = |acts: &[Act]| Story { seed: 828, trust: TrustMode::Direct, acts: acts.into() };
        assert_eq!(broken_by(&story(&acts)), Some(MembersReturn));
        assert_eq!(broken_by(&story(&acts[..5])), None);
    }

    known_faults! {
        a_backup_from_before_a_rollover_leads_a_fork: 109 breaks MembersReturn [
            EAST,
            join("m1", "web1", Ticket::Standing),
            Backup { region: "east" },
            RotateCa { region: "east", at_once: false },
            Restore { region: "east" },
        ];
        a_revocation_misses_a_certificate_from_after_the_snapshot: 465 breaks RevocationIsTrue [
            EAST,
            Snapshot { machine: "east" },
            join("m1", "web1", Ticket::Standing),
            Revert { machine: "east" },
            Revoke { machine: "m1", from_global: false },
        ];
        an_absent_member_from_after_the_snapshot_cannot_be_revoked: 761 breaks RevokeWorks [
            EAST,
            Snapshot { machine: "east" },
            join("m1", "web1", Ticket::Standing),
            CutOff { machine: "east" },
            Revert { machine: "east" },
            Forget { machine: "m1" },
        ];
        a_revert_locks_out_a_later_member: 718 breaks MembersReturn [
            EAST,
            Snapshot { machine: "east" },
            RotateSecret { region: "east" },
            join("m1", "web1", Ticket::Standing),
            Revert { machine: "east" },
        ];
        a_restore_revives_a_rotated_secret: 1021 breaks OnlyLiveSecretsAdmit [
            EAST,
            Backup { region: "east" },
            RotateSecret { region: "east" },
            join("m1", "db1", Ticket::Former),
            join("m2", "cam1", Ticket::Standing),
            Restore { region: "east" },
        ];
        a_copied_disk_outlives_a_hurried_rollover: 24 breaks StolenDiskIsWorthless [
            EAST,
            CopyDisk { machine: "east" },
            RotateCa { region: "east", at_once: true },
        ];
        a_revoked_device_that_is_wiped_joins_again: 3 breaks StolenDeviceStaysOut [
            EAST,
            join("m1", "web1", Ticket::Standing),
            Revoke { machine: "m1", from_global: false },
            Wipe { machine: "m1", name: "cam1" },
        ];
        a_region_that_moves_to_a_peer_global_loses_its_mail: 73 breaks MailArrives [
            FoundGlobal { region: "hq" },
            FoundGlobal { region: "hq2" },
            region("west", Some("hq2"), false),
            Move { region: "west", global: "hq" },
        ];
        a_ring_still_trusts_a_withdrawn_global: 50 breaks WithdrawalHolds [
            FoundGlobal { region: "hq" },
            FoundGlobal { region: "hq2" },
            FoundGlobal { region: "hq3" },
            Withdraw { global: "hq", region: "hq3" },
        ];
        reusing_its_old_name_revokes_an_agent_that_has_roamed: 99 breaks MembersReturn [
            FoundGlobal { region: "hq" },
            region("east", Some("hq"), true),
            region("west", Some("hq"), false),
            Join { machine: "m1", name: "web1", region: "east", with: Ticket::Standing, roams: true },
            join("m2", "web1", Ticket::Standing),
            CutOff { machine: "east" },
            Wait { hours: 1 },
        ];
    }
}
