//! A controller that was restored after a theft is lost too, and an older backup is all there is.

use meshjoin_proto::identity::TrustMode;

use super::recovery::{
    AN_HOUR, BACKUP, EAST, HQ, RESTORE, RESTORE_STOLEN, REVERT, ROTATE_NOW, SNAPSHOT, ends_in,
    ends_with, join, region, revoke,
};
use crate::story::{
    Act::{self, *},
    Name,
};

const OFF: Act = Crash { machine: "m1" };
const ON: Act = Start { machine: "m1" };
const TWO_IN_THE_BACKUP: [Act; 4] = [EAST, join("m1", "web1"), join("m2", "db1"), BACKUP];

/// They end linked, and the operator has approved nobody once the faults stopped.
#[track_caller]
fn return_by_themselves(acts: &[Act], linked: &[Name]) {
    for trust in [TrustMode::RegionalCa, TrustMode::Direct] {
        let trace = ends_in(trust, acts, linked).trace.join("\n");
        let (_, healing) = trace.split_once("The faults stop").unwrap();
        assert!(!healing.contains("east approves"), "{trace}");
    }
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
    let restore = |stolen| Restore { region: "hq", stolen };
    let acts = [
        HQ,
        region("east", Some("hq"), false),
        region("west", Some("hq"), false),
        Backup { region: "hq", new_key: false },
        Crash { machine: "west" },
        Withdraw { global: "hq", region: "west" },
        restore(true),
        AN_HOUR,
        restore(false),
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
