//! Regions under globals, globals as peers, and revocation across them.

use meshjoin_proto::trust::Leaf;

use crate::common::{Federation, Host, Site, relay::Relay, until};

fn crl_lists(verifier: &Host, subject: &Host) -> bool {
    use x509_parser::prelude::{CertificateRevocationList, FromDer};
    let serial = Leaf::read(subject.certificates("cert.pem").remove(0)).unwrap().serial;
    verifier.certificates("crl.pem").iter().any(|der| {
        CertificateRevocationList::from_der(der)
            .unwrap()
            .1
            .iter_revoked_certificates()
            .any(|it| it.raw_serial() == serial.0)
    })
}

#[test]
fn a_revocation_at_the_global_reaches_everyone_and_survives_crashes() {
    let site = Site::new();
    let mut mesh = Federation::start(&site);
    assert_eq!(mesh.hq.json(&["members", "--region", "east"])[0]["id"], mesh.alice.status()["id"]);
    mesh.west.cli(&["revoke", "alice.east"]).fails(1, &["its global"]);
    mesh.hq.cli(&["revoke", "nobody.east"]).fails(1, &["no member"]);
    mesh.hq.cli(&["revoke", "east"]).fails(1, &["--region east"]);

    assert_eq!(mesh.hq.json(&["revoke", "Alice.East"])["queued"], false);
    mesh.east.crash_and_restart();
    mesh.hq.crash_and_restart();
    mesh.alice.wait_for_state("revoked");
    until("the other region's CRL lists her", || crl_lists(&mesh.bob, &mesh.alice));
    mesh.alice.crash_and_restart();
    mesh.alice.join().fails(4, &["revoked"]);
    assert_eq!(mesh.east.members()["alice"], "revoked");
    site.agent(&mesh.east, "alice").join().fails(4, &["forget alice"]);
}

#[test]
fn a_revocation_waits_for_a_region_that_is_cut_off_and_spares_a_newer_namesake() {
    let site = Site::new();
    let mut hq = site.global("hq");
    let relay = Relay::to(&hq.address);
    let mut east = site
        .controller("region", "east")
        .with_secret("region", &hq.token("region"))
        .with(&["--parent", &relay.address])
        .joined();
    let alice = site.agent(&east, "alice").joined();
    site.agent(&east, "carol").join().ok();
    relay.sever();
    hq.wait_for_member("east", "offline");
    for name in ["alice.east", "carol.east"] {
        assert_eq!(hq.json(&["revoke", name])["queued"], true);
    }

    // Meanwhile the region is healthy and works alone.
    assert_eq!(east.wait_for_problem("no link to the parent")["healthy"], true);
    east.cli(&["forget", "carol"]).ok();
    hq.crash_and_restart();
    east.crash_and_restart();
    let _new_carol = site.agent(&east, "carol").joined();
    relay.mend();
    alice.wait_for_state("revoked");
    hq.wait_for_problem("did not revoke carol");
    assert_eq!(east.members()["carol"], "online");
}

#[test]
fn a_region_name_has_one_owner_until_it_is_forgotten() {
    let site = Site::new();
    let mesh = Federation::start(&site);
    let rival = site.controller("region", "east").child_of(&mesh.hq, "region");
    rival.join().fails(4, &["another owner", "forget --region east"]);
    mesh.hq.wait_for_problem("second claimant");
    site.agent(&mesh.hq, "east").join().fails(4, &[]);

    mesh.hq.cli(&["revoke", "--region", "east", "--keep-secret"]).ok();
    mesh.bob.wait_for_regions(&["hq", "west"]);
    assert_eq!(mesh.east.wait_for_state("revoked")["healthy"], true);
    mesh.alice.wait_for_regions(&["east"]);
    rival.join().fails(4, &["another owner"]);

    mesh.hq.cli(&["forget", "--region", "east"]).ok();
    let rival = rival.joined();
    until("the new owner is trusted", || {
        mesh.bob.read_cert_file("regions/east.pem") == rival.read_cert_file("regions/east.pem")
    });
}

#[test]
fn a_ring_of_globals_settles_and_outlives_one_of_them() {
    let site = Site::new();
    let secret = site.host("any").cli(&["secret", "new"]).ok();
    let mut globals = ["g1", "g2", "g3"]
        .map(|name| site.controller("global", name).with_secret("global", &secret).started());
    let (east, west) =
        (site.region_under(&globals[0], "east"), site.region_under(&globals[2], "west"));
    let (alice, bob) = (site.agent(&east, "alice").joined(), site.agent(&west, "bob").joined());
    for agent in [&alice, &bob] {
        agent.wait_for_regions(&["east", "g1", "g2", "g3", "west"]);
    }
    site.controller("region", "east")
        .child_of(&globals[2], "region")
        .join()
        .fails(4, &["another owner"]);
    globals[2].cli(&["revoke", "--region", "east"]).fails(1, &["the global that did"]);

    globals[1].kill();
    east.cli(&["revoke", "alice"]).ok();
    until("the far agent's CRL lists her", || crl_lists(&bob, &alice));
    globals[0].cli(&["revoke", "--region", "g3"]).ok();
    east.wait_for_regions(&["east", "g1", "g2"]);
}

#[test]
fn globals_that_each_have_a_region_of_one_name_keep_their_own_and_say_so() {
    let site = Site::new();
    let (hq, mut far) = (site.global("hq"), site.global("far"));
    let (ours, _theirs) = (site.region_under(&hq, "east"), site.region_under(&far, "east"));
    far.stop();
    let far = far.child_of(&hq, "global").joined();
    for global in [&hq, &far] {
        global.wait_for_problem("two regions claim the name east");
    }
    assert_eq!(hq.read_cert_file("regions/east.pem"), ours.read_cert_file("regions/east.pem"));
    far.cli(&["forget", "--region", "east"]).ok();
    until("the other takes its place", || {
        far.read_cert_file("regions/east.pem") == ours.read_cert_file("regions/east.pem")
    });
}

#[test]
fn one_mesh_has_one_domain_and_one_trust_mode() {
    let site = Site::new();
    let hq = site.global("hq");
    for (flag, value) in [("--trust", "direct"), ("--domain", "other.internal")] {
        site.controller("region", "east")
            .child_of(&hq, "region")
            .with(&[flag, value])
            .join()
            .fails(5, &[value]);
    }
    assert_eq!(hq.members().len(), 0);
}

#[test]
fn direct_trust_reaches_only_neighbours_and_revocation_unpins() {
    let site = Site::with(&["--trust", "direct"]);
    let mesh = Federation::start(&site);
    mesh.hq.wait_for_regions(&["east", "hq", "west"]);
    mesh.east.wait_for_regions(&["east", "hq"]);
    mesh.alice.wait_for_regions(&["east"]);
    let is_pinned =
        || mesh.east.read_cert_file("bundle.pem").contains(&mesh.alice.read_cert_file("cert.pem"));
    assert!(is_pinned());
    mesh.hq.cli(&["revoke", "alice.east"]).ok();
    mesh.alice.wait_for_state("revoked");
    until("her leaf is unpinned", || !is_pinned());
    mesh.east.cli(&["ca", "rotate"]).fails(1, &["no CA"]);
}

#[test]
fn an_agent_roams_only_within_its_bundle_and_never_once_revoked() {
    let site = Site::with(&["--heartbeat", "300ms"]);
    let (hq, secret) = (site.global("hq"), site.host("any").cli(&["secret", "new"]).ok());
    let region = |name| site.controller("region", name).with_secret("agent", &secret);
    let mut east = region("east").child_of(&hq, "region").joined();
    let agent = |name| site.agent(&east, name).without("--parent").with(&["--heartbeat", "300ms"]);
    let (rover, settled, thief) = (
        agent("rover").with(&["--roam"]).joined(),
        agent("settled").joined(),
        agent("thief").with(&["--roam"]),
    );
    let (west, outsider) =
        (region("west").child_of(&hq, "region").joined(), region("north").started());
    let mut thief = thief.joined();
    for agent in [&rover, &thief] {
        agent.wait_for_regions(&["east", "hq", "west"]);
    }
    thief.stop();
    east.cli(&["revoke", "thief", "--keep-secret"]).ok();
    until("west has heard", || crl_lists(&west, &thief));

    let id = rover.status()["id"].clone();
    east.kill();
    assert_eq!(
        rover.wait_for("it roams", |it| it["region"] == "west" && it["healthy"] == true)["id"],
        id
    );
    thief.join().fails(4, &["revoked"]);
    assert_eq!(
        (
            settled.wait_for_state("searching")["region"].as_str(),
            west.members().len(),
            outsider.members().len()
        ),
        (Some("east"), 1, 0)
    );

    // Revoked in its new region, it is revoked in its first one too.
    west.cli(&["revoke", "rover"]).ok();
    east.start();
    east.wait_for_member("rover", "revoked");
}

#[test]
fn a_region_can_move_to_a_new_global_and_keep_its_agents() {
    let site = Site::new();
    let mut mesh = Federation::start(&site);
    let new = site.global("new");
    mesh.east.stop();
    let mut east = mesh.east.without("--parent").child_of(&new, "region").started();
    east.wait_for_problem("with --keep-region");
    east.stop();
    east.cli(&["reset", "--yes", "--keep-region"]).ok();
    let _east = east.joined();
    mesh.alice.wait_for_regions(&["east", "new"]);
}
