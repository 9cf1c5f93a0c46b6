//! What version 1 stored opens whole. `make-v1` says what is in the archive.

mod archive;

use archive::{Archive, Opened};
use serde_json::json;

use crate::common::{Output, keys, postgres::Cluster, serials, until};

/// A region on SQLite, with its global, a peer of that, and its agents.
fn check_regional_ca(archive: &Archive) {
    let hq = archive.controller("ca/hq", None);
    let peer = archive.start("ca/peer", Some(&hq), |config| {
        config.secrets.global = Some(hq.token("global").parse().unwrap());
    });
    archive.assert_same_ledger("ca/peer", &peer, Some("hq"));
    until("it lists the new key of hq", || peer.json(&["members"])[0]["id"] == hq.status()["id"]);
    let east = archive.controller("ca/east", Some(&hq));
    let [alice, bob] = ["ca/alice", "ca/bob"].map(|node| archive.member(node, &east));
    alice.wait_for_regions(&["east", "hq", "peer", "west"]);
    peer.wait_for_state("joined");

    let mail = bob.cli(&["recv", "--json", "--count", "2", "--timeout", "60s"]).ok();
    let mail: Vec<serde_json::Value> = mail.lines().map(|it| it.parse().unwrap()).collect();
    assert_eq!([&mail[0]["from"], &mail[0]["text"]], ["alice.east", "first for bob"]);
    assert_eq!(mail[1]["base64"], data_encoding::BASE64.encode(b"\xff\x00second"));

    check_tokens(archive, &east, "east");
    for node in ["ca/mallory", "ca/former"] {
        check_revoked(archive, node, &east);
    }
    archive.controller("ca/south", Some(&hq)).wait_for_state("revoked");
    assert_eq!(hq.members()["south"], "revoked");
}

fn check_revoked(archive: &Archive, node: &str, parent: &Opened) {
    // Without its record of the revocation, only the ledger's can keep it out.
    archive.edit(
        &format!("{node}/node.json"),
        "\"has_revoked_us\": true",
        "\"has_revoked_us\": false",
    );
    archive.start(node, Some(parent), |_| {}).wait_for_state("revoked");
}

/// Each token still does what it did, and the pending member can be approved.
fn check_tokens(archive: &Archive, region: &Opened, name: &str) {
    let join = |token: &str, node: &str| -> Output {
        let token = archive.path(&format!("ca/{name}.{token}.token"));
        let host = archive.site.host(&format!("{name}-{node}"));
        host.with(&["--name", node, "--parent", &region.address, "--secret-file", &token]).join()
    };
    join("standing", "third").ok();
    join("limited", "fourth").ok();
    join("limited", "fifth").fails(4, &["spent"]);
    join("spent", "sixth").fails(4, &["spent"]);

    let newcomer = format!("ca/{name}-newcomer");
    let approved = region.json(&["approve", "newcomer"]);
    let token = archive.text(&format!("ca/{name}.approval.token"));
    let newcomer = archive.start(&newcomer, Some(region), |config| {
        config.name = Some("newcomer".parse().unwrap());
        config.secrets.agent = Some(token.parse().unwrap());
    });
    assert_eq!(newcomer.wait_for_state("joined")["id"], approved["id"]);
}

fn check_direct_trust(archive: &Archive) {
    let hq = archive.controller("direct/hq", None);
    let east = archive.controller("direct/east", Some(&hq));
    let [_alice, bob] = ["direct/alice", "direct/bob"].map(|node| archive.member(node, &east));
    assert_eq!(bob.next_message(), "alice.east: for bob");
    check_revoked(archive, "direct/mallory", &east);
    hq.wait_for_member("east", "online");
}

fn check_backups(archive: &Archive) {
    for (node, member, message) in [
        ("ca/east", "ca/bob", "alice.east: first for bob"),
        ("ca/west", "ca/carol", "c1.west: waited in west"),
        ("direct/east", "direct/bob", "alice.east: for bob"),
    ] {
        let restored = format!("{node}-restored");
        let (backup, key) = (archive.path(&format!("{node}.backup")), archive.path("backup.key"));
        archive.site.host(&restored).cli(&["restore", &backup, "--key-file", &key]).ok();
        let region = archive.start(&restored, None, |_| {});
        archive.assert_same_members(node, &region, None);
        assert_eq!(archive.member(member, &region).next_message(), message);
    }
}

#[test]
fn a_mesh_with_regional_cas_opens_whole() {
    check_regional_ca(&Archive::today());
}

#[test]
fn a_mesh_in_direct_trust_opens_whole() {
    check_direct_trust(&Archive::today());
}

#[test]
fn backups_restore_with_their_members_and_mail() {
    check_backups(&Archive::today());
}

#[test]
fn it_all_opens_years_later_and_under_a_clock_that_is_behind() {
    const DAY: i64 = 24 * 3600;
    for seconds in [20 * 365 * DAY, -300 * DAY] {
        let archive = Archive::after(seconds);
        check_regional_ca(&archive);
        check_direct_trust(&archive);
    }
}

#[test]
fn a_rollover_goes_on_where_it_was_and_revoked_serials_stay_listed() {
    let archive = Archive::after(60);
    let stored = |file: &str| archive.text(&format!("ca/east/certs/{file}"));
    let (anchors, revoked) = (stored("regions/east.pem"), serials(&stored("crl.pem")));
    assert_eq!((anchors.matches("BEGIN").count(), revoked.len()), (2, 4));
    std::fs::remove_dir_all(archive.path("ca/east/certs")).unwrap();

    let east = archive.controller("ca/east", None);
    assert_eq!(keys(&east.read_cert_file("regions/east.pem")), keys(&anchors));
    assert!(serials(&east.read_cert_file("crl.pem")).is_superset(&revoked));
}

#[test]
fn a_file_of_the_operators_among_the_regions_is_kept() {
    let archive = Archive::today();
    std::fs::write(archive.path("ca/east/certs/regions/README"), "kept").unwrap();
    let east = archive.controller("ca/east", None);
    until("it is moved aside", || east.read_cert_file("regions.old/README") == "kept");
}

#[test]
fn a_stored_roster_is_used_while_its_server_is_away() {
    let archive = Archive::today();
    let alice = archive.start("ca/alice", None, |config| {
        config.sources.roster_url = Some("http://127.9.0.3:32006".parse().unwrap());
    });
    let listed = &archive.said("ca/alice", "status")["sources"][0]["items"];
    assert_ne!(listed, 0);
    alice.wait_for("the stored roster", |it| {
        it["sources"][0]["health"] == "stale" && it["sources"][0]["items"] == *listed
    });
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn replicas_on_postgres_open_whole_and_get_what_waited_for_them() {
    let archive = Archive::today();
    let key = archive.text("ledger.key");
    let cluster = Cluster::start(&archive.site);
    cluster.run("psql", &["-v", "ON_ERROR_STOP=1", "-f", &archive.path("ca/west.sql"), "mesh"]);
    let sql = |sql: &str| {
        cluster.sql("mesh", &format!("SET search_path = \"{}\"; {sql}", cluster.schema()))
    };
    // As if it still ran version 1.
    sql("INSERT INTO replicas VALUES ('c3', 'infinity')");
    let hq_address = archive.address_of("ca/hq");
    let [west, west2] = ["ca/west", "ca/west2"].map(|node| {
        archive.start(node, None, |config| {
            config.ledger_url = Some(cluster.url().parse().unwrap());
            config.ledger_key = Some(key.parse().unwrap());
            config.parent = vec![hq_address.into()];
        })
    });
    west.wait_for("the older replica to be named", |it| {
        it["problems"].to_string().contains("c3 runs an older")
    });
    assert!(sql("SELECT version FROM ledger").trim().ends_with('1'));
    sql("DELETE FROM replicas WHERE name = 'c3'");
    west.wait_for("its start", |it| it["healthy"] == true);
    archive.assert_same_ledger("ca/west", &west, None);
    west2.wait_for("both replicas", |it| it["controller"]["replicas"] == json!(["c1", "c2"]));
    let carol = archive.member("ca/carol", &west);
    assert_eq!(carol.next_message(), "c1.west: waited in west");
    check_tokens(&archive, &west, "west");
    check_revoked(&archive, "ca/trudy", &west);

    let hq = archive.start("ca/hq", None, |_| {});
    archive.assert_same_ledger("ca/hq", &hq, Some("west"));
    assert_eq!(carol.next_message(), "c1.hq: waited at hq");
    until("the queued order is carried out", || west.members()["dave"] == "revoked");
    let _east = archive.controller("ca/east", Some(&hq));
    assert_eq!(carol.next_message(), "alice.east: waited in east");
}

#[test]
#[ignore = "needs nats-server"]
fn nats_streams_open_with_their_unread_mail() {
    let archive = Archive::today();
    let with_nats = |config: &mut meshjoin::Config| config.broker = meshjoin::BrokerKind::Nats;
    let hq = archive.start("nats/hq", None, with_nats);
    let east = archive.start("nats/east", Some(&hq), with_nats);
    archive.assert_same_members("nats/east", &east, None);
    assert_eq!(archive.member("nats/bob", &east).next_message(), "alice.east: in the inbox");
    assert_eq!(hq.next_message(), "alice.east: in the outbox");
}
