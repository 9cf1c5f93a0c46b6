//! What a global knows of its regions' members.

use serde_json::json;

use super::{invited, listed, names};
use crate::{
    common::{Host, Site, eventually, until},
    http::{HTTP, Web},
};

#[test]
fn labels_versions_and_problems_reach_the_global_and_outlast_their_region() {
    let site = Site::new();
    let mut hq = site.global("hq");
    let mut east = site.region_under(&hq, "east");
    let works = site.path("works").display().to_string();
    let mut web1 = invited(&site, &east, "web1", &east, &["--label", "role=web"])
        .on_change(&["test", "-e", &works])
        .started();
    site.agent(&east, "db1").join().ok();
    site.agent(&east, "lost").join().ok();
    east.cli(&["revoke", "lost"]).ok();

    let failing = listed(&hq, "web1.east", |it| {
        it["problems"].to_string().contains("on_change (test) failed")
    });
    assert_eq!(
        (&failing["labels"], &failing["version"]),
        (&json!({"role": "web"}), &json!(env!("CARGO_PKG_VERSION")))
    );
    listed(&hq, "east.hq", |it| it["problems"].to_string().contains("secret is suspended"));
    assert_eq!(
        names(&hq.json(&["members", "--all", "--label", "role=web", "--state", "online"])),
        ["web1.east"]
    );
    assert!(hq.cli(&["members", "--all"]).ok().contains("web1.east says: on_change"));
    std::fs::write(&works, "").unwrap();
    web1.crash_and_restart();
    listed(&hq, "web1.east", |it| it["problems"] == json!([]) && it["state"] == "online");

    east.kill();
    hq.crash_and_restart();
    assert_eq!(
        names(&hq.json(&["members", "--all", "--state", "unknown"])),
        ["db1.east", "web1.east"]
    );
    assert_eq!(listed(&hq, "lost.east", |_| true)["state"], "revoked");
    let offline = hq.cli(&["members", "--all", "--label", "role=web", "--state", "offline"]);
    assert!(offline.stderr.starts_with("1 more may match, in east"), "{offline:?}");

    // What happens while the global is away reaches it too.
    hq.kill();
    east.start();
    east.cli(&["forget", "db1"]).ok();
    hq.start();
    until("the list is the region's again", || {
        names(&hq.json(&["members", "--all"])) == ["east.hq", "lost.east", "web1.east"]
    });
    hq.cli(&["revoke", "--region", "east"]).ok();
    assert_eq!(names(&hq.json(&["members", "--all"])), ["east.hq"]);
}

#[test]
fn a_global_that_has_lost_a_list_gets_it_from_a_region_where_nothing_has_changed() {
    let site = Site::new();
    let mut hq = site.global("hq");
    let east = site.region_under(&hq, "east");
    site.agent(&east, "db1").join().ok();
    listed(&hq, "db1.east", |it| it["state"] == "offline");
    hq.kill();
    let ledger = rusqlite::Connection::open(hq.state_dir.join("ledger.sqlite")).unwrap();
    ledger.execute_batch("DELETE FROM inventory; DELETE FROM inventories").unwrap();
    drop(ledger);
    hq.start();
    listed(&hq, "db1.east", |it| it["state"] == "offline");
}

fn parts(global: &Host) -> u64 {
    let metrics = Web::of(global).text("/metrics");
    metrics
        .lines()
        .find_map(|it| it.strip_prefix("meshjoin_inventory_parts_total "))
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn heartbeats_and_renewals_send_no_inventory() {
    let site = Site::with(&["--certificate-lifetime", "20s"]);
    let hq = site.controller("global", "hq").with(&HTTP).started();
    let east = site.region_under(&hq, "east");
    let web1 = site.agent(&east, "web1").with(&["--heartbeat", "1s"]).joined();
    listed(&hq, "web1.east", |it| it["state"] == "online" && it["problems"] == json!([]));
    let (before, leaf) = (parts(&hq), web1.read_cert_file("cert.pem"));
    until("a renewal", || web1.read_cert_file("cert.pem") != leaf);
    // A change that follows would come behind one for the renewal.
    east.cli(&["label", "web1", "role=web"]).ok();
    listed(&hq, "web1.east", |it| it["labels"] != json!({}));
    assert_eq!(parts(&hq), before + 1);
}

#[test]
fn a_renewal_is_audited_with_the_address_of_its_link() {
    let site = Site::with(&["--certificate-lifetime", "20s"]);
    let east = site.region("east");
    let web1 = site.agent(&east, "web1");
    web1.join().ok();
    let _web1 = web1.joined();
    let renewal = eventually("a renewal", || {
        let log = east.json(&["audit", "web1"]);
        log.as_array().unwrap().iter().find(|it| it["event"] == "renewed").cloned()
    });
    assert_eq!(renewal["address"], east.json(&["members"])[0]["address"]);
}
