//! The servers follow renewals and rollovers. Only a new connection shows that they have.

use std::time::SystemTime;

use meshjoin::Time;
use meshjoin_proto::trust::Leaf;

use crate::{
    common::{Host, until},
    nats::{next_line, send, site},
};

fn leaf(host: &Host) -> Leaf {
    Leaf::read(host.certificates("cert.pem").remove(0)).unwrap()
}

#[test]
#[ignore = "needs nats-server"]
fn members_and_bridges_connect_after_the_first_certificates_have_expired() {
    for trust in ["regional-ca", "direct"] {
        let site = site(&["--trust", trust, "--certificate-lifetime", "10s"]);
        let hq = site.global("hq");
        let mut east = site.region_under(&hq, "east");
        let alice = site.agent(&hq, "alice").joined();
        let expiry = leaf(&alice).not_after;
        until("the first certificates expire", || Time::from(SystemTime::now()) > expiry);

        east.crash_and_restart();
        send(&alice, "c1.east", "renewed");
        assert_eq!(next_line(&east), "alice.hq: renewed");
        assert!(!hq.log().contains("restarting"), "{}", hq.log());
    }
}

#[test]
#[ignore = "needs nats-server"]
fn members_and_bridges_connect_after_a_ca_rollover() {
    let site = site(&[]);
    let mut hq = site.global("hq");
    let east = site.region_under(&hq, "east");
    let alice = site.agent(&east, "alice").joined();
    let first = leaf(&alice).issuer;
    for controller in [&hq, &east] {
        controller.cli(&["ca", "rotate", "--now"]).ok();
    }
    until("new leaves", || [&hq, &east, &alice].iter().all(|it| leaf(it).issuer != first));

    hq.crash_and_restart();
    send(&alice, "c1.hq", "rolled over");
    assert_eq!(next_line(&hq), "alice.east: rolled over");
    assert!(!east.log().contains("restarting"), "{}", east.log());
}
