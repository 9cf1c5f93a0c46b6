//! A restore or a reverted snapshot takes back nothing that has happened since.

use std::time::Duration;

use meshjoin_proto::{identity::Blob, trust::Leaf};

use crate::{
    common::{Host, Site, until},
    recovery::{
        agent, brisk_site, enrolled, linked,
        program::{accepts, has_news, leaf, wait_until_accepted, wait_until_refused},
        safe::{Backup, Snapshot},
        wait_until_current,
    },
};

#[derive(Clone, Copy)]
enum Setback {
    Restore,
    Revert,
}

impl Setback {
    /// Returns what takes the controller back to this moment.
    fn mark<'a>(self, site: &'a Site, east: &mut Host) -> Box<dyn FnOnce(Host) -> Host + 'a> {
        match self {
            Self::Restore => {
                let backup = Backup::of(site, east);
                Box::new(move |east| backup.replace(site, east, &[]))
            }
            Self::Revert => {
                let snapshot = Snapshot::of(site, east);
                Box::new(|east| snapshot.revert(east))
            }
        }
    }
}

/// A region whose member `web1` is off, and about to be due for a renewal that lasts a day.
fn with_renewal_due(site: &Site) -> (Host, Host) {
    let short = ["--certificate-lifetime", "5s"];
    let mut east = site.controller("region", "east").with(&short).started();
    let web1 = enrolled(agent(site, &east, "web1"));
    east.stop();
    (east.without(short[0]).started(), web1)
}

fn renew(web1: &mut Host) -> Blob {
    web1.start();
    until("it has renewed", || {
        Leaf::read(leaf(web1)).unwrap().lifetime() > Duration::from_secs(3600)
    });
    web1.kill();
    leaf(web1)
}

fn revoke_reaches_a_leaf_that_the_ledger_lost(setback: Setback) {
    let site = brisk_site("regional-ca");
    let (mut east, mut web1) = with_renewal_due(&site);
    let mut db1 = linked(agent(&site, &east, "db1"));
    let go_back = setback.mark(&site, &mut east);
    let renewed = renew(&mut web1);
    wait_until_current(&db1, &east);
    assert!(accepts(&db1, &renewed));

    // So nobody has told the controller of its loss when it revokes.
    db1.stop();
    let east = go_back(east);
    east.cli(&["revoke", "web1"]).ok();
    db1.start();
    wait_until_current(&db1, &east);
    assert!(!accepts(&db1, &renewed) && !accepts(&east, &renewed));
    wait_until_accepted(&east, &db1);
    web1.join().fails(4, &["revoked"]);
}

#[test]
fn after_a_restore_revoke_reaches_a_member_that_had_renewed_since() {
    revoke_reaches_a_leaf_that_the_ledger_lost(Setback::Restore);
}

#[test]
fn after_a_revert_revoke_reaches_a_member_that_had_renewed_since() {
    revoke_reaches_a_leaf_that_the_ledger_lost(Setback::Revert);
}

fn a_repeated_revoke_takes_nothing_back(setback: Setback) {
    let site = brisk_site("regional-ca");
    let (mut east, mut web1) = with_renewal_due(&site);
    let mut db1 = linked(agent(&site, &east, "db1"));
    let go_back = setback.mark(&site, &mut east);
    let renewed = renew(&mut web1);
    assert!(accepts(&db1, &renewed));
    east.cli(&["revoke", "web1"]).ok();
    wait_until_refused(&db1, &renewed);

    db1.stop();
    let east = go_back(east);
    east.cli(&["revoke", "web1"]).ok();
    db1.start();
    until("it follows the controller again", || {
        let is_current = east.members()["db1"] == "online" && has_news(&db1, &east);
        assert!(!accepts(&db1, &renewed));
        is_current
    });
    assert!(!accepts(&east, &renewed));
    wait_until_accepted(&east, &db1);
}

#[test]
fn after_a_restore_a_repeated_revoke_takes_nothing_back() {
    a_repeated_revoke_takes_nothing_back(Setback::Restore);
}

#[test]
fn after_a_revert_a_repeated_revoke_takes_nothing_back() {
    a_repeated_revoke_takes_nothing_back(Setback::Revert);
}

fn a_device_that_the_ledger_lost_is_revoked_while_it_is_off(setback: Setback) {
    let site = brisk_site("regional-ca");
    let mut east = site.region("east");
    let go_back = setback.mark(&site, &mut east);
    let stolen = enrolled(agent(&site, &east, "web1"));
    let db1 = linked(agent(&site, &east, "db1"));

    let east = go_back(east);
    wait_until_current(&db1, &east);
    assert!(accepts(&db1, &leaf(&stolen)), "the loss alone costs no certificate its validity");
    assert!(east.cli(&["revoke", "web1"]).ok().contains("refused if it returns"));
    assert!(east.log().contains("a CA has left the bundles early"), "{}", east.log());
    assert!(!accepts(&east, &leaf(&stolen)));
    wait_until_refused(&db1, &leaf(&stolen));
    stolen.join().fails(4, &["revoked"]);
    wait_until_accepted(&east, &db1);
}

#[test]
fn after_a_restore_a_later_device_is_revoked_while_it_is_off() {
    a_device_that_the_ledger_lost_is_revoked_while_it_is_off(Setback::Restore);
}

#[test]
fn after_a_revert_a_later_device_is_revoked_while_it_is_off() {
    a_device_that_the_ledger_lost_is_revoked_while_it_is_off(Setback::Revert);
}

fn a_revert_keeps_later_members_their_names_and_spent_tokens(trust: &str) {
    let site = brisk_site(trust);
    let mut east = site.region("east");
    let single_use = east.cli(&["token", "create"]).ok();
    let snapshot = Snapshot::of(&site, &mut east);
    let db1 = enrolled(agent(&site, &east, "db1"));
    let web1 = linked(agent(&site, &east, "web1").with_secret("agent", &single_use));

    let east = snapshot.revert(east);
    wait_until_current(&web1, &east);
    assert!(east.cli(&["audit"]).ok().contains("stepped back"));
    agent(&site, &east, "cam1").with_secret("agent", &single_use).join().fails(4, &[]);

    // No node that is back knows that the name is taken.
    let namesake = enrolled(agent(&site, &east, "db1"));
    wait_until_accepted(&east, &namesake);
    db1.join().ok();
    wait_until_accepted(&east, &db1);
    wait_until_refused(&east, &leaf(&namesake));
    namesake.join().fails(4, &["db1"]);
}

#[test]
fn a_revert_keeps_later_members_their_names_and_spent_tokens_with_a_ca() {
    a_revert_keeps_later_members_their_names_and_spent_tokens("regional-ca");
}

#[test]
fn a_revert_keeps_later_members_their_names_and_spent_tokens_in_direct_trust() {
    a_revert_keeps_later_members_their_names_and_spent_tokens("direct");
}

#[test]
fn a_restore_revives_no_rotated_secret_and_takes_back_what_that_admitted_meanwhile() {
    let site = brisk_site("regional-ca");
    let east = site.region("east");
    let backup = Backup::of(&site, &east);
    let (early, late) = (agent(&site, &east, "early"), agent(&site, &east, "late"));
    let mut witness = linked(agent(&site, &east, "witness"));
    east.cli(&["token", "rotate"]).ok();
    wait_until_current(&witness, &east);

    witness.stop();
    let east = backup.replace(&site, east, &[]);
    let early = early.joined();
    let admitted = leaf(&early);
    assert!(accepts(&east, &admitted));
    witness.start();
    east.wait_for_member("early", "pending");
    wait_until_current(&witness, &east);
    assert!(!accepts(&witness, &admitted));
    late.join().fails(4, &[]);
    agent(&site, &east, "new").join().ok();
}

#[test]
fn a_restore_keeps_an_approval_and_a_replacement() {
    let site = brisk_site("regional-ca");
    let east = site.region("east");
    let token = east.cli(&["token", "create", "--approval"]).ok();
    let web1 = agent(&site, &east, "web1").with_secret("agent", &token).started();
    east.wait_for_member("web1", "pending");
    let former = enrolled(agent(&site, &east, "db1"));
    let backup = Backup::of(&site, &east);
    east.cli(&["approve", "web1"]).ok();
    web1.wait_for_state("joined");
    east.cli(&["forget", "db1"]).ok();
    let db1 = linked(agent(&site, &east, "db1"));

    let east = backup.replace(&site, east, &[]);
    for member in [&web1, &db1] {
        wait_until_current(member, &east);
        wait_until_accepted(&east, member);
    }
    assert!(!accepts(&web1, &leaf(&former)));
    former.join().fails(4, &["revoked"]);
}

#[test]
fn a_hurried_rotation_before_any_member_has_shown_a_revert_keeps_a_revoked_device_out() {
    let site = brisk_site("regional-ca");
    let mut east = site.region("east");
    let (mut witness, stolen) =
        (linked(agent(&site, &east, "witness")), enrolled(agent(&site, &east, "stolen")));
    let snapshot = Snapshot::of(&site, &mut east);
    east.cli(&["revoke", "stolen"]).ok();
    wait_until_current(&witness, &east);
    witness.stop();

    let east = snapshot.revert(east);
    east.cli(&["ca", "rotate", "--now"]).ok();
    witness.start();
    east.wait_for_member("stolen", "pending");
    stolen.started().wait_for_problem("waiting for approval");
    wait_until_current(&witness, &east);
}

#[test]
fn after_a_theft_a_replaced_machine_gets_its_name_once_the_former_holder_is_forgotten() {
    let site = brisk_site("regional-ca");
    let east = site.region("east");
    let witness = linked(agent(&site, &east, "witness"));
    let former = enrolled(agent(&site, &east, "web1"));
    let backup = Backup::of(&site, &east);
    east.cli(&["forget", "web1"]).ok();
    let new = enrolled(former.twin(site.path("new")).child_of(&east, "agent"));
    wait_until_current(&witness, &east);

    let east = backup.replace(&site, east, &["--stolen"]);
    east.wait_for_member("web1", "pending");
    let new = new.started();
    new.wait_for_problem("web1 is taken");
    east.cli(&["forget", "web1"]).ok();
    new.wait_for_problem("waiting for approval");
    east.cli(&["approve", "web1"]).ok();
    wait_until_accepted(&east, &new);
}
