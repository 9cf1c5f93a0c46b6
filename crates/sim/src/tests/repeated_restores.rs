//! A controller that was restored after a theft is lost too, and an older backup is all there is.

use std::time::Duration;

use meshjoin_proto::identity::TrustMode;

use super::telling::*;
use crate::{
    machine::label,
    story::{
        Act::{self, *},
        Deed, Name, Story,
    },
    world::World,
};

const OFF: Act = Crash { machine: "m1" };
const ON: Act = Start { machine: "m1" };
const HQ_BACKUP: Act = Backup { region: "hq", new_key: false };
const TWO_IN_THE_BACKUP: [Act; 4] = [EAST, join("m1", "web1"), join("m2", "db1"), BACKUP];

fn under_hq(name: Name) -> Act {
    region(name, Some("hq"), false)
}

fn restore_hq(stolen: bool) -> Act {
    Restore { region: "hq", stolen }
}

#[test]
fn a_device_that_was_revoked_before_the_theft_stays_out() {
    for again in [&[RESTORE][..], &[RESTORE_STOLEN], &[RESTORE, AN_HOUR, RESTORE]] {
        let theft = [OFF, revoke("m1"), RESTORE_STOLEN, AN_HOUR];
        ends_with(&[&TWO_IN_THE_BACKUP[..], &theft, again].concat(), &["m2"]);
    }
}

#[test]
fn also_if_it_returns_before_the_only_witness() {
    let theft = [OFF, revoke("m1"), RESTORE_STOLEN, AN_HOUR];
    let loss = [CutOff { machine: "m2" }, RESTORE, ON, AN_HOUR];
    ends_with(&[&TWO_IN_THE_BACKUP[..], &theft, &loss].concat(), &["m2"]);
}

#[test]
fn and_so_does_a_withdrawn_region() {
    let acts = [
        HQ,
        under_hq("east"),
        under_hq("west"),
        HQ_BACKUP,
        Crash { machine: "west" },
        Withdraw { global: "hq", region: "west" },
        restore_hq(true),
        AN_HOUR,
        restore_hq(false),
    ];
    ends_with(&acts, &["east"]);
}

#[test]
fn an_approval_outlasts_the_next_loss_but_not_the_next_theft() {
    let theft =
        [OFF, revoke("m1"), RESTORE_STOLEN, ON, AN_HOUR, Approve { machine: "m1" }, AN_HOUR];
    for (again, linked) in [(RESTORE, &["m1", "m2"][..]), (RESTORE_STOLEN, &["m2"])] {
        ends_with(&[&TWO_IN_THE_BACKUP[..], &theft, &[again]].concat(), linked);
    }
}

#[test]
fn it_also_counts_if_a_node_that_knows_only_the_doubt_comes_first() {
    let start = [EAST, join("m1", "web1"), join("m2", "db1"), join("m3", "cam1"), BACKUP];
    let theft = [OFF, revoke("m1"), RESTORE_STOLEN, ON, AN_HOUR, CutOff { machine: "m3" }];
    let approval = [Approve { machine: "m1" }, AN_HOUR, OFF, CutOff { machine: "m2" }];
    let loss = [RESTORE, Reconnect { machine: "m3" }, AN_HOUR];
    ends_with(&[&start[..], &theft, &approval, &loss].concat(), &["m1", "m2", "m3"]);
}

#[test]
fn it_stays_out_also_if_only_the_second_backup_lists_it() {
    let start = [EAST, join("m2", "db1"), BACKUP, join("m1", "web1"), SNAPSHOT];
    let theft = [OFF, revoke("m1"), RESTORE_STOLEN, AN_HOUR, REVERT];
    ends_with(&[&start[..], &theft].concat(), &["m2"]);
}

#[test]
fn one_that_came_back_by_its_voucher_is_not_doubted_when_that_ca_is_disowned() {
    let recalled = [EAST, BACKUP, join("m1", "web1"), RESTORE, AN_HOUR, BACKUP];
    for lost in [
        &[RESTORE_STOLEN, AN_HOUR, RESTORE][..],
        &[ROTATE_NOW, AN_HOUR, RESTORE],
        &[RESTORE_STOLEN, AN_HOUR, BACKUP, RESTORE_STOLEN, AN_HOUR, RESTORE],
    ] {
        return_by_themselves(&[&recalled[..], lost].concat(), &["m1"]);
    }
}

#[test]
fn nor_if_it_was_off_and_the_backup_is_from_after_the_disowning() {
    let recalled = [EAST, BACKUP, join("m1", "web1"), join("m2", "db1"), RESTORE, AN_HOUR];
    let lost = [ROTATE_NOW, AN_HOUR, BACKUP, OFF, ROTATE_NOW, AN_HOUR, RESTORE];
    return_by_themselves(&[&recalled[..], &lost].concat(), &["m1", "m2"]);
}

#[test]
fn but_it_waits_if_only_the_ledger_that_took_it_back_vouches_for_it() {
    let theft = [EAST, join("m2", "db1"), BACKUP, join("m1", "web1"), OFF, RESTORE_STOLEN, AN_HOUR];
    let loss = [CutOff { machine: "m2" }, RESTORE, ON, Wait { hours: 60 }];
    let world = ends_in(TrustMode::RegionalCa, &[&theft[..], &loss].concat(), &["m2", "m1"]);
    assert!(world.trace.iter().any(|it| it.ends_with("east approves web1")));
}

#[test]
fn a_voucher_from_a_ledger_that_had_not_heard_of_the_doubt_does_not_let_it_in() {
    let start = [EAST, join("m2", "db1"), BACKUP, join("m1", "web1"), OFF, revoke("m1")];
    let unaware = [CutOff { machine: "m2" }, RESTORE, ON, AN_HOUR, OFF];
    let heard = [Reconnect { machine: "m2" }, RESTORE, AN_HOUR];
    ends_with(&[&start[..], &[RESTORE_STOLEN, AN_HOUR], &unaware, &heard].concat(), &["m2"]);
}

/// A thief's agent brings the region a flood, which members show the restored controller along with the revocation of m1.
fn flooded(then: &[Act]) -> Vec<Act> {
    let start = [EAST, join("m1", "web1"), join("m2", "db1"), join("m3", "cam1"), BACKUP];
    let revoked = [OFF, revoke("m1")];
    let theft = [COPY, misuse(Deed::Flood), misuse(Deed::Enroll), AN_HOUR];
    let answer = [RESTORE_STOLEN, AN_HOUR];
    [&start[..], &revoked, &theft, &answer, then].concat()
}

#[test]
fn a_second_theft_within_a_day_loses_no_revocation_that_only_the_global_has_heard() {
    let start = [HQ, under_hq("east"), BACKUP, Churn { region: "east", count: 2 }];
    let between = [RESTORE_STOLEN, join("m1", "web1"), BACKUP, OFF, revoke("m1")];
    ends_with(&[&start[..], &between, &[RESTORE_STOLEN]].concat(), &["east"]);
}

#[test]
fn a_global_keeps_what_a_restore_drops_though_it_keeps_an_earlier_statement() {
    let start = [HQ, under_hq("east"), join("m1", "web1"), Churn { region: "east", count: 2 }];
    let later = [Purge { region: "east" }, A_DAY, BACKUP, OFF, revoke("m1"), RESTORE_STOLEN];
    ends_with(&[&start[..], &later].concat(), &["east"]);
}

#[test]
fn a_flood_of_revocations_does_not_crowd_out_a_real_one() {
    let approvals = [Approve { machine: "m2" }, Approve { machine: "m3" }, AN_HOUR];
    return_by_themselves(&flooded(&[&approvals[..], &[RESTORE]].concat()), &["m2", "m3"]);
    ends_with(&flooded(&[&approvals[..], &[RESTORE_STOLEN]].concat()), &["m2", "m3"]);
}

#[test]
fn one_that_joins_after_a_flood_is_not_doubted_for_it() {
    let later = [Approve { machine: "m2" }, Approve { machine: "m3" }, join("m4", "web2"), AN_HOUR];
    return_by_themselves(&flooded(&[&later[..], &[RESTORE]].concat()), &["m2", "m3", "m4"]);
}

#[test]
fn a_withdrawn_region_stays_out_though_a_ledger_that_had_not_heard_of_that_introduces_it() {
    let start = [HQ, under_hq("east"), HQ_BACKUP];
    let known = [under_hq("west"), Crash { machine: "west" }];
    let theft = [Withdraw { global: "hq", region: "west" }, restore_hq(true), AN_HOUR];
    let unaware =
        [CutOff { machine: "east" }, restore_hq(false), Start { machine: "west" }, AN_HOUR];
    let heard =
        [Crash { machine: "west" }, Reconnect { machine: "east" }, restore_hq(false), AN_HOUR];
    ends_with(&[&start[..], &known, &theft, &unaware, &heard].concat(), &["east"]);
}

#[test]
fn a_node_that_was_away_since_the_theft_does_not_have_an_approved_member_wait_again() {
    let start = [EAST, join("m1", "web1"), join("m2", "db1"), join("m3", "cam1"), BACKUP];
    let theft = [OFF, revoke("m1"), CutOff { machine: "m2" }, RESTORE_STOLEN, ON, AN_HOUR];
    let loss = [Approve { machine: "m1" }, AN_HOUR, RESTORE, AN_HOUR];
    ends_with(&[&start[..], &theft, &loss].concat(), &["m1", "m2", "m3"]);
}

#[test]
fn a_withdrawn_region_stays_out_once_its_doubt_has_aged() {
    let (east, west) = (under_hq("east"), under_hq("west"));
    let theft =
        [Crash { machine: "west" }, Withdraw { global: "hq", region: "west" }, restore_hq(true)];
    let loss = [AN_HOUR, Wait { hours: 800 }];
    ends_with(
        &[&[HQ, east, west, HQ_BACKUP][..], &theft, &loss, &[restore_hq(false)]].concat(),
        &["east"],
    );
    // Only the snapshot has it.
    let start = [HQ, east, HQ_BACKUP, west, Snapshot { machine: "hq" }];
    ends_with(&[&start[..], &theft, &loss, &[Revert { machine: "hq" }]].concat(), &["east"]);
}

#[test]
fn an_end_outlasts_the_voucher_that_a_ledger_gave_before_it_heard() {
    for theft in [&[RESTORE_STOLEN, AN_HOUR][..], &[]] {
        let revoked = [OFF, revoke("m1"), AN_HOUR];
        let unaware = [CutOff { machine: "m2" }, RESTORE, ON, Wait { hours: 400 }, OFF];
        let heard = [Reconnect { machine: "m2" }, Wait { hours: 400 }, RESTORE, AN_HOUR];
        ends_with(&[&TWO_IN_THE_BACKUP[..], &revoked, theft, &unaware, &heard].concat(), &["m2"]);
    }
}

#[test]
fn one_that_only_a_stolen_ca_had_admitted_waits_though_an_unaware_ledger_took_it_back() {
    let theft = [EAST, join("m2", "db1"), BACKUP, join("m1", "web1"), OFF, RESTORE_STOLEN, AN_HOUR];
    let unaware = [CutOff { machine: "m2" }, RESTORE, ON, Wait { hours: 60 }, OFF];
    for third in [[Reconnect { machine: "m2" }, AN_HOUR, RESTORE], [RESTORE, ON, AN_HOUR]] {
        let acts = [&theft[..], &unaware, &third].concat();
        let world = ends_in(TrustMode::RegionalCa, &acts, &["m2", "m1"]);
        assert!(world.trace.iter().any(|it| it.ends_with("east approves web1")));
    }
}

#[test]
fn a_name_that_was_revoked_before_the_theft_stays_out_of_a_ledger_that_has_its_holder() {
    let start = [EAST, join("m2", "db1"), BACKUP, join("m1", "web1"), SNAPSHOT, OFF];
    let theft = [RESTORE, AN_HOUR, revoke("m1"), AN_HOUR, RESTORE_STOLEN, AN_HOUR, REVERT];
    ends_with(&[&start[..], &theft].concat(), &["m2"]);
}

#[test]
fn a_region_that_only_an_unaware_ledger_took_back_waits() {
    let theft = [
        HQ,
        under_hq("east"),
        HQ_BACKUP,
        under_hq("west"),
        Crash { machine: "west" },
        restore_hq(true),
        AN_HOUR,
    ];
    let unaware =
        [CutOff { machine: "east" }, restore_hq(false), Start { machine: "west" }, AN_HOUR];
    let (witness, loss) = (Reconnect { machine: "east" }, restore_hq(false));
    for heard in [[loss, witness], [witness, loss]] {
        let acts =
            [&theft[..], &unaware, &[Crash { machine: "west" }], &heard, &[AN_HOUR]].concat();
        let world = ends_in(TrustMode::RegionalCa, &acts, &["east", "west"]);
        assert!(world.trace.iter().any(|it| it.ends_with("hq approves west")));
    }
}

#[test]
fn a_regions_approval_counts_though_a_node_that_knows_only_the_theft_comes_first() {
    let start = [
        HQ,
        under_hq("east"),
        under_hq("north"),
        HQ_BACKUP,
        under_hq("west"),
        Snapshot { machine: "hq" },
    ];
    let theft = [
        restore_hq(true),
        AN_HOUR,
        CutOff { machine: "north" },
        Approve { machine: "west" },
        AN_HOUR,
    ];
    let loss = [
        CutOff { machine: "east" },
        CutOff { machine: "west" },
        Revert { machine: "hq" },
        Reconnect { machine: "north" },
        AN_HOUR,
        restore_hq(false),
        AN_HOUR,
    ];
    return_by_themselves(&[&start[..], &theft, &loss].concat(), &["east", "north", "west"]);
}

#[test]
fn a_region_that_was_once_taken_back_is_not_doubted_when_that_ca_is_disowned() {
    let recalled = [HQ, HQ_BACKUP, under_hq("west"), restore_hq(false), AN_HOUR, HQ_BACKUP];
    let lost = [RotateCa { region: "hq", at_once: true }, AN_HOUR, restore_hq(false)];
    return_by_themselves(&[&recalled[..], &lost].concat(), &["west"]);
}

#[test]
fn a_doubted_name_does_not_hold_its_next_holder() {
    let start =
        [EAST, join("m2", "db1"), BACKUP, join("m1", "web1"), OFF, RESTORE, AN_HOUR, revoke("m1")];
    let theft = [
        RESTORE_STOLEN,
        AN_HOUR,
        join("m3", "web1"),
        BACKUP,
        ROTATE_NOW,
        AN_HOUR,
        RESTORE,
        AN_HOUR,
    ];
    let world = World::run(&Story {
        seed: 0,
        trust: TrustMode::RegionalCa,
        acts: [&start[..], &theft].concat(),
    });
    let key = world.machines[world.find("m3").unwrap()].disk.key.id();
    let facts = world.authority(world.find("east").unwrap()).unwrap().facts().clone();
    assert!(!facts.doubts.keys.is_empty() && facts.doubts.of(key).is_none());
}

#[test]
fn a_member_gets_a_voucher_that_counts_once_its_controller_has_heard_of_the_theft() {
    let unaware =
        [OFF, RESTORE_STOLEN, AN_HOUR, CutOff { machine: "m2" }, RESTORE, ON, Wait { hours: 60 }];
    let mut world = World::new(0, TrustMode::RegionalCa);
    world.play(&[&TWO_IN_THE_BACKUP[..], &unaware].concat());
    let knows_theft = |world: &World| {
        let voucher = world.machines[world.find("m1").unwrap()].stored().parents[0].voucher.clone();
        voucher.unwrap().read().unwrap().believed_from.is_some()
    };
    assert!(!knows_theft(&world));
    world.play(&[Reconnect { machine: "m2" }]);
    world.pass(Duration::from_secs(120));
    assert!(knows_theft(&world));
}

#[test]
fn a_regions_approval_counts_though_a_node_from_before_the_theft_brings_it_back_first() {
    let start =
        [HQ, under_hq("east"), under_hq("north"), under_hq("south"), HQ_BACKUP, under_hq("west")];
    let theft =
        [CutOff { machine: "south" }, restore_hq(true), AN_HOUR, CutOff { machine: "north" }];
    let approval = [
        Approve { machine: "west" },
        AN_HOUR,
        CutOff { machine: "east" },
        CutOff { machine: "west" },
    ];
    let loss = [
        restore_hq(false),
        Reconnect { machine: "south" },
        AN_HOUR,
        Reconnect { machine: "north" },
        AN_HOUR,
    ];
    return_by_themselves(
        &[&start[..], &theft, &approval, &loss].concat(),
        &["east", "north", "south", "west"],
    );
}

#[test]
fn one_that_only_a_stolen_ca_vouches_for_does_not_take_the_name_of_a_member_that_waits() {
    let replaced = [OFF, Forget { machine: "m1" }, join("m3", "web1"), Crash { machine: "m3" }];
    let theft = [RESTORE_STOLEN, AN_HOUR, Start { machine: "m3" }, AN_HOUR];
    let mut world = World::new(0, TrustMode::RegionalCa);
    world.play(&[&TWO_IN_THE_BACKUP[..], &replaced, &theft].concat());
    let machine = |name| &world.machines[world.find(name).unwrap()].disk;
    let holder = machine("east").ledger.as_ref().unwrap().look(|txn| txn.holder_of(&label("web1")));
    assert_eq!(holder.flatten().unwrap().id, machine("m1").key.id());
}
