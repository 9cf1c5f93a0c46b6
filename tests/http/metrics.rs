use std::{collections::BTreeMap, process::Command};

use crate::{
    common::{Host, Output, Site, eventually},
    http::{
        client::Web,
        mesh::{HTTP, add_crowd},
    },
};

const ALERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/alerts.yml");
const ALERT_CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/http/alert-cases.yml");

/// Values by series, without the prefix.
type Scrape = BTreeMap<String, f64>;

fn scrape(host: &Host) -> Scrape {
    let text = Web::of(host).text("/metrics");
    let samples = text.lines().filter_map(|it| it.strip_prefix("meshjoin_")?.rsplit_once(' '));
    samples.map(|(series, value)| (series.into(), value.parse().unwrap())).collect()
}

#[track_caller]
fn wait_for(host: &Host, series: &str, holds: impl Fn(f64) -> bool) -> Scrape {
    eventually(series, || Some(scrape(host)).filter(|it| it.get(series).is_some_and(|v| holds(*v))))
}

/// A global, and a region under it with an agent: between them they have every metric.
fn linked(site: &Site) -> [Host; 3] {
    let hq = site.global("hq");
    let east = site.region_under(&hq, "east");
    let agent = site.agent(&east, "web1").with(&HTTP).with(&["--heartbeat", "1s"]).joined();
    wait_for(&east, "member_latency_max_seconds", |it| it > 0.0);
    wait_for(&agent, "parent_latency_seconds", |it| it > 0.0);
    [agent, east, hq]
}

#[test]
fn the_metrics_follow_joins_refusals_mail_and_members() {
    let site = Site::with(&HTTP);
    let [mut agent, east, hq] = linked(&site);
    let first = scrape(&east);
    for (series, value) in [
        ("healthy", 1.0),
        (r#"state{state="joined"}"#, 1.0),
        (r#"state{state="searching"}"#, 0.0),
        ("joins_total", 1.0),
        (r#"refusals_total{reason="wrong_secret"}"#, 0.0),
        (r#"members{tier="agent",state="online"}"#, 1.0),
        (r#"members{tier="agent",state="pending"}"#, 0.0),
        (r#"source_candidates{source="static"}"#, 1.0),
        (r#"source_health{source="static",health="ok"}"#, 1.0),
        ("certificate_lifetime_seconds", 86_400.0),
        ("stored_bytes", 0.0),
    ] {
        assert_eq!(first.get(series), Some(&value), "{series} in {first:#?}");
    }
    for kind in ["certificate", "ca"] {
        let [left, whole] = ["expiry", "lifetime"].map(|it| first[&format!("{kind}_{it}_seconds")]);
        assert!(whole / 2.0 < left && left <= whole, "{kind}: {left} of {whole}");
    }
    assert_eq!(scrape(&hq)[r#"members{tier="region",state="online"}"#], 1.0);
    assert!(!scrape(&agent).contains_key("joins_total"));

    site.agent(&east, "web1").join().fails(4, &["taken"]);
    wait_for(&east, r#"refusals_total{reason="name_taken"}"#, |it| it >= 1.0);
    agent.cli(&["send", "web1", "hello"]).ok();
    wait_for(&east, "stored_bytes", |it| it >= 5.0);
    agent.stop();
    let last = wait_for(&east, r#"members{tier="agent",state="offline"}"#, |it| it == 1.0);
    assert!(!last.contains_key("member_latency_max_seconds"));
}

#[test]
fn ten_thousand_members_add_no_series() {
    let site = Site::with(&HTTP);
    let mut east = site.region("east");
    let before = wait_for(&east, "certificate_expiry_seconds", |it| it > 0.0);
    add_crowd(&mut east);
    wait_for(&east, "certificate_expiry_seconds", |it| it > 0.0);
    let after = wait_for(&east, r#"members{tier="agent",state="offline"}"#, |it| it == 9990.0);
    assert!(before.keys().eq(after.keys()), "{before:#?} {after:#?}");
}

#[test]
fn a_globals_metrics_count_what_is_wrong_in_its_regions() {
    let site = Site::with(&["--http", "0", "--certificate-lifetime", "20s"]);
    let hq = site.global("hq");
    let mut east = site.region_under(&hq, "east");
    let _failing = site.agent(&east, "web1").on_change(&["false"]).started();
    site.agent(&east, "away").join().ok();
    let _waiting = site
        .agent(&east, "new")
        .with_secret("agent", &east.cli(&["token", "create", "--approval"]).ok())
        .started();
    for series in [
        "hooks_failing",
        "agents_online",
        "agents_offline",
        "approvals_waiting",
        "certificates_expiring",
    ] {
        wait_for(&hq, &format!("fleet_{series}"), |it| it == 1.0);
    }
    east.kill();
    let last = wait_for(&hq, "fleet_regions_silent", |it| it == 1.0);
    assert_eq!((last["fleet_agents_unknown"], last["fleet_hooks_failing"]), (3.0, 0.0));
}

#[test]
fn the_alerts_and_the_docs_name_the_metrics_that_exist() {
    let site = Site::with(&HTTP);
    let served: Vec<_> = linked(&site).iter().flat_map(|it| scrape(it).into_keys()).collect();
    let served: Vec<_> = served.iter().map(|it| it.split('{').next().unwrap()).collect();
    let alerts = std::fs::read_to_string(ALERTS).unwrap();
    let words = alerts.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let used: Vec<_> = words.filter_map(|it| it.strip_prefix("meshjoin_")).collect();
    assert!(!used.is_empty());
    for name in used {
        assert!(served.contains(&name), "the alerts use {name}");
    }
    let docs = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/monitoring.md");
    let docs = std::fs::read_to_string(docs).unwrap();
    for name in served {
        assert!(docs.contains(&format!("`meshjoin_{name}`")), "the docs lack {name}");
    }
}

fn promtool(arguments: &[&str], input: &str) {
    Output::of(Command::new("promtool").args(arguments), input.as_bytes()).ok();
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_of_every_role() {
    let site = Site::with(&HTTP);
    for host in &linked(&site) {
        promtool(&["check", "metrics"], &Web::of(host).text("/metrics"));
    }
}

#[test]
#[ignore = "needs promtool"]
fn the_alerts_fire_when_they_should() {
    promtool(&["check", "rules", ALERTS], "");
    promtool(&["test", "rules", ALERT_CASES], "");
}
