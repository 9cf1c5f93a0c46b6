//! Reaching PostgreSQL safely, losing it, and moving to and from it.

use std::fs;

use meshjoin_controller::ledger::transact;

use crate::{
    common::{
        Site,
        embedded::{Dial, joined},
        postgres::{Cluster, PASSWORD},
        raw,
        relay::Relay,
        until,
    },
    replicas::{
        STAY,
        ledger::{postgres, row},
        replica, replicas, tethered, with_url,
    },
};

#[test]
fn what_replicas_cannot_do_is_refused_at_start() {
    let site = Site::new();
    let key = site.file("key", "k".repeat(32));
    let check = |url: &str, flags: &[&str]| {
        site.controller("region", "east")
            .with(&["--ledger-url", url])
            .with(flags)
            .configured(&["run"])
    };
    check("postgres://127.0.0.1/mesh", &[]).fails(2, &["needs ledger_key_file"]);
    check("postgres://127.0.0.1/mesh", &["--ledger-key-file", &key, "--trust", "direct"])
        .fails(2, &["regional-ca"]);
    check("postgres://127.0.0.1/mesh", &["--ledger-key-file", &key, "--broker", "nats"])
        .fails(2, &["builtin"]);
    let as_flag = check("postgres://mesh:hunter2@127.0.0.1/mesh", &["--ledger-key-file", &key]);
    as_flag.fails(2, &["MESHJOIN_LEDGER_URL"]);
    assert!(!as_flag.stderr.contains("hunter2"));
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn keys_are_stored_encrypted_and_a_wrong_key_or_newer_schema_changes_nothing() {
    let site = Site::with(&["--log", "trace"]);
    let cluster = Cluster::start(&site);
    let [mut east] = replicas(&site, &cluster, "region", "east");
    let (secret, shown) = (
        raw::seal(&east.token("agent"), meshjoin::Tier::Agent),
        east.configured(&["config", "check"]).ok(),
    );
    east.stop();
    let dump = || {
        cluster
            .run("pg_dump", &["mesh"])
            .lines()
            .filter(|it| !it.contains("restrict"))
            .collect::<String>()
    };
    let before = dump();
    for plain in ["PRIVATE KEY".into(), data_encoding::BASE64.encode(secret.key().expose())] {
        assert!(!before.contains(&data_encoding::HEXLOWER.encode(plain.as_bytes())));
    }

    let other = || replica(&site, &cluster, "region", "east", "c2");
    other()
        .with(&["--ledger-key-file", &site.file("wrong", "w".repeat(32))])
        .configured(&["run"])
        .fails(1, &["wrong key"]);
    replica(&site, &cluster, "region", "east", "c1")
        .configured(&["run"])
        .fails(1, &["name c1 is taken"]);
    let refused = with_url(other(), &cluster.url().replace("5f3a", "5f3b")).configured(&["run"]);
    refused.fails(1, &["check the user, password"]);
    assert!(dump() == before);
    assert!(
        [shown, east.log(), refused.stderr]
            .iter()
            .all(|text| !text.contains(PASSWORD) && !text.contains("5f3"))
    );

    let schema = cluster.schema();
    cluster.sql("mesh", &format!("UPDATE {schema}.ledger SET version = 3"));
    let before = dump();
    east.configured(&["run"]).fails(1, &["upgrade meshjoin"]);
    assert!(dump() == before);
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn while_the_database_is_away_links_stay_and_nothing_is_confirmed() {
    let site = Site::with(&STAY);
    let cluster = Cluster::start(&site);
    let [east] = replicas(&site, &cluster, "region", "east");
    let (alice, late) = (tethered(&site, &east, "alice"), site.agent(&east, "late"));
    cluster.halt();
    east.wait_for("it is unhealthy", |it| {
        it["healthy"] == false && it["problems"].to_string().contains("PostgreSQL")
    });
    late.join_briefly().fails(1, &["try later"]);
    east.cli(&["revoke", "alice"]).fails(1, &["cannot be used now"]);
    let second = replica(&site, &cluster, "region", "east", "c2").started();
    second.wait_for_problem("PostgreSQL");

    cluster.resume();
    late.join().ok();
    crate::replicas::wait_for_replicas(&east, 2);
    assert!(east.cli(&["status"]).ok().contains("online at this replica"));
    assert_eq!(east.members()["alice"], "online");
    assert!(alice.status()["healthy"] == true && !alice.log().contains("lost the link"));
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn members_leave_a_replica_that_alone_has_lost_the_database() {
    let site = Site::with(&["--heartbeat", "1s"]);
    let cluster = Cluster::start(&site);
    let (relay, [c1]) =
        (Relay::to(&format!("{}:5432", cluster.ip)), replicas(&site, &cluster, "region", "east"));
    let c2 = with_url(
        replica(&site, &cluster, "region", "east", "c2"),
        &cluster.url().replace(&cluster.ip, &relay.address),
    )
    .started();
    crate::replicas::wait_for_replicas(&c2, 2);
    let agents: Vec<_> = (0..12).map(|at| site.agent(&c2, &format!("web{at}")).joined()).collect();
    relay.sever();
    c1.wait_for("all have moved", |it| it["controller"]["online"] == agents.len());
    assert!(agents.iter().all(|agent| !agent.log().contains("lost the link")));
}

#[tokio::test]
#[ignore = "needs root and PostgreSQL"]
async fn a_replica_with_a_wrong_clock_goes_by_the_databases() {
    let site = Site::new();
    let cluster = Cluster::start(&site);
    let [c1] = replicas(&site, &cluster, "region", "east");
    let mut config = site.controller_config(meshjoin::Role::Region, "east");
    (config.name, config.ledger_url) = ("c2".parse().ok(), cluster.url().parse().ok());
    config.ledger_key = fs::read_to_string(&cluster.key_file).unwrap().parse().ok();
    let c2 = Dial::at(400 * 24 * 3600).start(config).await;
    joined(site.agent_config(&c2, "web1")).await;
    assert_eq!(c1.status()["controller"]["ca"]["number"], 0);
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn a_paused_replica_loses_the_lock_and_cannot_commit() {
    let site = Site::new();
    let cluster = Cluster::start(&site);
    let (mut paused, mut other) = (postgres(&cluster, "east"), postgres(&cluster, "east"));
    let outcome = transact(&mut *paused, |txn| {
        txn.put_member(None, &row("paused"))?;
        until("the other gets the lock", || {
            transact(&mut *other, |txn| txn.put_member(None, &row("other"))).is_ok()
        });
        Ok(())
    });
    assert!(outcome.is_err());
    let members = transact(&mut *paused, |txn| txn.members_after("", 9)).unwrap();
    assert_eq!(members.iter().map(|it| it.name.as_str()).collect::<Vec<_>>(), ["other"]);
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn a_region_moves_to_postgres_and_back_with_no_member_joining_again() {
    let site = Site::new();
    let (cluster, hq) = (Cluster::start(&site), site.global("hq"));
    let mut east = site.region_under(&hq, "east");
    let agent = site.agent(&east, "web1");
    agent.join().ok();
    let (agent, token, backup) = (
        agent.without_secrets().joined(),
        east.token("agent"),
        site.path("backup").display().to_string(),
    );
    let (on_sqlite, key) =
        (east.twin(site.path("back")).without_secrets(), site.file("backup.key", "b".repeat(32)));
    east.cli(&["send", "web1", "kept"]).ok();
    for next in [cluster.serve(on_sqlite.twin(site.path("moved"))), on_sqlite] {
        east.cli(&["backup", &backup, "--key-file", &key]).ok();
        east.stop();
        next.cli(&["restore", &backup, "--key-file", &key]).ok();
        east = next.joined();
        east.wait_for_member("web1", "online");
        assert_eq!(raw::without_pin(&east.token("agent")), raw::without_pin(&token));
    }
    assert_eq!(agent.cli(&["recv", "--count", "1"]).ok(), "c1.east: kept");
    cluster
        .serve(site.host("again"))
        .cli(&["restore", &backup, "--key-file", &key])
        .fails(1, &["already holds this region"]);
}
