//! Group messages, `outbox` and `accept_from`, on both brokers.

use serde_json::{Value, json};

use super::{invited, listed, managed_region, operator};
use crate::common::{Host, Output, Site, on_both_brokers, serials, until};

fn next(host: &Host) -> Value {
    host.json(&["recv", "--count", "1", "--timeout", "60s"])
}

#[track_caller]
fn wait_for_outbox(host: &Host, expected: &[(&str, u64)]) {
    until(&format!("the outbox {expected:?}"), || {
        let outbox = host.json(&["outbox"]);
        let unread = outbox["unread"].as_array().unwrap().iter();
        unread
            .map(|it| (it["to"].as_str().unwrap(), it["count"].as_u64().unwrap()))
            .eq(expected.iter().copied())
    });
}

fn each_member_of_a_group_gets_one_copy(broker: &str) {
    let site = Site::with(&["--broker", broker]);
    let hq = site.global("hq");
    let (east, laptop) =
        (managed_region(&site, &hq, "east"), operator(&site, &hq, "laptop", "admin"));
    let [web1, web2] = ["web1", "web2"]
        .map(|name| invited(&site, &east, name, &east, &["--label", "role=web"]).joined());
    let db1 = site.agent(&east, "db1").joined();
    let report = laptop.json(&["send", "--region", "east", "--label", "role=web", "first"]);
    assert_eq!((report["sent"].as_array().unwrap().len(), &report["failed"]), (2, &json!([])));
    laptop.cli(&["send", "--all", "second", "--region", "east"]).ok();
    db1.cli(&["send", "web2", "another's"]).ok();
    wait_for_outbox(&laptop, &[("db1.east", 1), ("web1.east", 2), ("web2.east", 2)]);
    wait_for_outbox(&db1, &[("web2.east", 1)]);

    let first = next(&web1);
    assert_eq!(
        (&first["from"], &first["text"], &first["id"]),
        (&json!("laptop.hq"), &json!("first"), &report["sent"][0]["id"])
    );
    assert_eq!((&next(&web1)["text"], &next(&db1)["text"]), (&json!("second"), &json!("second")));
    wait_for_outbox(&laptop, &[("web2.east", 2)]);
    drop(web2);
}

fn a_group_send_names_each_member_that_it_could_not_store_for(broker: &str) {
    let site = Site::with(&["--broker", broker, "--storage-limit", "64KiB"]);
    let east = site.region("east");
    let _agents = ["web1", "web2", "web3"].map(|name| site.agent(&east, name).joined());
    let send = || Output::of(&mut east.command(&["send", "--all", "--json"]), &[b'a'; 40_000]);
    let full = (0..20).map(|_| send()).find(|it| it.code != 0).expect("no limit is reached");
    full.fails(1, &["web3.east: the storage limit is reached"]);
    let report: Value = serde_json::from_str(&full.stdout).unwrap();
    assert_eq!(
        report["sent"].as_array().unwrap().len() + report["failed"].as_array().unwrap().len(),
        3
    );
}

fn only_listed_senders_reach_an_inbox_and_others_get_a_notice(broker: &str) {
    let site = Site::with(&["--broker", broker]);
    let hq = site.controller("global", "hq").with(&["--accept-from", "ops.east"]).started();
    let (east, west) = (site.region_under(&hq, "east"), site.region_under(&hq, "west"));
    let ops = invited(&site, &east, "ops", &east, &["--label", "role=ops"]).joined();
    let foreign = invited(&site, &west, "ops", &west, &["--label", "role=ops"]).joined();
    let (mut web1, other) =
        (site.agent(&east, "web1").joined(), site.agent(&east, "other").joined());
    for agent in [&ops, &foreign] {
        agent.wait_for_regions(&["east", "hq", "west"]);
    }
    let assert_notice =
        |host: &Host| assert!(next(host)["text"].as_str().unwrap().contains("accept_from"));

    other.cli(&["send", "web1", "from before the setting"]).ok();
    web1.stop();
    let web1 = web1.with(&["--accept-from", "role=ops,*.hq"]).joined();
    for (host, to) in [(&other, "web1"), (&foreign, "web1.east"), (&foreign, "c1.hq")] {
        host.cli(&["send", to, "unwanted"]).ok();
        assert_notice(host);
    }
    for (host, to, reader) in
        [(&ops, "web1", &web1), (&hq, "web1.east", &web1), (&ops, "c1.hq", &hq)]
    {
        host.cli(&["send", to, "wanted"]).ok();
        assert_eq!(next(reader)["text"], "wanted");
    }
    assert_notice(&other);
}

fn what_a_stolen_operator_has_left_is_not_delivered(broker: &str) {
    let site = Site::with(&["--broker", broker]);
    let hq = site.global("hq");
    let east = site.region_under(&hq, "east");
    let (laptop, retired) =
        (operator(&site, &hq, "laptop", "admin"), operator(&site, &hq, "retired", "admin"));
    let [web1, web2] = ["web1", "web2"].map(|name| site.agent(&east, name).joined());
    for (from, to, text) in [
        (&laptop, "web1.east", "stolen"),
        (&laptop, "web2.east", "stolen"),
        (&retired, "web1.east", "honest"),
    ] {
        from.cli(&["send", to, text]).ok();
        until("it is in east", || {
            from.json(&["outbox"])["unread"]
                .as_array()
                .unwrap()
                .iter()
                .all(|it| it["waits_in"] == "east")
        });
    }
    let revoked = || serials(&east.read_cert_file("crl.pem")).len();
    hq.cli(&["forget", "retired"]).ok();
    hq.cli(&["revoke", "laptop"]).ok();
    until("east has heard", || revoked() == 2);
    assert_eq!(next(&web1)["text"], "honest");

    let successor = invited(
        &site,
        &hq,
        "laptop",
        &hq,
        &["--operator", "admin", "--name", "laptop", "--replace"],
    )
    .joined();
    hq.cli(&[
        "forget",
        operator(&site, &hq, "marker", "viewer").status()["name"].as_str().unwrap(),
    ])
    .ok();
    until("east has heard of the successor", || revoked() == 3);
    successor.cli(&["send", "web2.east", "new"]).ok();
    assert_eq!(next(&web2)["text"], "new");
}

#[test]
fn a_push_to_all_regions_names_whoever_it_does_not_reach_and_a_stuck_handler_shows() {
    let site = Site::new();
    let hq = site.global("hq");
    let (east, _west) = (managed_region(&site, &hq, "east"), site.region_under(&hq, "west"));
    let (web1, _web2) = (
        site.agent(&east, "web1").joined(),
        site.agent(&east, "web2").with(&["--accept-from", "c1"]).joined(),
    );
    hq.cli(&["send", "--all", "hello"]).fails(1, &["hq has no agent", "--all-regions"]);
    hq.cli(&["send", "--all", "--all-regions"]).fails(2, &["standard input is empty"]);
    let push = hq.cli(&["send", "--all", "--all-regions", "hello"]);
    push.fails(1, &["all of west", "global_may", "web2.east: the recipient's accept_from"]);
    assert!(push.stdout.starts_with("Stored 5 bytes for 1 of 2: web1.east\n"), "{push:?}");

    assert_eq!(web1.cli(&["recv", "--exec", "false"]).code, 1);
    listed(&hq, "web1.east", |it| {
        it["problems"].to_string().contains("stuck at a message from c1.hq")
    });
    web1.cli(&["recv", "--count", "1", "--exec", "true"]).ok();
    listed(&hq, "web1.east", |it| it["problems"] == json!([]));
}

on_both_brokers!(crate::fleet::groups: what_a_stolen_operator_has_left_is_not_delivered, each_member_of_a_group_gets_one_copy, a_group_send_names_each_member_that_it_could_not_store_for, only_listed_senders_reach_an_inbox_and_others_get_a_notice);
