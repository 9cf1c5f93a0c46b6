//! A day's work from an operator's machine, and what happens when its links or it itself end.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use serde_json::json;

use super::{MANAGE, actors, invited, listed, managed_region, names, operator};
use crate::{
    common::{
        Host, Output, Site,
        relay::{Fate, Relay},
        until,
    },
    recovery::program::issuer,
};

#[test]
fn a_machine_is_enrolled_configured_and_revoked_from_a_laptop_on_which_no_node_runs() {
    let site = Site::new();
    let hq = site.global("hq");
    let east = managed_region(&site, &hq, "east");
    let laptop = invited(&site, &hq, "laptop", &hq, &["--operator", "admin"]);
    laptop.join().ok();

    let flags = ["--region", "east", "--approval", "--label", "site=oslo"];
    let mut web1 = invited(&site, &east, "web1", &laptop, &flags)
        .with(&["--accept-from", "laptop.hq"])
        .started();
    let id = listed(&laptop, "web1.east", |it| it["state"] == "pending")["id"].clone();
    assert_eq!(laptop.json(&["approve", "web1.east"])["id"], id);
    web1.wait_for_state("joined");
    assert_eq!(
        laptop.json(&["label", "web1.east", "role=web"])["labels"],
        json!({"role": "web", "site": "oslo"})
    );
    laptop.cli(&["service", "create", "shop", "--region", "east", "--label", "role=web"]).ok();
    until("its service", || !web1.read_cert_file("services/shop/cert.pem").is_empty());

    let _web2 =
        invited(&site, &east, "web2", &laptop, &["--region", "east", "--label", "role=web"])
            .joined();
    Output::of(
        &mut laptop.command(&["send", "--region", "east", "--label", "role=web"]),
        b"workers = 4\n",
    )
    .ok();
    let applied = site.path("shop.conf").display().to_string();
    web1.cli(&["recv", "--count", "1", "--exec", "tee", &applied]).ok();
    assert_eq!(std::fs::read_to_string(applied).unwrap(), "workers = 4\n");
    let unread = json!({"unread": [{"to": "web2.east", "count": 1, "waits_in": "east"}], "unknown": [], "inbox": 0});
    until("only web2 has not read it", || laptop.json(&["outbox"]) == unread);

    assert_eq!(laptop.json(&["revoke", "web1.east"])["id"], id);
    web1.wait_for_state("revoked");
    assert_eq!(
        names(&laptop.json(&["members", "--region", "east", "--state", "revoked"])),
        ["web1.east"]
    );
    for event in ["approved", "labelled", "revoked"] {
        assert_eq!(actors(&laptop, &["web1.east"], event), ["laptop.hq"], "{event}");
    }
    assert_eq!(actors(&hq, &[], "ordered"), ["laptop.hq"; 2]);
    assert!(laptop.cli(&["audit", "web1.east"]).ok().contains("by laptop.hq"));
    assert_eq!(
        actors(&laptop, &["--by", "laptop", "--region", "east"], "token-created"),
        ["laptop.hq"; 2]
    );
    assert_eq!(laptop.json(&["audit", "--by", "nobody"]), json!([]));
    assert_eq!(laptop.json(&["status", "--region", "east"])["name"], "c1");
    web1.stop();
}

/// Cuts the link once, at the first thing that comes back after `controller` has audited a token.
fn lose_the_answer(relay: &Relay, comes_from_server: bool, controller: &Host) -> Arc<AtomicBool> {
    let (was_cut, controller) =
        (Arc::new(AtomicBool::new(false)), controller.twin(controller.state_dir.clone()));
    let (flag, before) = (was_cut.clone(), actors(&controller, &[], "token-created").len());
    relay.set_rule(move |to_server, _| {
        let is_answer = to_server != comes_from_server
            && !flag.load(Ordering::SeqCst)
            && actors(&controller, &[], "token-created").len() > before;
        flag.fetch_or(is_answer, Ordering::SeqCst);
        if is_answer { Fate::Cut } else { Fate::Pass }
    });
    was_cut
}

#[test]
fn a_command_whose_answer_is_lost_on_either_link_takes_effect_once() {
    let site = Site::new();
    let hq = site.global("hq");
    let (near, far) = (Relay::to(&hq.address), Relay::to(&hq.address));
    let east = site
        .controller("region", "east")
        .with(&MANAGE)
        .with_secret("region", &hq.token("region"))
        .with(&["--parent", &far.address])
        .joined();
    let laptop = invited(&site, &hq, "laptop", &hq, &["--operator", "admin"])
        .without("--parent")
        .with(&["--parent", &near.address])
        .joined();
    for (count, (relay, comes_from_server)) in [(1, (&near, true)), (2, (&far, false))] {
        let was_cut = lose_the_answer(relay, comes_from_server, &east);
        let agent = invited(&site, &east, &format!("web{count}"), &laptop, &["--region", "east"]);
        assert!(was_cut.load(Ordering::SeqCst));
        assert_eq!(actors(&east, &[], "token-created").len(), count);
        agent.join().ok();
    }
}

#[test]
fn a_hurried_rotation_is_confirmed_although_it_ends_the_link_that_it_came_over() {
    let site = Site::new();
    let hq = site.global("hq");
    let (east, laptop) =
        (managed_region(&site, &hq, "east"), operator(&site, &hq, "laptop", "admin"));
    for (controller, region) in [(&east, "east"), (&hq, "hq")] {
        assert_eq!(laptop.json(&["ca", "rotate", "--now", "--region", region])["ca"], 1);
        assert_eq!(actors(controller, &[], "ca-rotated"), ["laptop.hq"]);
    }
}

#[test]
fn a_command_to_a_region_that_is_away_fails_and_a_revocation_waits() {
    let site = Site::new();
    let mut hq = site.global("hq");
    let (mut east, laptop) =
        (managed_region(&site, &hq, "east"), operator(&site, &hq, "laptop", "admin"));
    site.agent(&east, "web1").join().ok();
    listed(&hq, "web1.east", |_| true);
    east.stop();
    hq.wait_for_member("east", "offline");
    laptop.cli(&["label", "web1.east", "role=web"]).fails(1, &["east is offline"]);
    assert_eq!(laptop.json(&["outbox"])["unknown"], json!(["east"]));
    let orders = ["wbe1.east", "web1.east"].map(|it| laptop.json(&["revoke", it]));
    assert_eq!(
        orders.map(|it| json!([it["queued"], it["is_unlisted"]])),
        [json!([true, true]), json!([true, false])]
    );
    east.start();
    east.wait_for_member("web1", "revoked");
    assert_eq!(
        (actors(&east, &[], "revoked"), actors(&east, &[], "labelled")),
        (vec![json!("laptop.hq")], vec![])
    );

    hq.stop();
    laptop.wait_for_state("searching");
    laptop.cli(&["token", "create"]).fails(3, &["no link", &hq.address]);
}

#[test]
fn what_a_revoked_admin_has_made_or_seen_admits_nobody_unattended() {
    let site = Site::new();
    let hq = site.global("hq");
    let east = managed_region(&site, &hq, "east");
    let (stolen, retired) =
        (operator(&site, &hq, "stolen", "admin"), operator(&site, &hq, "retired", "admin"));
    let spare = [(&hq, "hq"), (&east, "east")].map(|(parent, region)| {
        invited(&site, parent, "spare", &stolen, &["--operator", "admin", "--region", region])
    });
    let kept = invited(&site, &east, "kept", &east, &[]);
    retired.cli(&["token", "show"]).ok();
    stolen.cli(&["token", "show", "--region", "east"]).ok();
    let waiting = invited(&site, &hq, "waiting", &stolen, &["--operator", "admin", "--approval"]);
    waiting.join_briefly().fails(6, &[]);
    hq.cli(&["forget", "retired"]).ok();
    hq.cli(&["revoke", "stolen"]).ok();
    hq.cli(&["approve", "waiting"]).fails(1, &["no member"]);
    east.wait_for_problem("the agent secret is suspended");
    for thief in spare {
        assert_ne!(thief.join_briefly().code, 0);
    }
    site.agent(&east, "web1").join_briefly().fails(6, &[]);
    kept.join().ok();
    site.agent(&hq, "web1").join().ok();
}

#[test]
fn an_admin_and_its_labels_come_back_with_a_backup_from_before_it_joined() {
    let site = Site::new();
    let mut east = site.region("east");
    let [file, key] = east.back_up();
    let laptop =
        invited(&site, &east, "laptop", &east, &["--operator", "admin", "--label", "role=ops"])
            .joined();
    east.kill();
    let restored = east.twin(site.path("restored"));
    restored.cli(&["restore", &file, "--key-file", &key]).ok();
    let restored = restored.started();
    restored.wait_for_member("laptop", "online");
    laptop.wait_for_state("joined");
    assert_eq!(
        laptop.json(&["label", "laptop", "site=oslo"])["labels"],
        json!({"role": "ops", "site": "oslo"})
    );
}

#[test]
fn a_token_replaces_the_holder_of_a_name_once_it_is_used() {
    let site = Site::new();
    let east = site.region("east");
    let old = site.agent(&east, "web1").joined();
    let replace = ["--name", "web1", "--replace"];
    east.cli(&[&["token", "create", "--approval"], &replace[..]].concat())
        .fails(1, &["--approval"]);
    east.cli(&["token", "create", "--name", "c1", "--replace"]).fails(1, &["only an agent"]);
    invited(&site, &east, "web1", &east, &["--name", "web1"]).join().fails(4, &["taken"]);
    let new = invited(&site, &east, "web1", &east, &replace);
    assert_eq!(east.members()["web1"], "online");
    let new = new.joined();
    old.wait_for_state("revoked");
    assert_eq!(east.json(&["members"])[0]["id"], new.status()["id"]);
    assert_eq!(crate::common::serials(&east.read_cert_file("crl.pem")).len(), 1);
    site.agent(&east, "web2").join().ok();
}

#[test]
fn commands_at_once_take_turns_where_no_node_runs_and_notices_can_be_read_there() {
    let site = Site::new();
    let hq = site.global("hq");
    let _east = site.region_under(&hq, "east");
    let laptop = invited(&site, &hq, "laptop", &hq, &["--operator", "admin"]);
    laptop.join().ok();
    std::thread::scope(|scope| {
        (0..6).for_each(|_| drop(scope.spawn(|| laptop.cli(&["token", "create"]).ok())))
    });
    assert_eq!(actors(&hq, &["--by", "laptop"], "token-created").len(), 6);
    laptop.cli(&["send", "nobody.east", "hello"]).ok();
    until("the notice", || laptop.cli(&["outbox"]).ok().contains("own inbox has 1"));
    assert!(laptop.cli(&["recv", "--count", "1"]).ok().contains("nobody.east is not a member"));
}

#[test]
fn a_command_where_no_node_runs_renews_a_certificate_that_is_due() {
    let site = Site::new();
    let hq = site.global("hq");
    let laptop = invited(&site, &hq, "laptop", &hq, &["--operator", "viewer"]);
    laptop.join().ok();
    hq.cli(&["ca", "rotate", "--now"]).ok();
    laptop.cli(&["token", "list"]).ok();
    assert_eq!(issuer(&laptop), 1);
}
