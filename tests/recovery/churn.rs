//! More revocations than a statement lists, or carries on after a theft.

use meshjoin::KeyId;
use meshjoin_controller::ledger::transact;
use meshjoin_proto::{trust::MAX_KEYS, wire::MAX_DOUBTED};

use crate::{
    common::{Host, Site, raw, until},
    recovery::{
        agent, assert_waits, brisk_site, enrolled, linked,
        program::{issuer, leaf, wait_until_accepted, wait_until_refused},
        safe::Backup,
        wait_until_current,
    },
};

/// Statements of megabytes take longer than a brisk heartbeat in a debug build.
fn site() -> Site {
    Site::with(&["--heartbeat", "2s"])
}

/// As if this many nodes had come and gone, so many in each of the last milliseconds.
fn forget_many(controller: &mut Host, count: usize, at_once: usize) {
    controller.stop();
    let mut ledger = controller.ledger();
    transact(&mut ledger, |txn| {
        let now = raw::now();
        let authority = txn.authority_mut(now)?;
        for age in (0..count).map(|it| std::time::Duration::from_millis((it / at_once) as u64)) {
            authority.revoke_key(KeyId(rand::random()), true, now - age);
        }
        Ok(())
    })
    .unwrap();
    drop(ledger);
    controller.start();
}

#[test]
fn after_140_000_forgets_a_region_starts_revokes_and_rolls_over() {
    let site = site();
    let mut east = site.region("east");
    let (witness, stolen) =
        (enrolled(site.agent(&east, "witness")), enrolled(agent(&site, &east, "stolen")));
    forget_many(&mut east, 140_000, 100);
    let witness = witness.joined();

    east.cli(&["revoke", "stolen"]).ok();
    wait_until_refused(&witness, &leaf(&stolen));
    east.cli(&["ca", "rotate", "--now"]).ok();
    until("the witness has a leaf of the new CA", || issuer(&witness) > 0);
    east.crash_and_restart();
    wait_until_accepted(&east, &witness);
}

#[test]
fn too_many_to_carry_on_after_a_theft_have_all_wait_and_let_no_revoked_device_back() {
    let site = site();
    let mut east = site.region("east");
    let (witness, stolen) =
        (linked(site.agent(&east, "witness")), enrolled(agent(&site, &east, "stolen")));
    let backup = Backup::of(&site, &east);
    east.cli(&["revoke", "stolen"]).ok();
    forget_many(&mut east, MAX_DOUBTED, 100);
    wait_until_current(&witness, &east);

    let east = backup.replace(&site, east, &["--stolen"]);
    east.wait_for_member("witness", "pending");
    assert!(east.cli(&["audit", "witness"]).ok().contains("too many members to list"));
    east.cli(&["approve", "witness"]).ok();
    wait_until_current(&witness, &east);

    assert_waits(stolen, &backup.replace(&site, east, &[]), &witness);
}

#[test]
fn a_device_whose_key_went_early_waits_though_a_restored_controller_has_renewed_it() {
    let site = brisk_site("regional-ca");
    let mut east = site.region("east");
    let backup = Backup::of(&site, &east);
    let stolen = enrolled(agent(&site, &east, "stolen"));
    east.cli(&["revoke", "stolen", "--keep-secret"]).ok();
    forget_many(&mut east, MAX_KEYS + 1, MAX_KEYS + 1);
    let mut witness = enrolled(agent(&site, &east, "witness"));

    let east = backup.replace(&site, east, &[]);
    let mut stolen = stolen.joined();
    wait_until_accepted(&east, &stolen);
    stolen.stop();

    let east = backup.replace(&site, east, &[]);
    witness.start();
    wait_until_current(&witness, &east);
    stolen.started().wait_for_problem("waiting for approval");
}
