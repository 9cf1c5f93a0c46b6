//! Moves and withdrawals between regions, globals and replicas.

use crate::{
    common::{Host, postgres::Cluster, until},
    recovery::{
        agent, brisk_site, linked,
        program::{accepts, leaf, wait_for_news, wait_until_accepted, wait_until_refused},
        safe::Backup,
    },
};

#[track_caller]
fn mail(from: &Host, to: &Host, address: &str, text: &str) {
    from.cli(&["send", address, text]).ok();
    assert!(to.cli(&["recv", "--count", "1", "--timeout", "60s"]).ok().ends_with(text));
}

#[test]
fn a_region_that_moves_to_a_peer_global_keeps_its_mail_and_can_be_withdrawn_there() {
    let site = brisk_site("regional-ca");
    let hq = site.global("hq");
    let (far, mut east) = (site.peer_of(&hq, "far"), site.region_under(&hq, "east"));
    let (alice, bob) = (linked(agent(&site, &east, "alice")), linked(agent(&site, &hq, "bob")));
    wait_until_accepted(&bob, &alice);
    east.stop();
    east.cli(&["reset", "--yes", "--keep-region"]).ok();
    let mut east = east.without("--parent").child_of(&far, "region").joined();
    until("the former global lets go", || !hq.members().contains_key("east"));
    for member in [&alice, &bob] {
        member.wait_for_regions(&["east", "far", "hq"]);
    }
    wait_for_news(&bob, &hq);
    assert!(accepts(&bob, &leaf(&alice)));
    mail(&alice, &bob, "bob.hq", "there");
    mail(&bob, &alice, "alice.east", "and back");

    far.cli(&["revoke", "--region", "east"]).ok();
    bob.wait_for_regions(&["far", "hq"]);
    assert!(!accepts(&bob, &leaf(&alice)));
    east.crash_and_restart();
    until("its refusal is under the region's name", || {
        far.cli(&["audit", "east"]).ok().contains("refused")
    });
}

#[test]
fn a_backup_from_before_a_move_finds_the_new_global_and_leaves_no_warning() {
    let site = brisk_site("regional-ca");
    let hq = site.global("hq");
    let (far, mut east) = (site.peer_of(&hq, "far"), site.region_under(&hq, "east"));
    let backup = Backup::of(&site, &east);
    east.stop();
    east.cli(&["reset", "--yes", "--keep-region"]).ok();
    let east = east.without("--parent").child_of(&far, "region").joined();
    until("the former global lets go", || !hq.members().contains_key("east"));

    let east = backup.replace(&site, east, &[]);
    until("it is with the new global, and content", || {
        let status = east.status();
        status["parent"]["region"] == "far"
            && !status["problems"].to_string().contains("belongs to")
    });
}

#[test]
fn a_global_lists_counts_and_withdraws_the_peer_that_it_dials_as_that_is_after_a_theft() {
    let site = brisk_site("regional-ca");
    let hq = site.global("hq");
    let far = site.peer_of(&hq, "far");
    let stolen = hq.status()["id"].clone();
    let hq = Backup::of(&site, &hq).replace(&site, hq, &["--stolen"]);
    let id = hq.status()["id"].clone();
    assert_ne!(id, stolen);
    until("it has the new id", || far.json(&["members"])[0]["id"] == id);
    until("it is counted", || far.status()["controller"]["online"] == 1);
    assert_eq!(far.json(&["revoke", "--region", id.as_str().unwrap()])["name"], "hq");
    assert_eq!(far.members()["hq"], "revoked");
}

#[test]
fn a_whole_ring_drops_a_withdrawn_global_and_admits_no_other_with_its_secret() {
    let (site, secret) = (brisk_site("regional-ca"), meshjoin::Secret::generate().expose_token());
    let global = |name| site.controller("global", name).with_secret("global", &secret).started();
    let [g1, g2, mut g3] = ["g1", "g2", "g3"].map(global);
    for (one, other) in [(&g1, "g2"), (&g1, "g3"), (&g2, "g3")] {
        one.wait_for_member(other, "online");
    }
    let bob = linked(agent(&site, &g2, "bob"));
    wait_until_accepted(&bob, &g3);

    g1.cli(&["revoke", "--region", "g3"]).ok();
    bob.wait_for_regions(&["g1", "g2"]);
    assert!(!accepts(&bob, &leaf(&g3)));
    g2.wait_for_problem("global secret is suspended");
    g3.kill();
    let g4 = global("g4");
    until("a peer has it wait", || {
        [&g1, &g2].iter().any(|it| it.members().get("g4").is_some_and(|it| it == "pending"))
    });
    wait_for_news(&bob, &g2);
    assert!(!accepts(&bob, &leaf(&g4)));
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn only_its_own_region_removes_a_replica_which_then_loses_its_link() {
    let site = brisk_site("regional-ca");
    let (cluster, hq) = (Cluster::start(&site), site.global("hq"));
    let [mut c1, c2] = ["c1", "c2"].map(|name| {
        let replica = cluster.serve(site.controller("region", "east")).with(&["--name", name]);
        replica.child_of(&hq, "region").joined()
    });
    wait_until_accepted(&hq, &c2);
    for name in ["c1.east", "c2.east"] {
        hq.cli(&["revoke", name]).fails(1, &["not an agent"]);
    }
    let last = leaf(&c2);
    assert!(accepts(&hq, &last));

    c1.cli(&["revoke", "c2"]).ok();
    wait_until_refused(&hq, &last);
    c2.wait_for("it has no link", |it| it["parent"].is_null() && it["healthy"] == false);
    c1.stop();
    hq.wait_for_member("east", "offline");
    c1.start();
    hq.wait_for_member("east", "online");
}

#[test]
fn reusing_its_old_name_leaves_an_agent_that_has_roamed_alone() {
    let (site, secret) = (brisk_site("regional-ca"), meshjoin::Secret::generate().expose_token());
    let hq = site.global("hq");
    let region = |name| {
        site.controller("region", name).with_secret("agent", &secret).child_of(&hq, "region")
    };
    let mut east = region("east").with(&["--forget-after", "1s"]).joined();
    let mut rover = agent(&site, &east, "web1").without("--parent").with(&["--roam"]).joined();
    let west = region("west").joined();
    rover.wait_for_regions(&["east", "hq", "west"]);
    let former = leaf(&rover);
    east.kill();
    rover.wait_for("it roams", |it| it["region"] == "west" && it["healthy"] == true);
    east.start();
    until("its name is free", || !east.members().contains_key("web1"));
    assert!(accepts(&west, &former));

    let successor = agent(&site, &east, "web1").joined();
    wait_until_refused(&west, &former);
    wait_until_accepted(&west, &successor);
    rover.stop();
    rover.join().ok();
    assert_eq!(rover.status()["region"], "west");
    assert!(accepts(&west, &leaf(&rover)));
}
