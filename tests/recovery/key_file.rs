//! A region has one key file for its backups.

use std::fs;

use crate::recovery::{
    agent, brisk_site, enrolled, linked,
    program::{leaf, wait_until_accepted},
    safe::Backup,
    wait_until_current,
};

#[test]
fn another_key_file_is_refused_unless_the_old_one_hands_over() {
    let site = brisk_site("regional-ca");
    let mut east = site.region("east");
    let web1 = linked(agent(&site, &east, "web1"));
    let (old, new, third) = (Backup::of(&site, &east), Backup::new(&site), Backup::new(&site));
    old.write(&east, &[]).ok();
    new.write(&east, &[]).fails(1, &["another key file", "--old-key-file", "--lost-key"]);
    new.write(&east, &["--old-key-file", &third.key]).fails(1, &["not the key file"]);
    assert!(!fs::exists(&new.file).unwrap());

    // A stopped controller keeps the same rules.
    east.stop();
    new.write(&east, &[]).fails(1, &["another key file"]);
    new.write(&east, &["--old-key-file", &old.key]).ok();
    east.start();
    old.write(&east, &[]).fails(1, &["another key file"]);
    wait_until_current(&web1, &east);
    old.restore(&east, &["--check"]).fails(1, &["has been replaced"]);

    let mut east = old.replace(&site, east, &[]);
    assert_eq!(east.wait_for_problem("has been replaced")["healthy"], false);
    assert_ne!(web1.status()["state"], "joined");
    east.stop();
    new.restore(&east, &[]).ok();
    east.start();
    wait_until_current(&web1, &east);
    wait_until_accepted(&east, &web1);
}

#[test]
fn a_key_file_that_replaces_a_lost_one_shows_in_status_until_the_old_one_cancels_it() {
    const CLAIM: &str = "being replaced without the old one";
    let site = brisk_site("regional-ca");
    let east = site.region("east");
    let web1 = linked(agent(&site, &east, "web1"));
    let old = Backup::of(&site, &east);
    wait_until_current(&web1, &east);
    let new = Backup::new(&site);
    for output in
        [new.write(&east, &["--lost-key"]), new.write(&east, &[]), new.restore(&east, &["--check"])]
    {
        assert!(output.ok().contains("30 days"));
    }
    for node in [&east, &web1] {
        node.wait_for_problem(CLAIM);
    }

    let east = old.replace(&site, east, &["--stolen"]);
    wait_until_current(&web1, &east);
    for node in [&east, &web1] {
        node.wait_for("the claim is gone", |it| !it["problems"].to_string().contains(CLAIM));
    }
}

#[test]
fn a_drill_changes_nothing() {
    let site = brisk_site("regional-ca");
    let east = site.region("east");
    let web1 = enrolled(agent(&site, &east, "web1"));
    let backup = Backup::of(&site, &east);
    let seen = || {
        let status = east.status();
        let ca = status["controller"]["ca"].clone();
        (fs::read(&backup.file).unwrap(), east.cli(&["audit"]).ok(), leaf(&east), ca)
    };
    let (before, fresh) = (seen(), site.host("fresh"));
    for host in [&fresh, &east] {
        let report = backup.restore(host, &["--check", "--json"]).ok();
        let report: serde_json::Value = report.parse().unwrap();
        assert!(report["region"] == "east" && report["members"] == 1, "{report}");
    }
    let wrong = Backup { file: backup.file.clone(), ..Backup::new(&site) };
    wrong.restore(&fresh, &["--check"]).fails(1, &["key is wrong"]);
    assert!(!fresh.state_dir.exists());
    assert_eq!(seen(), before);
    web1.join().ok();
}

#[test]
fn a_join_secret_is_no_key_file_also_while_the_controller_is_stopped() {
    let site = brisk_site("regional-ca");
    let backup = Backup::new(&site);
    let secret = fs::read_to_string(&backup.key).unwrap();
    let mut east = site.controller("region", "east").with_secret("agent", &secret).started();
    backup.write(&east, &[]).fails(1, &["one of this controller's secrets"]);
    east.stop();
    backup.write(&east, &[]).fails(1, &["one of this controller's secrets"]);
}

#[test]
fn a_backup_does_not_replace_that_of_another_region() {
    let site = brisk_site("regional-ca");
    let (east, west) = (site.region("east"), site.region("west"));
    let backup = Backup::of(&site, &east);
    backup.write(&west, &[]).fails(2, &["another region"]);
    Backup { file: backup.file.clone(), ..Backup::new(&site) }
        .write(&west, &[])
        .fails(2, &["does not open"]);
    assert!(backup.restore(&east, &["--check"]).ok().contains("c1.east"));
}
