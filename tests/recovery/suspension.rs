//! `revoke` means stolen, so the secret on the device admits nobody unattended.

use crate::{
    common::Host,
    recovery::{agent, brisk_site},
};

/// Wipes the device, and has it come back under another name with the secret that it had.
fn wiped(device: Host, name: &str) -> Host {
    device.cli(&["reset", "--yes"]).ok();
    device.without("--name").with(&["--name", name])
}

#[test]
fn a_revoked_device_that_is_wiped_waits_for_approval_until_the_secret_is_rotated() {
    let site = brisk_site("regional-ca");
    let mut east = site.region("east");
    let device = agent(&site, &east, "web1");
    device.join().ok();
    east.cli(&["forget", "web1"]).ok();
    let device = wiped(device, "web2");
    device.join().ok();
    let kept = east.json(&["revoke", "web2", "--keep-secret"]);
    assert!(kept["secret_is_live"] == true && kept["secret_is_suspended"] == false, "{kept}");
    let device = wiped(device, "web3");
    device.join().ok();

    assert!(east.cli(&["revoke", "web3"]).ok().contains("is suspended"));
    east.crash_and_restart();
    east.wait_for_problem("agent secret is suspended");
    let device = wiped(device, "web4").started();
    device.wait_for_state("pending");
    assert_eq!(device.read_cert_file("cert.pem"), "");
    east.cli(&["approve", "web4"]).ok();
    device.wait_for_state("joined");

    east.cli(&["token", "rotate"]).ok();
    agent(&site, &east, "web5").join().ok();
    assert!(!east.status()["problems"].to_string().contains("suspended"));
}

#[test]
fn a_queued_order_says_that_the_secret_is_still_live_and_suspends_it_on_arrival() {
    let site = brisk_site("regional-ca");
    let hq = site.global("hq");
    let mut east = site.region_under(&hq, "east");
    let device = agent(&site, &east, "web1");
    device.join().ok();
    east.stop();
    hq.wait_for_member("east", "offline");
    let order = hq.json(&["revoke", "web1.east"]);
    let said = ["queued", "secret_is_live", "secret_is_suspended"].map(|it| order[it].as_bool());
    assert_eq!(said, [true, true, false].map(Some));

    east.start();
    east.wait_for_member("web1", "revoked");
    wiped(device, "web2").started().wait_for_state("pending");
}
