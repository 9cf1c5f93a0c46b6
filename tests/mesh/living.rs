//! Years without an operator: clocks, expiry, rollovers, clones and absence.

use std::{process::Command, time::Duration};

use meshjoin::{Node, Role, State, Tier};
use meshjoin_proto::trust::{Issuer, Leaf};
use nix::sys::signal::Signal;

use crate::common::{
    Host, Output, PATIENCE, Site,
    embedded::{Dial, handshake, joined, soon, status_when},
    raw::now,
    relay::Relay,
    until,
};

const DAY: i64 = 24 * 3600;

fn issuer(host: &Host) -> Issuer {
    Leaf::read(host.certificates("cert.pem").remove(0)).unwrap().issuer
}

#[tokio::test]
async fn a_joiner_with_a_wrong_clock_joins_and_reports_both_times() {
    for trust in ["regional-ca", "direct"] {
        let site = Site::new();
        let mut config = site.controller_config(Role::Region, "east");
        config.trust = trust.parse().ok();
        let east = Node::start(config).await.unwrap();
        for (at, off) in [120, -3 * 3600, 730 * DAY, -730 * DAY].into_iter().enumerate() {
            let agent = Dial::at(off).start(site.agent_config(&east, &format!("web{at}"))).await;
            let status = agent.join(PATIENCE).await.unwrap().status;
            assert!(
                status.healthy
                    && status.certificate.unwrap().not_after.since(now())
                        > Duration::from_secs(23 * 3600)
            );
            assert_eq!(
                status.problems.concat().matches("reads 20").count(),
                2,
                "{:?}",
                status.problems
            );
        }
    }
}

#[tokio::test]
async fn a_controller_that_boots_in_1970_signs_nothing_until_its_clock_is_set() {
    let (site, dial) = (Site::new(), Dial::at(60 - now().seconds() as i64));
    let config = site.controller_config(Role::Region, "east");
    let east = dial.start(config.clone()).await;
    let status = east.status();
    assert!(
        !status.healthy
            && status.problems.concat().contains("1970")
            && status.certificate.is_none()
    );
    assert!(east.operator().is_err() && !config.certs_dir().exists());
    dial.set(0);
    status_when(&east, "it starts", |it| it.healthy && it.problems.is_empty()).await;
    joined(site.agent_config(&east, "web1")).await;

    dial.set(60 - now().seconds() as i64);
    let late = Node::start(site.agent_config(&east, "web2")).await.unwrap();
    status_when(&late, "it is told why", |it| it.problems.concat().contains("1970")).await;
    assert_eq!(east.status().controller.unwrap().members, 1);
}

#[tokio::test]
async fn certificates_are_usable_again_after_the_clock_jumps_ahead_and_back() {
    for trust in ["regional-ca", "direct"] {
        let (site, dial) = (Site::new(), Dial::default());
        let mut config = site.controller_config(Role::Region, "east");
        config.trust = trust.parse().ok();
        let east = dial.start(config).await;
        let agent = dial.start(site.agent_config(&east, "web1")).await;
        // A night's sleep, a year ahead, back again, and the same for a month.
        for shift in [0, 2 * DAY, 370 * DAY, 0, 30 * DAY, 0] {
            dial.set(shift);
            soon(&format!("mutual TLS at {shift}"), async || {
                handshake(&agent, &east, "c1.east.mesh.internal").await.ok()
            })
            .await;
            status_when(&agent, "it is healthy", |it| it.healthy && it.problems.is_empty()).await;
        }
    }
}

#[test]
fn a_node_whose_certificate_expired_says_so_and_recovers_in_the_same_process() {
    for trust in ["regional-ca", "direct"] {
        let site =
            Site::with(&["--certificate-lifetime", "5s", "--heartbeat", "500ms", "--trust", trust]);
        let east = site.region("east");
        let agent = site.agent(&east, "web1").without("--parent");
        agent.join().ok();
        let agent = agent.without_secrets().joined();
        let id = agent.status()["id"].clone();
        // Stopped, it still accepts connections: only heartbeats show that the link is dead.
        east.signal(Signal::SIGSTOP);
        let status = agent.wait_for_problem("expired");
        assert_eq!((&status["healthy"], &status["state"]), (&false.into(), &"searching".into()));
        east.signal(Signal::SIGCONT);
        assert_eq!(agent.wait_for("it recovers", |it| it["healthy"] == true)["id"], id);
    }
}

#[test]
fn an_agent_catches_up_on_missed_rollovers_and_the_first_pin_still_holds() {
    let site = Site::new();
    let east = site.region("east");
    let (first_token, present, absent) =
        (east.token("agent"), site.agent(&east, "present").joined(), site.agent(&east, "absent"));
    absent.join().ok();
    east.cli(&["ca", "rotate"]).ok();
    site.agent(&east, "overlap").with_secret("agent", &first_token).join().ok();
    assert_eq!((issuer(&east), east.certificates("bundle.pem").len()), (Issuer::Ca(0), 2));
    east.cli(&["ca", "rotate", "--now"]).ok();
    until("a linked agent renews at once", || issuer(&present) == Issuer::Ca(2));

    let absent = absent.without_secrets();
    absent.join().ok();
    assert_eq!(
        (issuer(&absent), absent.read_cert_file("bundle.pem")),
        (Issuer::Ca(2), east.read_cert_file("bundle.pem"))
    );
    site.agent(&east, "late")
        .with_secret("agent", &first_token)
        .join()
        .fails(4, &["no longer live"]);
    let [first, new] =
        [first_token, east.token("agent")].map(|it| it.parse::<meshjoin::Secret>().unwrap());
    let pinned = meshjoin::Secret { pin: first.pin, ..new }.expose_token();
    site.agent(&east, "late").with_secret("agent", &pinned).join().ok();
}

#[tokio::test]
async fn a_region_that_rolled_over_while_away_comes_back_to_a_global_that_did_too() {
    let (site, dial) = (Site::new(), Dial::default());
    let (hq_config, mut config) =
        (site.controller_config(Role::Global, "hq"), site.controller_config(Role::Region, "east"));
    let hq = dial.start(hq_config.clone()).await;
    (config.parent, config.secrets.region) =
        (vec![hq_config.listen.unwrap().into()], hq.operator().unwrap().token(Tier::Region).ok());
    joined(config.clone()).await.shutdown().await;
    hq.shutdown().await;
    dial.set(800 * DAY);
    config.secrets.region = None;
    let (hq, east) = (dial.start(hq_config).await, dial.start(config).await);
    assert_eq!(east.join(PATIENCE).await.unwrap().status.controller.unwrap().ca.unwrap().number, 1);
    soon("mutual TLS", async || handshake(&east, &hq, "c1.hq.mesh.internal").await.ok()).await;
}

#[tokio::test]
async fn a_member_that_joined_by_a_wrong_clock_can_be_revoked_from_the_global() {
    let (site, dial) = (Site::new(), Dial::at(3 * 3600));
    let hq = Node::start(site.controller_config(Role::Global, "hq")).await.unwrap();
    let mut config = site.controller_config(Role::Region, "east");
    config.secrets.region = hq.operator().unwrap().token(Tier::Region).ok();
    let east = dial.start(config).await;
    east.join(PATIENCE).await.unwrap();
    let _carol = joined(site.agent_config(&east, "carol")).await;
    dial.set(0);
    assert!(
        !hq.operator().unwrap().revoke("carol.east".parse().unwrap(), false).await.unwrap().queued
    );
}

#[test]
fn a_clone_is_reported_and_held_off_but_a_quick_restart_is_not() {
    let site = Site::new();
    let east = site.region("east");
    let relay = Relay::to(&east.address);
    let mut original =
        site.agent(&east, "web1").without("--parent").with(&["--parent", &relay.address]).joined();
    for _ in 0..3 {
        original.crash_and_restart();
        original.wait_for_state("joined");
    }
    // As after a power cut, the old connection is still open at the controller.
    original.signal(Signal::SIGSTOP);
    let copy = original.twin(site.path("copy"));
    Output::of(Command::new("cp").arg("-a").args([&original.state_dir, &copy.state_dir]), b"").ok();
    east.back_up();
    let copy = copy.joined();
    assert_eq!(east.status()["problems"], serde_json::json!([]));

    original.signal(Signal::SIGCONT);
    east.wait_for_problem("two machines are using the key of web1");
    original.wait_for_problem("cloned");
    let connections = relay.connections();
    copy.join().ok();
    assert!(east.cli(&["audit"]).ok().contains("cloned"));
    assert!(relay.connections() == connections && !copy.log().contains("lost the link"));
}

#[tokio::test]
async fn forget_after_frees_the_names_of_the_absent_without_locking_them_out() {
    let site = Site::new();
    let mut config = site.controller_config(Role::Region, "east");
    config.forget_after = Some(Duration::from_secs(1));
    let east = Node::start(config).await.unwrap();
    let _online = joined(site.agent_config(&east, "online")).await;
    let [back, replaced] = ["back", "replaced"].map(|name| site.agent_config(&east, name));
    for config in [&back, &replaced] {
        joined(config.clone()).await.shutdown().await;
    }
    let names = async || {
        east.operator()
            .unwrap()
            .members(None)
            .await
            .unwrap()
            .iter()
            .map(|it| it.name.to_string())
            .collect::<Vec<_>>()
    };
    soon("the names are free", async || (names().await == ["online"]).then_some(())).await;

    let (_back, _new) = (joined(back).await, joined(site.agent_config(&east, "replaced")).await);
    assert_eq!(names().await, ["back", "online", "replaced"]);
    status_when(&Node::start(replaced).await.unwrap(), "the old holder is revoked", |it| {
        it.state == State::Revoked
    })
    .await;
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_confirms_nothing_and_breaks_nothing() {
    struct Disk(std::path::PathBuf);
    impl Drop for Disk {
        fn drop(&mut self) {
            let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
        }
    }
    let site = Site::with(&["--certificate-lifetime", "6s"]);
    let mount = |host: &Host| {
        std::fs::create_dir(&host.state_dir).unwrap();
        Output::of(
            Command::new("mount")
                .args(["-t", "tmpfs", "-o", "size=8m,mode=700", "none"])
                .arg(&host.state_dir),
            b"",
        )
        .ok();
        Disk(host.state_dir.clone())
    };
    let fill =
        |disk: &Disk| assert!(std::fs::write(disk.0.join("filler"), vec![0; 8 << 20]).is_err());
    let free = |disk: &Disk| std::fs::remove_file(disk.0.join("filler")).unwrap();
    let east = site.controller("region", "east");
    let controllers = mount(&east);
    let east = east.started();
    let agent = site.agent(&east, "web1");
    let agents = mount(&agent);
    let agent = agent.joined();

    fill(&agents);
    agent.wait_for_problem("free some disk space");
    assert_eq!(
        Leaf::read(agent.certificates("cert.pem").remove(0)).unwrap().key,
        agent.leaf_key().public()
    );
    free(&agents);
    agent.wait_for("it recovers", |it| {
        it["healthy"] == true && it["problems"] == serde_json::json!([])
    });

    fill(&controllers);
    let late = site.agent(&east, "web2");
    late.join_briefly().fails(1, &["try later", "disk is full"]);
    east.cli(&["revoke", "web1"]).fails(1, &["disk is full"]);
    assert_eq!(
        (east.status()["healthy"].as_bool(), east.members().len(), east.members()["web1"].as_str()),
        (Some(false), 1, "online")
    );
    free(&controllers);
    late.join().ok();
    east.wait_for("it recovers", |it| it["healthy"] == true);
}
