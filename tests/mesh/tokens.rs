//! Limited tokens, approval and rotation.

use std::thread;

use crate::common::{
    Host, Site,
    relay::{Fate, Relay},
    until,
};

fn create(parent: &Host, flags: &[&str]) -> String {
    parent.cli(&[&["token", "create"], flags].concat()).ok()
}

fn limited(parent: &Host) -> Vec<serde_json::Value> {
    parent
        .json(&["token", "list"])
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["kind"] == "limited")
        .cloned()
        .collect()
}

#[test]
fn fifty_nodes_racing_for_three_uses_make_three_members() {
    let site = Site::new();
    let mut east = site.region("east");
    let token = create(&east, &["--uses", "3"]);
    let hosts: Vec<_> = (0..50)
        .map(|at| site.agent(&east, &format!("web{at}")).with_secret("agent", &token))
        .collect();
    let mut codes: Vec<_> = thread::scope(|scope| {
        let racers: Vec<_> = hosts.iter().map(|host| scope.spawn(|| host.join().code)).collect();
        racers.into_iter().map(|it| it.join().unwrap()).collect()
    });
    codes.sort();
    assert_eq!(codes, [&[0; 3][..], &[4; 47]].concat());
    east.crash_and_restart();
    site.agent(&east, "late").with_secret("agent", &token).join().fails(4, &["spent"]);
    assert_eq!(east.members().len(), 3);
}

#[test]
fn a_join_that_is_cut_at_any_point_spends_one_use_on_one_node() {
    for trust in ["regional-ca", "direct"] {
        let site = Site::with(&["--trust", trust]);
        let east = site.region("east");
        let relay = Relay::to(&east.address);
        for cut_at in 0..9 {
            let mut reads = 0..;
            relay.set_rule(
                move |_, _| if reads.next() == Some(cut_at) { Fate::Cut } else { Fate::Pass },
            );
            let token = create(&east, &[]);
            let first = site.agent(&east, &format!("web{cut_at}")).with_secret("agent", &token);
            first.without("--parent").with(&["--parent", &relay.address]).join().ok();
            site.agent(&east, "second").with_secret("agent", &token).join().fails(4, &["spent"]);
            assert_eq!(east.members().len(), cut_at + 1);
        }
    }
}

#[test]
fn a_token_ends_with_its_lifetime_or_its_revocation_and_its_members_stay() {
    let site = Site::new();
    let east = site.region("east");
    let (brief, standing) = (create(&east, &["--ttl", "1ms"]), east.token("agent"));
    until("it expires", || limited(&east)[0]["live"] == false);
    site.agent(&east, "web1").with_secret("agent", &brief).join().fails(4, &["expired"]);

    let token = create(&east, &["--uses", "9"]);
    let member = site.agent(&east, "web1").with_secret("agent", &token);
    member.join().ok();
    assert_eq!(limited(&east)[1]["uses_left"], 8);
    east.cli(&["token", "revoke", limited(&east)[1]["id"].as_str().unwrap()]).ok();
    assert_eq!(east.cli(&["token", "rotate"]).ok(), east.token("agent"));
    for dead in [&token, &standing] {
        site.agent(&east, "web2").with_secret("agent", dead).join().fails(4, &["no longer live"]);
    }
    member.join().ok();
    assert_eq!(east.json(&["revoke", "web1"])["secret_is_live"], false);
    site.agent(&east, "web2").join().ok();
    assert!(east.cli(&["revoke", "web2", "--keep-secret"]).ok().contains("still live"));
}

#[test]
fn a_secret_from_the_settings_is_rotated_there_and_replaces_the_stored_one() {
    let site = Site::new();
    let mut east = site.region("east");
    let (generated, preset) = (east.token("agent"), east.cli(&["secret", "new"]).ok());
    east.stop();
    let mut east = east.with_secret("agent", &preset).started();
    east.cli(&["token", "rotate"]).fails(1, &["discovery_secret_agent"]);
    east.stop();
    let east = east.without_secrets().started();
    for dead in [generated, preset] {
        site.agent(&east, "web1").with_secret("agent", &dead).join().fails(4, &[]);
    }
}

#[test]
fn a_bound_token_gives_its_name_and_no_other() {
    let site = Site::new();
    let east = site.region("east");
    let token = create(&east, &["--name", "db1"]);
    let agent = site.agent(&east, "web1").with_secret("agent", &token);
    agent.join().fails(4, &["only for the name db1"]);
    assert!(agent.without("--name").join().ok().starts_with("db1.east"));
}

#[test]
fn a_pending_node_gets_nothing_until_it_is_approved() {
    let site = Site::new();
    let mut hq = site.global("hq");
    let agent = site.agent(&hq, "web1").with_secret("agent", &create(&hq, &["--approval"]));
    let waiting = agent.join_briefly();
    waiting.fails(6, &["meshjoin approve web1", hq.json(&["members"])[0]["id"].as_str().unwrap()]);
    let region = site
        .controller("region", "east")
        .child_of(&hq, "region")
        .with_secret("region", &create(&hq, &["--approval", "--tier", "region"]));
    let (agent, region) = (agent.started(), region.started());
    let id = agent.wait_for_state("pending")["id"].clone();
    region.wait_for_state("pending");
    hq.crash_and_restart();
    assert!(
        agent.read_cert_file("cert.pem").is_empty()
            && hq.members().values().all(|it| it == "pending")
    );
    hq.wait_for_regions(&["hq"]);

    assert_eq!(hq.json(&["approve", "Web1.hq"])["id"], id);
    hq.cli(&["approve", "east"]).ok();
    agent.wait_for_regions(&["east", "hq"]);
    let events: Vec<_> = hq
        .json(&["audit", "web1"])
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["event"].clone())
        .collect();
    assert_eq!(events, ["pending", "approved"]);
}
