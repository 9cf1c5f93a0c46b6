//! Losing a controller, and getting it back.

use std::fs;

use crate::common::{Federation, Host, Site, until};

fn back_up(site: &Site, host: &Host) -> [String; 2] {
    let files = [
        site.path("backup").display().to_string(),
        site.file("key", host.cli(&["secret", "new"]).ok()),
    ];
    host.cli(&["backup", &files[0], "--key-file", &files[1]]).ok();
    files
}

/// Kills the controller, and restores it on a new machine at the same address.
fn replace(site: &Site, mut lost: Host, [backup, key]: &[String; 2]) -> Host {
    lost.kill();
    let new = lost.twin(site.path("restored"));
    new.cli(&["restore", backup, "--key-file", key]).ok();
    new.started()
}

#[test]
fn a_restored_region_keeps_later_members_and_later_revocations() {
    let site = Site::new();
    let mesh = Federation::start(&site);
    let limited = mesh.east.cli(&["token", "create"]).ok();
    let stolen = site.agent(&mesh.east, "stolen");
    stolen.join().ok();
    let files = back_up(&site, &mesh.east);
    let later = site.agent(&mesh.east, "later");
    later.join().ok();
    mesh.east.cli(&["revoke", "stolen"]).ok();
    until("the revocation has spread", || {
        mesh.bob.certificates("crl.pem").contains(&mesh.east.certificates("crl.pem")[0])
    });

    let east = replace(&site, mesh.east, &files);
    east.wait_for_member("stolen", "revoked");
    east.wait_for_member("alice", "online");
    stolen.join().fails(4, &["revoked"]);
    later.without_secrets().join().ok();
    site.agent(&east, "web2").with_secret("agent", &limited).join().fails(4, &[]);

    // Its next statement is above the lost ones, so everyone takes it.
    east.cli(&["revoke", "later"]).ok();
    until("the new CRL has spread", || {
        mesh.bob.certificates("crl.pem").contains(&east.certificates("crl.pem")[0])
    });
}

#[test]
fn a_restored_global_gets_back_the_regions_that_joined_later() {
    let site = Site::new();
    let hq = site.global("hq");
    let east = site.region_under(&hq, "east");
    let files = back_up(&site, &hq);
    let mut west = site.region_under(&hq, "west");
    east.wait_for_regions(&["east", "hq", "west"]);
    west.stop();
    let hq = replace(&site, hq, &files);
    hq.wait_for_regions(&["east", "hq", "west"]);
    site.controller("region", "west").child_of(&hq, "region").join().fails(4, &["another owner"]);
    let _west = west.without_secrets().joined();
    hq.wait_for_member("west", "online");
}

#[test]
fn in_direct_trust_a_member_that_the_backup_lacks_joins_again_with_its_secret() {
    let site = Site::with(&["--trust", "direct"]);
    let east = site.region("east");
    let files = back_up(&site, &east);
    let later = site.agent(&east, "later").joined();
    let east = replace(&site, east, &files);
    until("it is pinned again", || {
        east.read_cert_file("bundle.pem").contains(&later.read_cert_file("cert.pem"))
    });
}

#[test]
fn a_backup_from_before_a_rollover_is_out_of_date_and_fools_nobody() {
    let site = Site::new();
    let east = site.region("east");
    let files = back_up(&site, &east);
    east.cli(&["ca", "rotate", "--now"]).ok();
    east.wait_for_problem("out of date");
    let agent = site.agent(&east, "web1");
    agent.join().ok();
    let _east = replace(&site, east, &files);
    agent.join().fails(5, &["older"]);
}

#[test]
fn a_backup_is_sealed_and_overwrites_nothing_else() {
    let site = Site::new();
    let mut east = site.region("east");
    let [backup, key] = &back_up(&site, &east);
    let mut bytes = fs::read(backup).unwrap();
    assert!(
        ["PRIVATE KEY", "east"].iter().all(|word| !String::from_utf8_lossy(&bytes).contains(word))
    );
    east.cli(&["backup", key, "--key-file", key]).fails(2, &["not a backup"]);

    let fresh = site.host("fresh");
    let restore =
        |host: &Host, file: &str, key: &str| host.cli(&["restore", file, "--key-file", key]);
    restore(&fresh, backup, &site.file("other", east.cli(&["secret", "new"]).ok()))
        .fails(1, &["key is wrong"]);
    restore(&fresh, &site.file("cut", &bytes[..bytes.len() - 1]), key).fails(1, &["damaged"]);
    bytes["meshjoin backup\n".len()] = 2;
    restore(&fresh, &site.file("newer", bytes), key).fails(1, &["upgrade"]);
    assert!(!fresh.state_dir.exists());
    east.stop();
    restore(&east, backup, key).fails(1, &["already holds a node"]);
}
