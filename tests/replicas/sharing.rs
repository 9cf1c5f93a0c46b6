//! Any replica does everything, and races have one winner.

use std::thread;

use meshjoin_proto::trust::Leaf;

use crate::{
    common::{Host, Site, postgres::Cluster, until},
    replicas::{STAY, replica, replicas, tethered, wait_for_replicas},
};

fn next_line(host: &Host) -> String {
    host.cli(&["recv", "--count", "1", "--timeout", "60s"]).ok()
}

fn race(hosts: &[Host]) -> usize {
    thread::scope(|scope| {
        let racers: Vec<_> = hosts.iter().map(|host| scope.spawn(|| host.join().code)).collect();
        racers
            .into_iter()
            .map(|it| it.join().unwrap())
            .inspect(|code| assert!([0, 4].contains(code)))
            .filter(|code| *code == 0)
            .count()
    })
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn the_first_ca_a_token_use_and_a_name_each_have_one_winner() {
    let site = Site::new();
    let cluster = Cluster::start(&site);
    let east: [_; 3] = replicas(&site, &cluster, "region", "east");
    assert!(east.iter().all(|it| it.token("agent") == east[0].token("agent")
        && it.certificates("bundle.pem").len() == 1));
    let token = east[0].cli(&["token", "create"]).ok();
    let for_a_use: Vec<_> = (0..12)
        .map(|at| site.agent(&east[at % 3], &format!("web{at}")).with_secret("agent", &token))
        .collect();
    let for_a_name: Vec<_> = (0..12).map(|at| site.agent(&east[at % 3], "db1")).collect();
    assert_eq!([race(&for_a_use), race(&for_a_name), east[2].members().len()], [1, 1, 2]);
    site.agent(&east[0], "c3").join().fails(4, &["reserved"]);

    let [west] = replicas(&site, &cluster, "region", "west");
    assert!(west.members().is_empty() && west.token("agent") != east[0].token("agent"));
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn messages_revocations_and_rollovers_reach_members_of_other_replicas() {
    let site = Site::with(&STAY);
    let cluster = Cluster::start(&site);
    let [c1, c2] = replicas(&site, &cluster, "region", "east");
    let (alice, bob) = (tethered(&site, &c1, "alice"), tethered(&site, &c2, "bob"));
    c1.wait_for_member("bob", "online");
    alice.cli(&["send", "bob", "across"]).ok();
    alice.cli(&["send", "c2", "to a replica"]).ok();
    assert_eq!(
        [next_line(&bob), next_line(&c2)],
        ["alice.east: across", "alice.east: to a replica"]
    );
    c1.cli(&["ca", "rotate"]).ok();
    until("the other replica's member has the new CA", || {
        bob.certificates("bundle.pem").len() == 2
    });

    // With nobody listening, every notification is lost.
    cluster.sql("postgres", "ALTER USER mesh CONNECTION LIMIT 0");
    assert_eq!(cluster.sql("mesh", "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'"), "2");
    thread::scope(|scope| {
        let reader = scope.spawn(|| next_line(&bob));
        c1.cli(&["send", "bob", "unannounced"]).ok();
        assert_eq!(reader.join().unwrap(), "c1.east: unannounced");
    });
    c1.cli(&["revoke", "bob"]).ok();
    assert_eq!(bob.wait_for_state("revoked")["parent"], serde_json::Value::Null);
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn each_scheduled_rollover_happens_once() {
    let site = Site::with(&["--certificate-lifetime", "5s", "--ca-lifetime", "20s"]);
    let cluster = Cluster::start(&site);
    let east: [_; 3] = replicas(&site, &cluster, "region", "east");
    for host in &east {
        host.wait_for("a rollover", |it| it["controller"]["ca"]["number"] == 1);
    }
    assert_eq!(east[1].cli(&["audit"]).ok().matches("CA 1, on schedule").count(), 1);
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn a_global_sees_replicas_as_one_region_and_may_have_replicas_itself() {
    let site = Site::with(&STAY);
    let cluster = Cluster::start(&site);
    let [g1, g2] = replicas(&site, &cluster, "global", "hq");
    let mut first =
        replica(&site, &cluster, "region", "east", "c1").child_of(&g1, "region").joined();
    // It has no secret and no address of the global.
    let second = replica(&site, &cluster, "region", "east", "c2").joined();
    let west = site.region_under(&g2, "west");
    let (alice, bob) = (tethered(&site, &second, "alice"), tethered(&site, &west, "bob"));
    for agent in [&alice, &bob] {
        agent.wait_for_regions(&["east", "hq", "west"]);
    }
    assert_eq!(g2.members().into_keys().collect::<Vec<_>>(), ["east", "west"]);
    for at in 0..20 {
        alice.cli(&["send", "bob.west", &at.to_string()]).ok();
    }
    assert!((0..20).all(|at| next_line(&bob) == format!("alice.east: {at}")));

    first.kill();
    assert_eq!(g1.json(&["members", "--region", "west"])[0]["name"], "bob");
    assert_eq!(g1.json(&["revoke", "bob.west"])["queued"], false);
    g2.cli(&["revoke", "alice.east"]).ok();
    [alice, bob].iter().for_each(|agent| drop(agent.wait_for_state("revoked")));

    second.cli(&["forget", "c1"]).ok();
    let serial = Leaf::read(first.certificates("cert.pem").remove(0)).unwrap().serial;
    assert!(
        second.certificates("crl.pem").iter().any(|der| der.windows(16).any(|it| it == serial.0))
    );
    first.configured(&["run"]).fails(1, &["revoked"]);
    wait_for_replicas(&replica(&site, &cluster, "region", "east", "c1").joined(), 2);
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn a_clone_on_another_replica_is_reported() {
    let site = Site::with(&["--heartbeat", "1s"]);
    let cluster = Cluster::start(&site);
    // Members cannot move to an address that is advertised wrongly.
    let [c1, c2] = ["c1", "c2"].map(|name| {
        replica(&site, &cluster, "region", "east", name)
            .with(&["--advertise", &site.new_ip().to_string()])
            .started()
    });
    let original = site.agent(&c1, "web1");
    original.join().ok();
    let copy = site.agent(&c2, "web1");
    crate::common::Output::of(
        std::process::Command::new("cp").arg("-a").args([&original.state_dir, &copy.state_dir]),
        b"",
    )
    .ok();
    let record = copy.state_dir.join("node.json");
    std::fs::write(
        &record,
        std::fs::read_to_string(&record).unwrap().replace(&c1.address, &c2.address),
    )
    .unwrap();
    let _both = (original.joined(), copy.joined());
    c1.wait_for_problem("two machines are using the key of web1");
}
