//! A restored controller is lost too, and the same backup is restored again.

use crate::recovery::{
    agent, brisk_site, enrolled, linked,
    program::{accepts, leaf, wait_until_accepted},
    safe::Backup,
    wait_until_current,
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
    let east = backup.replace(&site, east, &[]);
    wait_until_current(&witness, &east);
    let stolen = stolen.started();
    stolen.wait_for_problem("waiting for approval");
    assert!(!accepts(&witness, &leaf(&stolen)));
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
    let east = empty.replace(&site, east, &[]);
    wait_until_current(&witness, &east);
    stolen.started().wait_for_problem("waiting for approval");
}
