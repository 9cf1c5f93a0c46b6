//! A restored controller is lost too, and the same backup is restored again.

use crate::{
    common::{Host, Site},
    recovery::{
        agent, assert_waits, brisk_site, enrolled, linked, program::wait_until_accepted,
        safe::Backup, wait_until_current,
    },
};

#[test]
fn a_device_that_was_revoked_before_a_theft_waits_after_the_next_loss_too() {
    let site = brisk_site("regional-ca");
    let east = site.region("east");
    let (witness, stolen) =
        (linked(agent(&site, &east, "witness")), enrolled(agent(&site, &east, "stolen")));
    let backup = Backup::of(&site, &east);
    east.cli(&["revoke", "stolen"]).ok();
    wait_until_current(&witness, &east);

    let east = backup.replace(&site, east, &["--stolen"]);
    wait_until_current(&witness, &east);
    assert_waits(stolen, &backup.replace(&site, east, &[]), &witness);
}

#[test]
fn a_member_that_once_came_back_by_its_voucher_returns_after_a_theft_and_a_loss() {
    let site = brisk_site("regional-ca");
    let east = site.region("east");
    let empty = Backup::of(&site, &east);
    let web1 = linked(agent(&site, &east, "web1"));
    let mut east = empty.replace(&site, east, &[]);
    wait_until_current(&web1, &east);

    let backup = empty.later(&east);
    for flags in [&["--stolen"][..], &[]] {
        east = backup.replace(&site, east, flags);
        wait_until_current(&web1, &east);
        wait_until_accepted(&east, &web1);
    }
}

#[test]
fn a_voucher_that_it_got_before_the_witness_came_does_not_let_it_in_either() {
    let site = brisk_site("regional-ca");
    let east = site.region("east");
    let empty = Backup::of(&site, &east);
    let (mut witness, stolen) =
        (linked(agent(&site, &east, "witness")), enrolled(agent(&site, &east, "stolen")));
    let backup = empty.later(&east);
    east.cli(&["revoke", "stolen"]).ok();
    wait_until_current(&witness, &east);
    witness.stop();

    let east = backup.replace(&site, east, &["--stolen"]);
    stolen.join().ok();
    witness.start();
    witness.join().ok();
    east.wait_for_member("stolen", "pending");
    assert_waits(stolen, &empty.replace(&site, east, &[]), &witness);
}

/// The restored controller, a member that a thief had revoked and that is approved again, and a witness of only the theft.
fn approved_after_a_theft(site: &Site) -> (Host, Backup, Host, Host) {
    let mut east = site.region("east");
    let (mut witness, web1) =
        (linked(agent(site, &east, "witness")), linked(agent(site, &east, "web1")));
    let backup = Backup::of(site, &east);
    east.cli(&["revoke", "web1"]).ok();
    wait_until_current(&witness, &east);
    web1.wait_for_problem("this node is revoked");
    witness.stop();

    east = backup.replace(site, east, &["--stolen"]);
    east.wait_for_member("web1", "pending");
    east.cli(&["approve", "web1"]).ok();
    wait_until_current(&web1, &east);
    (east, backup, web1, witness)
}

#[test]
fn an_approval_outweighs_the_thiefs_revocation_that_is_shown_only_after_the_next_loss() {
    let site = brisk_site("regional-ca");
    let (east, backup, web1, witness) = approved_after_a_theft(&site);
    let east = backup.replace(&site, east, &[]);
    wait_until_current(&web1, &east);
    wait_until_current(&witness.started(), &east);
    assert_ne!(east.members()["web1"], "pending");
    assert!(!east.status()["problems"].to_string().contains("--stolen"));
}

#[test]
fn a_controller_that_hears_the_thief_first_says_how_to_undo_that() {
    let site = brisk_site("regional-ca");
    let (east, backup, mut web1, witness) = approved_after_a_theft(&site);
    web1.stop();
    let east = backup.replace(&site, east, &[]);
    let witness = witness.started();
    wait_until_current(&witness, &east);
    web1.start();
    east.wait_for_problem("before it heard that the CA may be stolen");
    east.cli(&["approve", "web1"]).fails(1, &["restore --stolen"]);

    let east = backup.replace(&site, east, &["--stolen"]);
    east.wait_for_member("web1", "pending");
    east.cli(&["approve", "web1"]).ok();
    wait_until_current(&web1, &east);
    wait_until_accepted(&east, &web1);
}
