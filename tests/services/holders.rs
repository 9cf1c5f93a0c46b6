//! A service renews, is revoked, and comes through a loss like a member.

use std::fs;

use serde_json::json;

use super::{create, leaf_of, wait_until_gone};
use crate::{
    common::{Site, eventually, postgres::Cluster, until},
    nats::clients,
    recovery::{
        program::{accepts, wait_until_refused},
        safe::{Backup, Snapshot},
    },
};

#[test]
fn each_holder_has_its_own_key_and_loses_it_with_the_service() {
    let site = Site::new();
    let east = site.region("east");
    let [web1, web2, web3, other] =
        ["web1", "web2", "web3", "other"].map(|it| site.agent(&east, it).joined());
    create(&east, "db --on web1 web2 web3 c1");
    create(&east, "cache --on web1");
    let [first, second, third, own] = [&web1, &web2, &web3, &east].map(|it| leaf_of(it, "db"));
    let cache = leaf_of(&web1, "cache");
    assert_eq!(first.identity.spiffe_id(), "spiffe://east.mesh.internal/service/db");
    assert!(first.key != second.key && first.key != cache.key && first.key != web1.key().public());
    assert!([&first, &second, &third, &own].iter().all(|it| accepts(&other, &it.der)));
    assert_eq!(other.status()["services"], json!([]));

    east.cli(&["service", "update", "db", "--remove", "web1"]).ok();
    wait_until_refused(&other, &first.der);
    wait_until_gone(&web1, "db");
    east.cli(&["forget", "web2"]).ok();
    wait_until_refused(&other, &second.der);
    wait_until_gone(&web2, "db");
    assert!([&third, &own, &cache].iter().all(|it| accepts(&other, &it.der)));

    let namesake = site.agent(&east, "web2").joined();
    assert_eq!(namesake.status()["services"], json!([]));
    assert_eq!(east.json(&["service", "list"])[1]["on"], json!(["web3", "c1"]));
    east.cli(&["service", "delete", "db"]).ok();
    for (host, leaf) in [(&web3, third), (&east, own)] {
        wait_until_refused(&other, &leaf.der);
        wait_until_gone(host, "db");
    }
    assert!(accepts(&other, &cache.der));
}

#[test]
fn a_name_that_is_taken_away_revokes_the_leaves_that_have_it() {
    let site = Site::new();
    let east = site.region("east");
    let web1 = site.agent(&east, "web1").joined();
    create(&east, "db --on web1 --dns old.east.mesh.internal");
    let first = leaf_of(&web1, "db");
    site.agent(&east, "old").join().fails(4, &["reserved"]);
    east.cli(&["service", "update", "db", "--dns", "new.east.mesh.internal"]).ok();
    wait_until_refused(&web1, &first.der);
    until("it has a new one", || accepts(&web1, &leaf_of(&web1, "db").der));
    site.agent(&east, "old").join().ok();
}

#[test]
fn a_restart_keeps_the_leaf_and_a_join_alone_fetches_one() {
    let site = Site::new();
    let east = site.region("east");
    let mut web1 = site.agent(&east, "web1");
    web1.join().ok();
    create(&east, "db --on web1");
    web1.join().ok();
    let written = fs::read(web1.cert_file("services/db/cert.pem")).unwrap();
    web1 = web1.joined();
    assert_eq!(fs::read(web1.cert_file("services/db/cert.pem")).unwrap(), written);

    web1.stop();
    east.cli(&["service", "delete", "db"]).ok();
    web1.join().ok();
    wait_until_gone(&web1, "db");
}

#[test]
fn a_restore_gets_back_later_services_and_keeps_a_deleted_one_deleted() {
    let site = Site::new();
    let east = site.region("east");
    let web1 = site.agent(&east, "web1").joined();
    create(&east, "old --on web1");
    let (old, backup) = (leaf_of(&web1, "old"), Backup::of(&site, &east));
    let web2 = site.agent(&east, "web2").joined();
    east.cli(&["service", "delete", "old"]).ok();
    east.cli(&["names", "allow", "example.com"]).ok();
    create(&east, "db --on web2 --dns db.example.com");
    let unlisted = leaf_of(&web2, "db");

    let east = backup.replace(&site, east, &[]);
    for name in ["web1", "web2"] {
        east.wait_for_member(name, "online");
    }
    until("the list is as it was", || {
        let list = east.json(&["service", "list"]);
        list[0]["dns"] == json!(["db.example.com"]) && list[1].is_null()
    });
    assert!(!accepts(&web1, &old.der));
    east.cli(&["service", "delete", "db"]).ok();
    wait_until_refused(&web1, &unlisted.der);
}

#[test]
fn what_is_confirmed_after_a_restore_holds_against_lost_history() {
    for command in ["update db --on web1", "create cache --on web1.east"] {
        let (site, name) = (Site::with(&["--heartbeat", "1s"]), command.split(' ').nth(1).unwrap());
        let east = site.region("east");
        let mut agents = ["web1", "web2"].map(|it| site.agent(&east, it).joined());
        create(&east, "db --on web1");
        let backup = Backup::of(&site, &east);
        east.cli(&["service", "update", "db", "--add", "web2"]).ok();
        create(&east, "cache --on web2");
        let lost = leaf_of(&agents[1], name);
        agents.iter_mut().for_each(|it| it.stop());

        let east = backup.replace(&site, east, &[]);
        east.cli(&Vec::from_iter(["service"].into_iter().chain(command.split(' ')))).ok();
        agents.iter_mut().for_each(|it| it.start());
        wait_until_gone(&agents[1], name);
        wait_until_refused(&agents[0], &lost.der);
    }
}

#[test]
fn a_leaf_that_a_reverted_ledger_never_saw_goes_with_its_holder() {
    let site = Site::new();
    let mut east = site.region("east");
    let [web1, web2] = ["web1", "web2"].map(|it| site.agent(&east, it).joined());
    let snapshot = Snapshot::of(&site, &mut east);
    create(&east, "db --on web1 web2");
    let [unlisted, _] = [&web1, &web2].map(|it| leaf_of(it, "db"));
    let east = snapshot.revert(east);
    until("the service is back", || east.json(&["service", "list"])[0]["name"] == "db");
    east.cli(&["revoke", "web1"]).ok();
    wait_until_refused(&web2, &unlisted.der);
    until("the other holder has one that works", || accepts(&web2, &leaf_of(&web2, "db").der));
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn any_replica_signs_resolves_and_revokes() {
    let site = Site::with(&["--heartbeat", "1h"]);
    let cluster = Cluster::start(&site);
    let [c1, c2] = ["c1", "c2"].map(|name| {
        cluster.serve(site.controller("region", "east")).with(&["--name", name]).started()
    });
    let web1 = site.agent(&c2, "web1").with(&["--heartbeat", "1h"]).joined();
    create(&c1, "db --on web1");
    let leaf = leaf_of(&web1, "db");
    until("the other replica knows where it is", || {
        c1.cli(&["resolve", "db"]).stdout == "127.0.0.1\n"
    });
    assert_eq!(c1.cli(&["root", "show"]).ok(), c2.cli(&["root", "show"]).ok());
    c1.cli(&["service", "delete", "db"]).ok();
    wait_until_refused(&web1, &leaf.der);

    create(&c1, "own --on c1 c2");
    let addressed = meshjoin_agent::store::StateDir::peek(&c2.state_dir)
        .unwrap()
        .unwrap()
        .addressed_leaf
        .unwrap();
    let leaf = leaf_of(&c2, "own");
    c1.cli(&["revoke", "c2"]).ok();
    assert!(!accepts(&c1, &leaf.der) && !accepts(&c1, &addressed.der));
    assert_eq!(c1.json(&["service", "list"])[0]["on"], json!(["c1"]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats-server"]
async fn a_services_key_opens_no_mailbox() {
    let site = Site::with(&["--broker", "nats"]);
    let east = site.region("east");
    let web1 = site.agent(&east, "web1").joined();
    create(&east, "db --on web1");
    leaf_of(&web1, "db");
    let service = site.host("service");
    fs::create_dir(&service.state_dir).unwrap();
    std::os::unix::fs::symlink(web1.cert_file("services/db"), service.state_dir.join("certs"))
        .unwrap();
    eventually("the broker is up", || east.status()["broker"]["address"].as_str().map(drop));
    clients::ordinary(&web1, &east).await;
    assert!(clients::try_ordinary(&service, clients::address(&east)).await.is_err());
}
