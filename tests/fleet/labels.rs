//! Labels, and the services that go by them.

use serde_json::json;

use super::{invited, names};
use crate::common::{Host, Site, serials, until};

fn holds(agent: &Host) -> bool {
    !agent.read_cert_file("services/db/cert.pem").is_empty()
}

#[test]
fn a_service_follows_its_labels_as_members_get_and_lose_them() {
    let site = Site::new();
    let east = site.region("east");
    let (named, labelled) =
        (site.agent(&east, "named").joined(), site.agent(&east, "labelled").joined());
    east.cli(&[
        "service",
        "create",
        "db",
        "--on",
        "named",
        "--label",
        "role=db",
        "--label",
        "site=oslo",
    ])
    .ok();
    let on = || east.json(&["service", "list"])[0]["on"].clone();
    east.cli(&["label", "labelled", "role=db"]).ok();
    assert_eq!(on(), json!(["named"]));
    east.cli(&["label", "labelled", "site=oslo"]).ok();
    east.cli(&["label", "named", "role=db", "site=oslo"]).ok();
    let flags = ["--label", "role=db,site=oslo"];
    let joiner = invited(&site, &east, "joiner", &east, &flags).joined();
    let waiting =
        invited(&site, &east, "waiting", &east, &[&flags[..], &["--approval"]].concat()).started();
    east.wait_for_member("waiting", "pending");
    assert_eq!(on(), json!(["named", "labelled", "joiner"]));
    east.cli(&["approve", "waiting"]).ok();
    until("all hold it", || [&named, &labelled, &joiner, &waiting].into_iter().all(holds));

    east.cli(&["service", "update", "db", "--remove", "labelled"])
        .fails(1, &["because of its labels"]);
    for name in ["named", "labelled"] {
        east.cli(&["label", name, "role-"]).ok();
    }
    assert_eq!(on(), json!(["named", "joiner", "waiting"]));
    assert!(!serials(&east.read_cert_file("crl.pem")).is_empty());
    until("it is gone", || !holds(&labelled));
    east.cli(&["service", "update", "db", "--clear", "label"]).ok();
    assert_eq!(on(), json!(["named"]));
    assert_eq!(
        names(&east.json(&["members", "--label", "role=db"])),
        ["joiner.east", "waiting.east"]
    );
}

#[test]
fn a_label_that_is_malformed_or_empty_changes_and_selects_nothing() {
    let site = Site::new();
    let east = site.region("east");
    site.agent(&east, "web1").join().ok();
    east.cli(&["label", "web1", "role=web", "site"]).fails(2, &["KEY=VALUE"]);
    east.cli(&["label", "web2", "role=web"]).fails(1, &["no member is called web2"]);
    east.cli(&["label", "web1.east", "role=web", "--region", "west"])
        .fails(2, &["both west and east"]);
    let many: Vec<_> = (0..100).map(|it| format!("key{it}=value")).collect();
    east.cli(
        &["label", "web1"].into_iter().chain(many.iter().map(String::as_str)).collect::<Vec<_>>(),
    )
    .fails(1, &["640 bytes"]);
    east.cli(&["send", "--label", "", "hello"]).fails(2, &["empty"]);
    east.cli(&["send", "--label", "role=web", "hello"]).fails(1, &["no agent with role=web"]);
    east.cli(&["members", "--label", "a=1", "--label", "a=2"]).fails(2, &["two values"]);
    assert_eq!(
        (&east.json(&["members"])[0]["labels"], &east.json(&["outbox"])["unread"]),
        (&json!({}), &json!([]))
    );
}

#[test]
fn the_longest_labels_and_accept_from_still_fit_a_return_in_direct_trust() {
    let (site, long) = (Site::with(&["--trust", "direct"]), "a".repeat(60));
    let east = site.region(&long);
    let labels: Vec<_> = (0..5).map(|it| format!("{long}{it}aa={long}aaa")).collect();
    let senders: Vec<_> = (0..8).map(|it| format!("{long}{it}aa.{long}aaa")).collect();
    let agent = invited(&site, &east, &long, &east, &["--label", &labels.join(",")])
        .with(&["--accept-from", &senders.join(",")]);
    agent.join().ok();
    agent.join().ok();
    agent.with(&["--accept-from", "one-more"]).join().fails(2, &["1,024 bytes"]);
}

#[test]
fn a_member_whose_name_had_lapsed_gets_the_services_of_its_labels_when_it_returns() {
    let site = Site::with(&["--forget-after", "1s"]);
    let east = site.region("east");
    let away = invited(&site, &east, "away", &east, &["--label", "role=db"]);
    away.join().ok();
    until("its name lapses", || east.members().is_empty());
    east.cli(&["service", "create", "db", "--label", "role=db"]).ok();
    let back = away.joined();
    until("it holds it", || holds(&back));
}
