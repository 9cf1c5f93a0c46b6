//! The revocation of m1 has aged out of history that is then lost, and m1 is back before m2, who alone knows.

use meshjoin_proto::identity::TrustMode;

use super::telling::*;
use crate::{
    oracles::verifies,
    story::Act::{self, *},
    world::World,
};

const PURGE: Act = Purge { region: "east" };
const A_MONTH: Act = Wait { hours: 800 };
const BOTH_KNOWN: &[Act] = &[EAST, join("m1", "web1"), join("m2", "db1"), BACKUP, SNAPSHOT];
const NEITHER_IN_THE_BACKUP: &[Act] =
    &[EAST, BACKUP, join("m1", "web1"), join("m2", "db1"), SNAPSHOT];

/// m1 ends without a link, and m2 needs no approval.
#[track_caller]
fn stays_out(aging: Act, loss: Act, then: &[Act]) {
    let (away, back) = (CutOff { machine: "m2" }, Reconnect { machine: "m2" });
    let lost = [Crash { machine: "m1" }, revoke("m1"), aging, back, A_DAY, away];
    let unaware = [loss, Start { machine: "m1" }, A_DAY];
    // If m2 has once held the revocation, it has kept that for a restore.
    for (start, first) in [(BOTH_KNOWN, back), (BOTH_KNOWN, away), (NEITHER_IN_THE_BACKUP, away)] {
        return_by_themselves(&[start, &[first], &lost, &unaware, then].concat(), &["m2"]);
    }
}

#[test]
fn a_member_whose_key_went_early_stays_out_after_one_loss() {
    stays_out(PURGE, RESTORE, &[]);
    stays_out(PURGE, REVERT, &[]);
}

#[test]
fn also_if_the_ledger_that_renewed_it_is_lost_too() {
    stays_out(PURGE, RESTORE, &[RESTORE]);
    stays_out(PURGE, REVERT, &[RESTORE]);
    stays_out(PURGE, RESTORE, &[BACKUP, RESTORE]);
}

#[test]
fn also_if_it_hides_until_the_witness_has_been() {
    let hides = [Crash { machine: "m1" }, RESTORE, Reconnect { machine: "m2" }, AN_HOUR];
    stays_out(PURGE, RESTORE, &hides);
    stays_out(PURGE, REVERT, &hides);
    stays_out(A_MONTH, REVERT, &hides);
}

#[test]
fn also_if_it_hides_until_the_ledger_that_has_heard_the_witness_is_lost() {
    let heard = [Crash { machine: "m1" }, RESTORE, Reconnect { machine: "m2" }, A_DAY];
    stays_out(PURGE, RESTORE, &[&heard[..], &[RESTORE]].concat());
    stays_out(A_MONTH, REVERT, &[&heard[..], &[RESTORE]].concat());
}

#[test]
fn also_if_the_ledger_has_aged_keys_further_by_the_time_the_witness_comes() {
    stays_out(PURGE, RESTORE, &[PURGE]);
}

#[test]
fn a_revert_to_a_snapshot_of_over_a_month_ago_lets_no_revoked_member_back() {
    stays_out(A_MONTH, REVERT, &[]);
    stays_out(A_MONTH, REVERT, &[RESTORE]);
}

#[test]
fn also_if_only_the_global_knows() {
    let start = [HQ, region("east", Some("hq"), false), join("m1", "web1"), BACKUP, SNAPSHOT];
    let (away, back) = (CutOff { machine: "hq" }, Reconnect { machine: "hq" });
    for aging in [A_MONTH, PURGE] {
        let lost = [Crash { machine: "m1" }, away, revoke("m1"), aging, back, A_DAY, A_DAY, away];
        for again in [RESTORE, REVERT] {
            let unaware = [REVERT, Start { machine: "m1" }, AN_HOUR, again];
            ends_with(&[&start[..], &lost, &unaware].concat(), &["east"]);
        }
    }
}

#[test]
fn also_if_the_ca_of_the_witness_is_disowned() {
    let lost = |aging| [Crash { machine: "m1" }, CutOff { machine: "m2" }, revoke("m1"), aging];
    let heard = [Reconnect { machine: "m2" }, A_DAY, CutOff { machine: "m2" }];
    ends_with(&[BOTH_KNOWN, &lost(PURGE), &heard, &[RESTORE_STOLEN]].concat(), &["m2"]);
    let unaware = [REVERT, Start { machine: "m1" }, AN_HOUR, RESTORE_STOLEN];
    ends_with(&[BOTH_KNOWN, &lost(A_MONTH), &heard, &unaware].concat(), &["m2"]);
}

#[test]
fn also_if_the_snapshot_resumes_with_its_old_clock() {
    let clock = |hours_off| SetClock { machine: "east", hours_off };
    let (away, back) = (CutOff { machine: "m2" }, Reconnect { machine: "m2" });
    let lost = [away, Crash { machine: "m1" }, revoke("m1"), A_MONTH, back, A_DAY, away];
    let stale = [Crash { machine: "east" }, clock(-817), REVERT, Start { machine: "east" }];
    let unaware = [Start { machine: "m1" }, AN_HOUR, clock(0), A_DAY];
    ends_with(&[BOTH_KNOWN, &lost, &stale, &unaware].concat(), &["m2"]);
}

#[test]
fn a_start_with_a_clock_that_is_a_year_ahead_has_nobody_wait_after_a_later_loss() {
    let clock = |hours_off| SetClock { machine: "east", hours_off };
    let wrong = [Crash { machine: "east" }, clock(8760), Start { machine: "east" }, AN_HOUR];
    let later = [clock(0), AN_HOUR, BACKUP, revoke("m1"), A_MONTH, RESTORE];
    return_by_themselves(&[BOTH_KNOWN, &wrong, &later].concat(), &["m2"]);
}

#[test]
fn its_certificate_goes_though_it_does_not_return_after_the_revert_is_noticed() {
    let (away, back) = (CutOff { machine: "m2" }, Reconnect { machine: "m2" });
    let lost = [away, Crash { machine: "m1" }, revoke("m1"), PURGE, back, A_DAY, away, REVERT];
    let unaware = [Start { machine: "m1" }, AN_HOUR, Crash { machine: "m1" }, back, AN_HOUR];
    let mut world = World::new(0, TrustMode::RegionalCa);
    world.play(&[BOTH_KNOWN, &lost, &unaware].concat());
    let leaf = world.machines[world.find("m1").unwrap()].stored().leaf.clone().unwrap();
    assert!(leaf.not_after > world.time());
    assert!(!verifies(&leaf, &world.state(world.find("m2").unwrap()).unwrap(), world.time()));
}

#[test]
fn an_approval_after_a_revert_outlasts_the_next_loss() {
    let (away, back) = (CutOff { machine: "m2" }, Reconnect { machine: "m2" });
    let start = [EAST, join("m1", "web1"), join("m2", "db1"), join("m3", "cam1"), revoke("m3")];
    let lost = [Crash { machine: "m1" }, SNAPSHOT, revoke("m3"), A_MONTH, away, REVERT];
    let approved = [Start { machine: "m1" }, AN_HOUR, back, AN_HOUR, Approve { machine: "m1" }];
    let acts = [&start[..], &lost, &approved, &[AN_HOUR, BACKUP, A_DAY, RESTORE]].concat();
    let trace = ends_in(TrustMode::Direct, &acts, &["m1", "m2"]).trace.join("\n");
    assert!(!trace.contains(" approves "), "{trace}");
}

#[test]
fn members_that_were_renewed_after_the_keys_went_return_from_any_number_of_losses() {
    let straggler = [PURGE, A_DAY, CutOff { machine: "m2" }, A_DAY];
    for losses in [&[RESTORE][..], &[REVERT], &[RESTORE, A_DAY, RESTORE]] {
        return_by_themselves(&[NEITHER_IN_THE_BACKUP, &straggler, losses].concat(), &["m1", "m2"]);
    }
}

#[test]
fn a_controller_that_was_only_off_for_a_month_has_nobody_wait_after_a_loss() {
    let off = [A_MONTH, Crash { machine: "east" }, A_MONTH, Start { machine: "east" }, A_DAY];
    let acts = [NEITHER_IN_THE_BACKUP, &off, &[RESTORE]].concat();
    let world = ends_in(TrustMode::RegionalCa, &acts, &["m1", "m2"]);
    assert!(!world.trace.iter().any(|it| it.contains(" approves ")));
}
