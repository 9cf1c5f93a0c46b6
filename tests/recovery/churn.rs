//! More revocations than a statement lists, or carries on after a theft.

use meshjoin::KeyId;
use meshjoin_controller::ledger::transact;
use meshjoin_proto::wire::MAX_DOUBTED;

use crate::{
    common::{Host, Site, raw, until},
    recovery::{
        agent, assert_waits, enrolled, linked,
        program::{issuer, leaf, wait_until_accepted, wait_until_refused},
        safe::Backup,
        wait_until_current,
    },
};

/// Statements of megabytes take longer than a brisk heartbeat in a debug build.
fn site() -> Site {
    Site::with(&["--heartbeat", "2s"])
}

/// As if this many nodes had come and gone, a hundred in each of the last milliseconds.
fn forget_many(controller: &mut Host, count: usize) {
    controller.stop();
    let mut ledger = controller.ledger();
    transact(&mut ledger, |txn| {
        let now = raw::now();
        let authority = txn.authority_mut(now)?;
        for age in (0..count as u64).map(|it| std::time::Duration::from_millis(it / 100)) {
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
    forget_many(&mut east, 140_000);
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
    forget_many(&mut east, MAX_DOUBTED);
    wait_until_current(&witness, &east);

    let east = backup.replace(&site, east, &["--stolen"]);
    east.wait_for_member("witness", "pending");
    assert!(east.cli(&["audit", "witness"]).ok().contains("too many members to list"));
    east.cli(&["approve", "witness"]).ok();
    wait_until_current(&witness, &east);

    assert_waits(stolen, &backup.replace(&site, east, &[]), &witness);
}
