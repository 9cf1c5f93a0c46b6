//! After `ca rotate --now` or `restore --stolen`, a copy of the controller's disk is worth nothing.

use std::fs;

use crate::{
    common::{Host, Site, postgres::Cluster, until},
    recovery::{
        BRISK, agent, brisk_site, enrolled, linked,
        program::{accepts, leaf, wait_for_news, wait_until_accepted, wait_until_refused},
        safe::{Backup, Snapshot},
        wait_until_current,
    },
};

fn a_copied_disk_is_worth_nothing(trust: &str) {
    let site = brisk_site(trust);
    let mut hq = site.global("hq");
    let mut east = site.region_under(&hq, "east");
    let (web1, away) = (linked(agent(&site, &east, "web1")), enrolled(agent(&site, &east, "away")));
    let limited = east.cli(&["token", "create"]).ok();
    let copy = Snapshot::of(&site, &mut east).beside(&east);
    let (outsider, insider) = (agent(&site, &east, "outsider"), agent(&site, &east, "insider"));
    wait_until_current(&web1, &east);
    assert!(accepts(&web1, &leaf(&copy)));

    east.cli(&["ca", "rotate", "--now"]).ok();
    for verifier in [&east, &web1, &hq] {
        wait_until_refused(verifier, &leaf(&copy));
        wait_until_accepted(verifier, &east);
    }
    until("the global knows the new controller key", || {
        let id = east.key().id();
        id != copy.key().id() && hq.json(&["members"])[0]["id"] == id.to_string()
    });
    assert_ne!(east.leaf_key().id(), copy.leaf_key().id());
    outsider.join().fails(4, &[]);
    agent(&site, &east, "web2").with_secret("agent", &limited).join().fails(4, &[]);
    agent(&site, &east, "web2").join().ok();
    away.join().ok();
    wait_until_accepted(&east, &away);
    hq.wait_for_problem("region secret is suspended");

    // The copy enrols a node of its own, where nobody can tell it that it is out of date.
    let apart = format!("{}:32005", site.new_ip());
    let mut copy = copy.without("--listen").with(&["--listen", &apart]);
    east.kill();
    hq.stop();
    copy.start();
    let insider = enrolled(insider.without("--parent").with(&["--parent", &apart]));
    assert!(accepts(&copy, &leaf(&insider)));
    copy.stop();

    // Then it takes the controller's place.
    hq.start();
    let mut copy = copy.without("--listen").with(&["--listen", &east.address]).started();
    copy.wait_for_problem("meshjoin restore");
    assert_eq!(hq.members()["east"], "offline");
    assert_ne!(web1.status()["state"], "joined");
    for verifier in [&web1, &hq] {
        assert!(!accepts(verifier, &leaf(&insider)) && !accepts(verifier, &leaf(&copy)));
    }

    copy.kill();
    east.start();
    wait_until_current(&web1, &east);
    hq.wait_for_member("east", "online");
    insider.without("--parent").with(&["--parent", &east.address]).join().fails(4, &[]);
}

#[test]
fn after_a_hurried_rotation_a_copied_disk_is_worth_nothing() {
    a_copied_disk_is_worth_nothing("regional-ca");
}

#[test]
fn after_a_hurried_rotation_a_copied_disk_is_worth_nothing_in_direct_trust() {
    a_copied_disk_is_worth_nothing("direct");
}

#[test]
fn after_a_theft_the_audit_log_tells_a_revoked_device_from_one_that_the_backup_only_lacks() {
    let site = brisk_site("regional-ca");
    let east = site.region("east");
    let mut witness = linked(agent(&site, &east, "witness"));
    let backup = Backup::of(&site, &east);
    let [honest, early, late] =
        ["honest", "early", "late"].map(|it| enrolled(agent(&site, &east, it)));
    let id = early.status()["id"].clone();
    assert_eq!(east.json(&["revoke", id.as_str().unwrap()])["name"], "early.east");
    east.cli(&["revoke", "late"]).ok();
    wait_until_refused(&witness, &leaf(&late));
    witness.stop();

    let east = backup.replace(&site, east, &["--stolen"]);
    let _early = early.started();
    east.wait_for_member("early", "pending");
    witness.start();
    east.wait_for_member("witness", "online");
    let _others = [honest.started(), late.started()];
    for (name, is_revoked) in [("honest", false), ("early", true), ("late", true)] {
        east.wait_for_member(name, "pending");
        let log = east.cli(&["audit", name]).ok();
        assert_eq!(log.contains("revoked"), is_revoked, "{log}");
    }
}

#[test]
fn a_hurried_rotation_suspends_a_secret_that_comes_from_the_settings() {
    let site = brisk_site("regional-ca");
    let secret = meshjoin::Secret::generate().expose_token();
    let east = site.controller("region", "east").with_secret("agent", &secret).started();
    assert!(east.cli(&["ca", "rotate", "--now"]).ok().contains("suspended until you change it"));
    let _web1 = agent(&site, &east, "web1").with_secret("agent", &secret).started();
    east.wait_for_member("web1", "pending");
    east.wait_for_problem("1 waiting for approval");
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn on_postgresql_a_hurried_rotation_takes_a_new_ledger_key() {
    let site = Site::with(&BRISK);
    let cluster = Cluster::start(&site);
    let replica = |name| cluster.serve(site.controller("region", "east")).with(&["--name", name]);
    let (c1, mut c2) = (replica("c1").started(), replica("c2").started());
    c2.wait_for("it runs the region", |it| it["healthy"] == true);
    let web1 = linked(agent(&site, &c2, "web1").with(&["--parent", &c1.address]));
    let keys = |hosts: [&Host; 2]| hosts.map(|it| it.key().id());
    let (old_keys, old_leaves) = (keys([&c1, &c2]), [&c1, &c2].map(leaf));
    let leaked = site.file("leaked.key", fs::read(&cluster.key_file).unwrap());

    c1.cli(&["ca", "rotate", "--now"]).fails(1, &["ledger_key_file"]);
    fs::write(&cluster.key_file, c1.token("agent")).unwrap();
    c1.cli(&["ca", "rotate", "--now"]).fails(1, &["used for nothing else"]);
    assert_eq!(c1.status()["controller"]["ca"]["number"], 0);
    fs::write(&cluster.key_file, meshjoin::Secret::generate().expose_token().as_bytes()).unwrap();
    c1.cli(&["ca", "rotate", "--now"]).ok();
    until("both replicas have new keys", || {
        keys([&c1, &c2]).iter().all(|it| !old_keys.contains(it))
    });
    old_leaves.iter().for_each(|it| wait_until_refused(&web1, it));
    wait_until_accepted(&web1, &c2);
    agent(&site, &c2, "web2").join().ok();
    let (reused, present) = (
        Backup { key: cluster.key_file.clone(), ..Backup::new(&site) },
        fs::read(&cluster.key_file).unwrap(),
    );
    reused.write(&c1, &[]).fails(1, &["one of this controller's secrets"]);
    fs::copy(&leaked, &cluster.key_file).unwrap();
    c1.cli(&["ca", "rotate", "--now"]).fails(1, &["ledger_key_file"]);
    fs::write(&cluster.key_file, present).unwrap();

    let mut thief = replica("c3").with_variable("MESHJOIN_LEDGER_KEY_FILE", &leaked);
    thief.spawn();
    assert_ne!(thief.wait_for_exit(), Some(0));
    assert!(thief.log().contains("ledger_key"), "{}", thief.log());
    c2.crash_and_restart();
    c2.wait_for("it opens the ledger again", |it| it["healthy"] == true);
    wait_for_news(&web1, &c2);
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn on_postgresql_a_restore_after_a_theft_takes_a_ledger_that_the_thief_cannot_read() {
    let site = Site::with(&BRISK);
    let cluster = Cluster::start(&site);
    let mut east = cluster.serve(site.controller("region", "east")).started();
    east.wait_for("it runs the region", |it| it["healthy"] == true);
    let web1 = linked(agent(&site, &east, "web1"));
    let (backup, stolen) = (Backup::of(&site, &east), leaf(&east));
    wait_until_current(&web1, &east);
    east.stop();
    let fresh = east.twin(site.path("fresh"));
    for host in [&east, &fresh] {
        backup.restore(host, &["--stolen"]).fails(1, &["ledger_key_file", "empty database"]);
    }

    cluster.sql("mesh", &format!("DROP SCHEMA {} CASCADE", cluster.schema()));
    backup.restore(&east, &["--stolen"]).fails(1, &["ledger_key_file"]);
    fs::write(&cluster.key_file, meshjoin::Secret::generate().expose_token().as_bytes()).unwrap();
    backup.restore(&east, &["--stolen"]).ok();
    east.start();
    east.wait_for("it runs the region again", |it| it["healthy"] == true);
    wait_until_current(&web1, &east);
    assert!(!accepts(&web1, &stolen));
    wait_until_accepted(&web1, &east);
}
