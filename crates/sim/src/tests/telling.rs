//! Short names for common acts, and the checks on how a told story ends.

use meshjoin_proto::identity::TrustMode;

use crate::{
    story::{
        Act::{self, *},
        Deed, Name, Story, Ticket,
    },
    world::World,
};

pub const HQ: Act = FoundGlobal { region: "hq" };
pub const EAST: Act = region("east", None, false);
pub const BACKUP: Act = Backup { region: "east", new_key: false };
pub const RESTORE: Act = Restore { region: "east", stolen: false };
pub const RESTORE_STOLEN: Act = Restore { region: "east", stolen: true };
pub const SNAPSHOT: Act = Snapshot { machine: "east" };
pub const REVERT: Act = Revert { machine: "east" };
pub const COPY: Act = CopyDisk { machine: "east" };
pub const ROTATE_NOW: Act = RotateCa { region: "east", at_once: true };
pub const A_DAY: Act = Wait { hours: 18 };
pub const AN_HOUR: Act = Wait { hours: 1 };
pub const BAD_WEATHER: Act = Weather { longest_delay_ms: 900, loss: 200 };

pub const fn region(region: Name, parent: Option<Name>, forgets: bool) -> Act {
    FoundRegion { region, parent, forgets, shares_secret: forgets && parent.is_some() }
}

pub const fn join(machine: Name, name: Name) -> Act {
    join_with(machine, name, Ticket::Standing)
}

pub const fn join_with(machine: Name, name: Name, with: Ticket) -> Act {
    Join { machine, name, region: "east", with, roams: false }
}

pub const fn revoke(machine: Name) -> Act {
    Revoke { machine, from_global: false }
}

pub const fn misuse(deed: Deed) -> Act {
    Misuse { region: "east", deed }
}

/// In both trust modes, exactly these machines end with a link that they have dialled.
#[track_caller]
pub fn ends_with(acts: &[Act], linked: &[Name]) {
    for trust in [TrustMode::RegionalCa, TrustMode::Direct] {
        ends_in(trust, acts, linked);
    }
}

#[track_caller]
pub fn ends_in(trust: TrustMode, acts: &[Act], linked: &[Name]) -> World {
    let world = World::run(&Story { seed: 0, trust, acts: acts.into() });
    let has_link = |id: &usize| {
        world.machines[*id].process.as_ref().is_some_and(|it| it.parents().next().is_some())
    };
    let found: Vec<_> = world.honest().filter(has_link).map(|id| world.machines[id].name).collect();
    assert_eq!(
        (&world.violation, world.limit, &found[..]),
        (&None, None, linked),
        "{}",
        world.trace.join("\n")
    );
    world
}

/// They end linked, and the operator has approved nobody once the faults stopped.
#[track_caller]
pub fn return_by_themselves(acts: &[Act], linked: &[Name]) {
    for trust in [TrustMode::RegionalCa, TrustMode::Direct] {
        let trace = ends_in(trust, acts, linked).trace.join("\n");
        let (_, healing) = trace.split_once("The faults stop").unwrap();
        assert!(!healing.contains(" approves "), "{trace}");
    }
}

#[track_caller]
pub fn breaks_nothing(seed: u64, acts: &[Act]) {
    let world = World::run(&Story { seed, trust: TrustMode::RegionalCa, acts: acts.into() });
    assert_eq!((world.violation, world.limit), (None, None), "{}", world.trace.join("\n"));
}
