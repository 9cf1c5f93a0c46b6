//! Bad days, told act by act. Each must break no oracle, and reach no limit of the threat model.

use std::time::Duration;

use meshjoin_proto::identity::TrustMode;

use super::telling::*;
use crate::{
    story::{
        Act::{self, *},
        Deed, Story, Ticket,
    },
    world::World,
};

macro_rules! stories {
    ($($name:ident: $acts:expr => $linked:expr;)+) => {$(
        #[test]
        fn $name() {
            ends_with(&$acts, &$linked);
        }
    )+};
}

stories! {
    a_revocation_counts_that_only_a_node_which_has_seen_the_region_wait_holds: [
        HQ, region("east", Some("hq"), false), Backup { region: "hq", new_key: false }, BACKUP, join("m1", "web1"),
        Join { machine: "m2", name: "db1", region: "hq", with: Ticket::Standing, roams: false }, Forget { machine: "m1" },
        Purge { region: "hq" }, CutOff { machine: "m2" }, CutOff { machine: "east" }, Restore { region: "hq", stolen: false },
        RESTORE, RotateCa { region: "hq", at_once: true },
    ] => ["east", "m2"];
    a_region_moves_after_a_restore_that_has_lost_another_move: [
        HQ, FoundGlobal { region: "hq2" }, EAST, BACKUP, Move { region: "east", global: "hq" }, CutOff { machine: "east" }, RESTORE,
        Move { region: "east", global: "hq2" },
    ] => ["hq2", "east"];
    a_hurried_rotation_right_after_a_revert_does_not_undo_a_revocation: [
        EAST, join("m1", "web1"), join("m2", "db1"), SNAPSHOT, Crash { machine: "m1" }, revoke("m1"), CutOff { machine: "m2" },
        REVERT, ROTATE_NOW, Reconnect { machine: "m2" }, AN_HOUR,
    ] => ["m2"];
    nor_one_that_only_the_global_has_heard: [
        HQ, region("east", Some("hq"), false), join("m1", "web1"), SNAPSHOT, Crash { machine: "m1" }, revoke("m1"),
        CutOff { machine: "hq" }, REVERT, ROTATE_NOW,
    ] => ["east"];
    after_a_theft_a_revocation_counts_that_only_the_global_has_heard: [
        HQ, region("east", Some("hq"), false), join("m1", "web1"), BACKUP, Crash { machine: "m1" }, revoke("m1"), RESTORE_STOLEN,
    ] => ["east"];
    a_thiefs_rotation_does_not_erase_a_revocation_that_its_copy_lacks: [
        EAST, join("m1", "web1"), join("m2", "db1"), BACKUP, COPY, Crash { machine: "m1" }, revoke("m1"),
        misuse(Deed::Rotate), Impersonate { region: "east" }, AN_HOUR,
    ] => ["m2"];
    a_backup_from_before_a_rollover_carries_the_region_on:
        [EAST, join("m1", "web1"), BACKUP, Wait { hours: 110 }, RESTORE, join("m2", "db1")] => ["m1", "m2"];
    after_a_restore_a_revocation_reaches_a_leaf_that_the_backup_lacks:
        [EAST, join("m1", "web1"), join("m2", "db1"), BACKUP, A_DAY, Crash { machine: "m1" }, RESTORE, revoke("m1")] => ["m2"];
    after_a_revert_too:
        [EAST, join("m1", "web1"), join("m2", "db1"), SNAPSHOT, A_DAY, Crash { machine: "m1" }, REVERT, revoke("m1")] => ["m2"];
    a_node_goes_on_enforcing_a_revocation_that_is_repeated: [
        EAST, join("m1", "web1"), join("m2", "db1"), BACKUP, A_DAY, revoke("m1"), Crash { machine: "m1" },
        CutOff { machine: "m2" }, RESTORE, revoke("m1"), Reconnect { machine: "m2" },
    ] => ["m2"];
    a_device_that_the_backup_lacks_is_revoked_while_it_is_off:
        [EAST, BACKUP, join("m1", "web1"), join("m2", "db1"), Crash { machine: "m1" }, RESTORE, revoke("m1")] => ["m2"];
    a_revert_keeps_later_members_their_names_and_spent_tokens: [
        EAST, CreateToken { region: "east", uses: 1, approval: false }, SNAPSHOT, Restart { machine: "east" },
        join_with("m1", "web1", Ticket::Token), join("m2", "db1"), CutOff { machine: "m2" }, REVERT, AN_HOUR,
        join("m3", "db1"), join_with("m4", "cam1", Ticket::Token),
    ] => ["m1", "m2"];
    a_failover_keeps_a_revocation_that_the_standby_lacks: [
        EAST, AddReplica { region: "east" }, join("m1", "web1"), join("m2", "db1"), SNAPSHOT, revoke("m1"),
        FailOver { region: "east" },
    ] => ["m2"];
    a_restore_revives_no_rotated_secret_and_takes_back_what_it_admitted_meanwhile: [
        EAST, BACKUP, join("m1", "web1"), RotateSecret { region: "east" }, CutOff { machine: "m1" }, RESTORE,
        join_with("m2", "db1", Ticket::Former), Reconnect { machine: "m1" }, AN_HOUR, join_with("m3", "cam1", Ticket::Former),
    ] => ["m1"];
    a_restore_keeps_an_approval_and_a_replacement: [
        EAST, CreateToken { region: "east", uses: 1, approval: true }, join_with("m1", "web1", Ticket::Token),
        join("m2", "db1"), BACKUP, Approve { machine: "m1" }, Forget { machine: "m2" }, join("m3", "db1"), RESTORE,
    ] => ["m1", "m3"];
    after_a_hurried_rotation_a_copied_disk_is_worth_nothing: [
        HQ, region("east", Some("hq"), false), join("m1", "web1"), COPY, ROTATE_NOW, AN_HOUR, misuse(Deed::Enroll),
        misuse(Deed::Rotate), Impersonate { region: "east" },
    ] => ["east", "m1"];
    a_revoked_device_that_is_wiped_waits_for_approval:
        [EAST, join("m1", "web1"), revoke("m1"), Wipe { machine: "m1", name: "cam1" }, CopyCerts { machine: "m1" }] => [];
    a_region_that_moves_to_a_peer_global_keeps_its_mail:
        [HQ, FoundGlobal { region: "hq2" }, region("west", Some("hq2"), false), Move { region: "west", global: "hq" }] => ["hq2", "west"];
    and_its_new_global_withdraws_it_everywhere: [
        HQ, FoundGlobal { region: "hq2" }, region("west", Some("hq2"), false), Move { region: "west", global: "hq" },
        Withdraw { global: "hq", region: "west" },
    ] => ["hq2"];
    a_ring_drops_a_withdrawn_global_and_admits_no_other_with_its_secret: [
        HQ, FoundGlobal { region: "hq2" }, FoundGlobal { region: "hq3" }, Withdraw { global: "hq", region: "hq3" },
    ] => ["hq2"];

    a_global_does_not_join_a_peer_that_it_has_withdrawn: [
        HQ, FoundGlobal { region: "hq2" }, FoundGlobal { region: "hq3" },
        Join { machine: "m1", name: "web1", region: "hq3", with: Ticket::Standing, roams: false },
        Withdraw { global: "hq2", region: "hq" }, Forget { machine: "m1" },
    ] => ["hq3"];
    a_thief_that_says_revoked_does_not_hide_the_restored_controller: [
        EAST, BACKUP, join("m1", "web1"), COPY, Impersonate { region: "east" }, misuse(Deed::Revoke),
    ] => ["m1"];
    a_node_that_only_waits_for_approval_displaces_no_absent_member: [
        region("east", None, true), join("m1", "web1"), CreateToken { region: "east", uses: 1, approval: true },
        CutOff { machine: "m1" }, AN_HOUR, AN_HOUR, join_with("m2", "web1", Ticket::Token),
    ] => ["m1"];
    the_backup_wins_over_a_thief_who_acted_first: [
        HQ, region("east", Some("hq"), false), join("m1", "web1"), BACKUP, join("m2", "db1"), COPY, Crash { machine: "east" },
        Impersonate { region: "east" }, misuse(Deed::Rotate), misuse(Deed::Enroll), misuse(Deed::Revoke), misuse(Deed::Restore),
    ] => ["east", "m1", "m2"];
    and_over_one_who_acts_later:
        [EAST, join("m1", "web1"), BACKUP, COPY, RESTORE_STOLEN, AN_HOUR, misuse(Deed::Restore), Impersonate { region: "east" }] => ["m1"];
    and_over_one_who_postdates_a_key_of_its_own: [
        EAST, BACKUP, join("m1", "web1"), COPY, Impersonate { region: "east" }, misuse(Deed::Claim),
    ] => ["m1"];
    a_hurried_rotation_before_the_loss_costs_no_member_its_voucher: [
        EAST, BACKUP, join("m1", "web1"), ROTATE_NOW, RESTORE,
    ] => ["m1"];
    a_voucher_does_not_excuse_a_secret_that_the_ledger_knows_to_have_been_ended: [
        EAST, BACKUP, RotateSecret { region: "east" }, SNAPSHOT, RESTORE, join_with("m1", "web1", Ticket::Former), REVERT,
    ] => [];
    nor_one_of_which_it_hears_only_after_a_second_restore: [
        EAST, BACKUP, join("m1", "web1"), RotateSecret { region: "east" }, CutOff { machine: "m1" }, RESTORE,
        join_with("m2", "db1", Ticket::Former), RESTORE, AN_HOUR,
    ] => ["m1"];
    two_clones_of_an_agent_do_not_cost_it_its_certificate: [
        EAST, join("m1", "web1"), CopyDisk { machine: "m1" }, ROTATE_NOW, CopyDisk { machine: "m1" }, A_DAY,
    ] => ["m1"];
    an_agent_that_waits_for_approval_where_it_roams_goes_home_again: [
        HQ, region("east", Some("hq"), true), region("west", Some("hq"), true), join("m1", "web1"),
        Join { machine: "m2", name: "db1", region: "west", with: Ticket::Standing, roams: true },
        revoke("m1"), CutOff { machine: "west" }, Send { region: "hq", machine: "m2" },
    ] => ["east", "west", "m2"];
    a_withdrawn_global_drops_a_peer_that_was_away_too: [
        HQ, FoundGlobal { region: "hq2" }, FoundGlobal { region: "hq3" }, region("east", Some("hq3"), false), join("m1", "web1"),
        CutOff { machine: "hq3" }, Withdraw { global: "hq", region: "hq2" }, revoke("m1"),
    ] => ["hq3", "east"];
    a_stolen_global_is_a_restore_too: [
        HQ, FoundGlobal { region: "hq2" }, region("east", Some("hq"), false), Backup { region: "hq", new_key: false },
        region("west", Some("hq"), false), CopyDisk { machine: "hq" }, Impersonate { region: "hq" },
        Misuse { region: "hq", deed: Deed::Rotate }, Misuse { region: "hq", deed: Deed::Revoke },
    ] => ["hq2", "east", "west"];
    a_controller_that_is_reverted_past_a_rollover_stops_until_it_is_restored:
        [EAST, BACKUP, join("m1", "web1"), SNAPSHOT, ROTATE_NOW, join("m2", "db1"), REVERT] => ["m1", "m2"];
    a_member_whose_revocation_has_aged_out_stays_out: [
        EAST, join("m1", "web1"), join("m2", "db1"), BACKUP, Crash { machine: "m1" }, revoke("m1"), Wait { hours: 800 }, RESTORE,
    ] => ["m2"];
    the_key_in_certs_dir_is_no_membership_even_after_a_restore:
        [EAST, BACKUP, join("m1", "web1"), RESTORE, CopyCerts { machine: "m1" }, A_DAY] => ["m1"];
    revocations_age_out_and_travel_as_differences: [
        EAST, join("m1", "web1"), join("m2", "db1"), Churn { region: "east", count: 60 }, revoke("m2"), Wait { hours: 800 },
    ] => ["m1"];
}

#[test]
fn only_its_own_region_removes_a_replica_which_then_loses_its_link() {
    let start = [HQ, region("east", Some("hq"), false), AddReplica { region: "east" }];
    for (from_global, linked) in [(true, &["east", "a replica"][..]), (false, &["east"])] {
        ends_in(
            TrustMode::RegionalCa,
            &[&start[..], &[RevokeReplica { region: "east", from_global }]].concat(),
            linked,
        );
    }
}

#[test]
fn reusing_its_old_name_leaves_an_agent_that_has_roamed_alone() {
    let acts = [
        HQ,
        region("east", Some("hq"), true),
        region("west", Some("hq"), true),
        Join { machine: "m1", name: "web1", region: "east", with: Ticket::Standing, roams: true },
        CutOff { machine: "east" },
        AN_HOUR,
        AN_HOUR,
        Reconnect { machine: "east" },
        join("m2", "web1"),
    ];
    ends_in(TrustMode::RegionalCa, &acts, &["east", "west", "m1", "m2"]);
}

#[test]
fn a_dead_disk_costs_no_leaf_its_validity() {
    let acts = [
        EAST,
        BACKUP,
        join("m1", "web1"),
        join("m2", "db1"),
        Wait { hours: 130 },
        Crash { machine: "m2" },
        RESTORE,
        AN_HOUR,
    ];
    let mut world = World::new(0, TrustMode::RegionalCa);
    world.play(&acts);
    let stored = |name| world.machines[world.find(name).unwrap()].stored();
    let (held, leaf) = (stored("m1").home().unwrap(), stored("m2").leaf.as_ref().unwrap());
    assert!(held.rank().restore > 0 && held.has_signed(leaf) && !held.disowns(leaf));
}

#[test]
fn a_controller_that_is_searching_dials_a_parent_which_its_replica_has_found() {
    let acts = [
        HQ,
        FoundGlobal { region: "hq2" },
        region("east", Some("hq2"), false),
        AddReplica { region: "east" },
        CutOff { machine: "hq" },
        Move { region: "east", global: "hq" },
    ];
    ends_in(TrustMode::RegionalCa, &acts, &["hq2", "east", "a replica"]);
}

#[test]
fn a_restored_global_keeps_a_region_that_its_backup_has_under_another_global() {
    let start = [HQ, FoundGlobal { region: "hq2" }, FoundGlobal { region: "hq3" }];
    let moved = [
        region("east", Some("hq"), false),
        Backup { region: "hq2", new_key: false },
        Move { region: "east", global: "hq2" },
        CutOff { machine: "east" },
    ];
    let acts = [&start[..], &moved, &[Restore { region: "hq2", stolen: false }; 2]].concat();
    let world = World::run(&Story { seed: 312360, trust: TrustMode::Direct, acts });
    assert_eq!((world.violation, world.limit), (None, None), "{}", world.trace.join("\n"));
}

#[test]
fn a_reverted_region_moves_to_a_global_that_holds_its_later_statement() {
    let start = [HQ, FoundGlobal { region: "hq2" }, region("east", Some("hq"), false), SNAPSHOT];
    let away = [Wait { hours: 110 }, CutOff { machine: "hq" }, REVERT];
    let moved = [Move { region: "east", global: "hq2" }];
    ends_in(TrustMode::Direct, &[&start[..], &away, &moved].concat(), &["hq2", "east"]);
}

#[test]
fn an_agent_that_roams_to_a_region_which_has_just_moved_makes_that_its_home() {
    let acts = [
        HQ,
        FoundGlobal { region: "hq2" },
        region("east", Some("hq"), true),
        region("west", Some("hq2"), true),
        Join { machine: "m1", name: "db1", region: "east", with: Ticket::Standing, roams: true },
        CutOff { machine: "east" },
        Move { region: "west", global: "hq" },
    ];
    let world = World::run(&Story { seed: 9788, trust: TrustMode::RegionalCa, acts: acts.into() });
    let home = world.machines[world.find("m1").unwrap()].stored().home().unwrap();
    assert_eq!((&world.violation, home.region.as_str()), (&None, "west"));
}

/// The seed has the thief's check fall between the restored controller's check and its admission.
#[test]
fn a_thief_that_dials_in_the_same_moment_does_not_get_the_restored_controller_barred() {
    let acts = [
        FoundGlobal { region: "hq" },
        FoundRegion { region: "east", parent: Some("hq"), forgets: false, shares_secret: true },
        FoundRegion { region: "west", parent: Some("hq"), forgets: false, shares_secret: true },
        Backup { region: "hq", new_key: false },
        Backup { region: "east", new_key: false },
        Backup { region: "west", new_key: false },
        Join { machine: "m1", name: "db1", region: "east", with: Ticket::Standing, roams: false },
        SetClock { machine: "east", hours_off: 1 },
        Weather { longest_delay_ms: 200, loss: 200 },
        Join { machine: "m2", name: "cam1", region: "east", with: Ticket::Standing, roams: false },
        Impersonate { region: "east" },
        RotateCa { region: "east", at_once: true },
        CopyDisk { machine: "east" },
        Misuse { region: "east", deed: Deed::Revoke },
        Revoke { machine: "m1", from_global: true },
        CopyDisk { machine: "east" },
        Misuse { region: "east", deed: Deed::Revoke },
        Restore { region: "hq", stolen: true },
    ];
    breaks_nothing(7754, &acts);
}

/// The seed has the old statement arrive only after the second rotation.
#[test]
fn rotating_a_revived_secret_again_does_not_excuse_those_who_joined_with_it() {
    let acts = [
        HQ,
        region("east", Some("hq"), false),
        BACKUP,
        Backup { region: "west", new_key: false },
        join("m1", "cam1"),
        RotateSecret { region: "east" },
        join_with("m3", "web1", Ticket::Former),
        BAD_WEATHER,
        join_with("m4", "web1", Ticket::Former),
        revoke("m1"),
        RESTORE,
        RotateSecret { region: "east" },
    ];
    breaks_nothing(31137, &acts);
}

#[test]
fn a_member_that_followed_a_lost_restore_with_the_former_key_file_follows_the_next() {
    let pause = Reconnect { machine: "east" };
    let new_key = Backup { region: "east", new_key: true };
    let acts = [
        EAST,
        join("m1", "db1"),
        BACKUP,
        RESTORE_STOLEN,
        revoke("m1"),
        pause,
        pause,
        RESTORE,
        new_key,
        RESTORE,
    ];
    breaks_nothing(36383, &acts);
}

/// The seed has the region renew nothing through that month.
#[test]
fn a_leaf_that_has_long_expired_is_not_listed() {
    let acts = [
        HQ,
        FoundGlobal { region: "hq2" },
        region("east", Some("hq2"), false),
        Backup { region: "hq3", new_key: false },
        BAD_WEATHER,
        Wait { hours: 800 },
        ROTATE_NOW,
    ];
    breaks_nothing(49373, &acts);
}

#[test]
fn a_clock_that_is_years_ahead_for_a_day_leaves_a_withdrawn_region_in_the_roots_crl() {
    let ahead = SetClock { machine: "hq", hours_off: 44_000 };
    let acts = [
        HQ,
        region("west", Some("hq"), false),
        ahead,
        Withdraw { global: "hq", region: "west" },
        A_DAY,
        A_DAY,
    ];
    breaks_nothing(58785, &acts);
}

#[test]
fn a_region_and_its_stolen_global_that_have_lost_each_other_need_only_an_approval() {
    let acts = [
        HQ,
        FoundGlobal { region: "hq2" },
        region("west", Some("hq2"), false),
        Backup { region: "hq", new_key: false },
        Backup { region: "west", new_key: false },
        Move { region: "west", global: "hq" },
        Impersonate { region: "hq" },
        Restore { region: "west", stolen: false },
        Restore { region: "hq", stolen: true },
    ];
    breaks_nothing(73353, &acts);
}

#[test]
fn a_ca_that_comes_back_with_an_old_ledger_does_not_revive_a_leaf_that_was_revoked_without_it() {
    let forget = Forget { machine: "m2" };
    let acts = [
        EAST,
        BACKUP,
        join("m1", "db1"),
        ROTATE_NOW,
        join("m2", "db1"),
        SNAPSHOT,
        forget,
        RESTORE,
        forget,
        FailOver { region: "east" },
    ];
    breaks_nothing(86747, &acts);
}

#[test]
fn a_superseded_controller_that_leads_again_does_not_take_on_a_leaf_of_a_member_that_it_had_ended()
{
    let acts = [
        EAST,
        join("m1", "web2"),
        BACKUP,
        Forget { machine: "m1" },
        SNAPSHOT,
        CopyDisk { machine: "m1" },
        RESTORE,
        join("m2", "web2"),
        RESTORE,
        REVERT,
    ];
    breaks_nothing(159536, &acts);
}

#[test]
fn an_agent_that_only_its_copy_has_renewed_may_wait() {
    let start = [EAST, BACKUP, join("m1", "db1"), CopyDisk { machine: "m1" }];
    let (crash, snapshot, month) =
        (Crash { machine: "east" }, Snapshot { machine: "m1" }, Wait { hours: 800 });
    let rest =
        [crash, snapshot, SNAPSHOT, Start { machine: "east" }, month, FailOver { region: "east" }];
    breaks_nothing(148786, &[&start[..], &rest].concat());
}

#[test]
fn an_agent_that_comes_after_its_stale_copy_may_wait() {
    let acts = [
        EAST,
        BACKUP,
        join("m2", "web1"),
        CopyDisk { machine: "m2" },
        Join { machine: "m3", name: "cam1", region: "hq2", with: Ticket::Standing, roams: false },
        Wait { hours: 800 },
        RESTORE,
        Forget { machine: "m4" },
    ];
    breaks_nothing(180959, &acts);
}

#[test]
fn a_withdrawn_global_with_no_link_hears_of_no_revocation() {
    let acts = [
        HQ,
        FoundGlobal { region: "hq2" },
        FoundGlobal { region: "hq3" },
        region("east", Some("hq3"), false),
        Withdraw { global: "hq", region: "hq3" },
        join("m2", "db1"),
        Move { region: "east", global: "hq2" },
        revoke("m2"),
    ];
    breaks_nothing(153448, &acts);
}

#[test]
fn a_region_that_a_thief_has_withdrawn_can_follow_its_restore_only_without_a_recovery_key() {
    let by_thief = |deed| Misuse { region: "hq", deed };
    let theft = [
        CopyDisk { machine: "hq" },
        by_thief(Deed::Revoke),
        Impersonate { region: "hq" },
        Reconnect { machine: "east" },
        by_thief(Deed::Restore),
    ];
    let limit = |backup: &[Act]| {
        let acts = [&[HQ, region("east", Some("hq"), false)], backup, &theft].concat();
        let world = World::run(&Story { seed: 187943, trust: TrustMode::RegionalCa, acts });
        assert_eq!(world.violation, None, "{}", world.trace.join("\n"));
        world.limit
    };
    assert_eq!(limit(&[]), Some("a node without the recovery key has followed a thief"));
    assert_eq!(limit(&[Backup { region: "hq", new_key: false }]), None);
}

#[test]
fn an_agent_of_a_global_that_has_lost_its_own_withdrawal_hears_of_no_revocation() {
    let acts = [
        HQ,
        FoundGlobal { region: "hq2" },
        FoundGlobal { region: "hq3" },
        region("east", Some("hq3"), false),
        Backup { region: "hq", new_key: false },
        join("m1", "cam1"),
        revoke("m1"),
        Withdraw { global: "hq2", region: "hq" },
        Restore { region: "hq", stolen: false },
        Withdraw { global: "hq", region: "hq2" },
        Join { machine: "m5", name: "db1", region: "hq", with: Ticket::Standing, roams: false },
    ];
    breaks_nothing(177896, &acts);
}

#[test]
fn a_withdrawal_misses_only_a_ca_that_the_region_and_its_global_have_both_lost() {
    let withdraw = Withdraw { global: "hq", region: "east" };
    let limit = |second_loss: &[Act]| {
        let start =
            [HQ, region("east", Some("hq"), false), Backup { region: "hq", new_key: false }];
        let losses = [BACKUP, join("m2", "web2"), RESTORE, revoke("m2"), withdraw];
        let end = [Restore { region: "hq", stolen: false }, withdraw];
        let acts = [&start[..], &losses, second_loss, &end].concat();
        let world = World::run(&Story { seed: 190688, trust: TrustMode::RegionalCa, acts });
        assert_eq!(world.violation, None, "{}", world.trace.join("\n"));
        world.limit
    };
    assert_eq!(limit(&[RESTORE]), Some("a region and its global have both lost a CA"));
    assert_eq!(limit(&[]), None);
}

#[test]
fn a_hurried_rotation_keeps_the_old_ca_until_the_last_service_has_renewed() {
    let mut world = World::new(0, TrustMode::RegionalCa);
    world.play(&[EAST, join("m1", "web1"), Serve { machine: "m1", is_ended: false }, AN_HOUR]);
    let (agent, east) = (world.find("m1").unwrap(), world.find("east").unwrap());
    world.rotate_now(east).unwrap();
    for _ in 0..100 {
        world.pass(Duration::from_millis(50));
        let held = world.machines[agent].stored().services.values().next().unwrap();
        assert!(world.authority(east).unwrap().statement().has_signed(&held.credential.leaf));
    }
    assert_eq!(world.authority(east).unwrap().statement().cas().count(), 1);
}

#[test]
fn a_restore_mends_a_revert_that_only_a_distant_node_could_show() {
    let backups = [Backup { region: "hq", new_key: false }, BACKUP];
    let start = [HQ, region("east", Some("hq"), false), join("m1", "web1")];
    let lost = [
        Snapshot { machine: "hq" },
        SNAPSHOT,
        Wait { hours: 300 },
        REVERT,
        Revert { machine: "hq" },
    ];
    let acts = [&start[..], &backups, &lost].concat();
    let world = World::run(&Story { seed: 0, trust: TrustMode::RegionalCa, acts: acts.clone() });
    assert!(world.limit.is_some_and(|it| it.contains("no neighbour")));
    ends_with(&[&acts[..], &[Restore { region: "hq", stolen: false }]].concat(), &["east", "m1"]);
}
