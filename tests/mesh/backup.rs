//! Losing a controller, and getting it back.

use std::fs;

use crate::{
    common::{Federation, Site, until},
    recovery::{
        agent, brisk_site, enrolled, linked,
        program::{accepts, issuer, leaf, wait_for_news, wait_until_accepted, wait_until_refused},
        safe::Backup,
        wait_until_current,
    },
};

#[test]
fn a_restored_region_keeps_later_members_and_later_revocations() {
    let site = brisk_site("regional-ca");
    let mesh = Federation::start(&site);
    let limited = mesh.east.cli(&["token", "create"]).ok();
    let stolen = enrolled(agent(&site, &mesh.east, "stolen"));
    let backup = Backup::of(&site, &mesh.east);
    let later = enrolled(agent(&site, &mesh.east, "later"));
    mesh.east.cli(&["revoke", "stolen"]).ok();
    wait_until_refused(&mesh.bob, &leaf(&stolen));

    let east = backup.replace(&site, mesh.east, &[]);
    east.wait_for_member("stolen", "revoked");
    east.wait_for_member("alice", "online");
    stolen.join().fails(4, &["revoked"]);
    later.join().ok();
    agent(&site, &east, "web2").with_secret("agent", &limited).join().fails(4, &[]);
    wait_for_news(&mesh.bob, &east);
    assert!(accepts(&mesh.bob, &leaf(&later)) && !accepts(&mesh.bob, &leaf(&stolen)));

    east.cli(&["revoke", "later"]).ok();
    wait_until_refused(&mesh.bob, &leaf(&later));
    wait_until_accepted(&mesh.bob, &mesh.alice);
}

#[test]
fn a_restored_global_gets_back_the_regions_that_joined_later() {
    let site = brisk_site("regional-ca");
    let hq = site.global("hq");
    let east = site.region_under(&hq, "east");
    let backup = Backup::of(&site, &hq);
    let mut west = site.region_under(&hq, "west");
    east.wait_for_regions(&["east", "hq", "west"]);
    west.stop();
    let hq = backup.replace(&site, hq, &[]);
    hq.wait_for_regions(&["east", "hq", "west"]);
    site.controller("region", "west").child_of(&hq, "region").join().fails(4, &["another owner"]);
    let _west = west.without_secrets().joined();
    hq.wait_for_member("west", "online");
}

#[test]
fn in_direct_trust_a_member_that_the_backup_lacks_returns_without_a_secret() {
    let site = brisk_site("direct");
    let east = site.region("east");
    let backup = Backup::of(&site, &east);
    let later = linked(agent(&site, &east, "later"));
    let east = backup.replace(&site, east, &[]);
    wait_until_accepted(&east, &later);
    wait_until_accepted(&later, &east);
}

#[test]
fn a_backup_from_before_a_scheduled_rollover_carries_the_region_on() {
    let site = brisk_site("regional-ca");
    let lifetimes = ["--certificate-lifetime", "5s", "--ca-lifetime", "20s"];
    let east = site.controller("region", "east").with(&lifetimes).started();
    let web1 = linked(agent(&site, &east, "web1"));
    let backup = Backup::of(&site, &east);
    until("the next CA signs", || issuer(&web1) > 0);
    // Its token is pinned to a CA that the backup never saw.
    let newcomer = agent(&site, &east, "web2");

    let east = backup.replace(&site, east, &[]);
    wait_until_current(&web1, &east);
    let newcomer = newcomer.joined();
    wait_until_accepted(&web1, &newcomer);
    wait_until_accepted(&newcomer, &web1);
}

#[test]
fn a_global_takes_back_a_region_whose_backup_is_from_before_a_hurried_rotation() {
    let site = brisk_site("regional-ca");
    let hq = site.global("hq");
    let east = site.region_under(&hq, "east");
    let (backup, leaked) = (Backup::of(&site, &east), leaf(&east));
    east.cli(&["ca", "rotate", "--now"]).ok();
    let web1 = enrolled(agent(&site, &east, "web1"));
    wait_until_accepted(&hq, &web1);
    wait_until_refused(&hq, &leaked);

    let east = backup.replace(&site, east, &[]);
    web1.join().ok();
    hq.wait_for_member("east", "online");
    wait_for_news(&hq, &east);
    assert!(accepts(&hq, &leaf(&web1)) && !accepts(&hq, &leaked));
    hq.cli(&["revoke", "web1.east"]).ok();
    wait_until_refused(&hq, &leaf(&web1));
}

#[test]
fn an_order_for_a_member_that_the_backup_lacks_holds_when_that_returns() {
    let site = brisk_site("regional-ca");
    let hq = site.global("hq");
    let mut east = site.region_under(&hq, "east");
    let backup = Backup::of(&site, &east);
    let stolen = enrolled(agent(&site, &east, "web1"));
    assert!(accepts(&hq, &leaf(&stolen)));
    east.kill();
    assert_eq!(hq.json(&["revoke", "web1.east"])["queued"], true);
    let _east = backup.replace(&site, east, &[]);
    wait_until_refused(&hq, &leaf(&stolen));
    stolen.join().fails(4, &["revoked"]);
}

#[test]
fn a_backup_is_sealed_and_overwrites_nothing_else() {
    let site = Site::new();
    let mut east = site.region("east");
    let backup = Backup::of(&site, &east);
    let mut bytes = fs::read(&backup.file).unwrap();
    assert!(
        ["PRIVATE KEY", "east"].iter().all(|word| !String::from_utf8_lossy(&bytes).contains(word))
    );
    let at = |file| Backup { file, key: backup.key.clone() };
    at(backup.key.clone()).write(&east, &[]).fails(2, &["not a backup"]);

    let fresh = site.host("fresh");
    let other_key = Backup { file: backup.file.clone(), ..Backup::new(&site) };
    other_key.restore(&fresh, &[]).fails(1, &["key is wrong"]);
    at(site.file("cut", &bytes[..bytes.len() - 1])).restore(&fresh, &[]).fails(1, &["damaged"]);
    bytes["meshjoin backup\n".len()] = 3;
    at(site.file("newer", bytes)).restore(&fresh, &[]).fails(1, &["upgrade"]);
    assert!(!fresh.state_dir.exists());

    let web1 = enrolled(agent(&site, &east, "web1"));
    backup.restore(&web1, &[]).fails(1, &["already holds a node"]);
    east.stop();
    backup.restore(&east, &[]).fails(1, &["already"]);
    east.start();
    web1.join().ok();
}
