//! Large statements at 256 kbit/s.

use std::{thread::sleep, time::Duration};

use meshjoin::KeyId;
use meshjoin_controller::ledger::transact;
use meshjoin_proto::{
    identity::Blob,
    wire::{Application, Request, Response},
};

use super::programs::{agent, controller};
use crate::common::{
    Host, Site,
    netns::Namespace,
    raw,
    relay::{Fate, Relay},
    until,
};

const BYTES_A_SECOND: u32 = 32_000;

fn slow_down(machine: &Namespace, switch: &Namespace) {
    let shape = format!("root tbf rate {BYTES_A_SECOND}bps burst 4k latency 500ms");
    let port = machine.sh("cat /sys/class/net/eth0/iflink");
    let port = switch.sh(&format!("ip -o link | sed -n 's/^{port}: \\([^@]*\\).*/\\1/p'"));
    switch.sh(&format!("tc qdisc add dev {port} {shape}"));
    machine.sh(&format!("tc qdisc add dev eth0 {shape}"));
}

/// Revokes made-up keys in the ledger of `east`, which is stopped, until its statement is this large.
fn inflate(east: &Host, bytes: usize) {
    let mut ledger = east.ledger();
    transact(&mut ledger, |txn| {
        let authority = txn.authority_mut(raw::now())?;
        (0..bytes / 20).for_each(|_| authority.revoke_for_good(KeyId(rand::random())));
        Ok(())
    })
    .unwrap();
}

#[track_caller]
fn assert_never_lost(host: &Host) {
    let log = host.log();
    assert!(!log.contains("went silent") && !log.contains("lost the link"), "{log}");
}

#[test]
#[ignore = "needs root and tc"]
fn a_statement_of_600_kb_reaches_a_newcomer_a_member_and_a_new_global() {
    let (site, lan) = (Site::new(), Namespace::switch());
    let [home, far_1, far_2, far_3] =
        [2, 3, 4, 5].map(|host| Namespace::on(&lan, &format!("10.1.0.{host}/24")));
    let hq = controller(&site, &far_3, "global", "hq").started();
    let mut east =
        controller(&site, &home, "region", "east").with(&["--heartbeat", "2s"]).started();
    let [mut member, newcomer] = [(&far_1, "member"), (&far_2, "newcomer")]
        .map(|(machine, name)| agent(&site, machine, &east, name).with(&["--parent", "10.1.0.2"]));
    let newcomer = newcomer.with_secret("agent", &raw::without_pin(&east.token("agent")));
    member.join().ok();
    east.stop();
    inflate(&east, 600_000);
    [&far_1, &far_2, &far_3].into_iter().for_each(|machine| slow_down(machine, &lan));

    let east = east.with_secret("region", &hq.token("region"));
    let east = east.with(&["--parent", "10.1.0.5"]).started();
    member.spawn();
    east.wait_for_problem("receiving from 10.1.0.5");
    // It takes twice the default timeout.
    newcomer.configured(&["join"]).ok();
    for host in [&member, &east] {
        let record = host.state_dir.join("node.json");
        until("the statement has crossed", || {
            host.log().contains("linked to") && record.metadata().is_ok_and(|it| it.len() > 600_000)
        });
    }
    [&member, &east].into_iter().for_each(assert_never_lost);
    assert_eq!(east.log().matches("newcomer joined").count(), 1);
}

#[test]
#[ignore = "needs root and tc"]
fn a_link_stands_while_a_long_statement_goes_up_it() {
    let (site, lan) = (Site::new(), Namespace::switch());
    let [home, near, far] = [2, 3, 4].map(|host| Namespace::on(&lan, &format!("10.1.0.{host}/24")));
    let hq = controller(&site, &far, "global", "hq").with(&["--heartbeat", "2s"]).started();
    let peer =
        controller(&site, &home, "global", "peer").with_secret("global", &hq.token("global"));
    let peer = peer.with(&["--parent", "10.1.0.4"]).joined();
    hq.wait_for_regions(&["hq", "peer"]);
    let mut east = controller(&site, &near, "region", "east").started();
    east.stop();
    inflate(&east, 300_000);
    slow_down(&far, &lan);

    let east = east.with_secret("region", &peer.token("region"));
    let _east = east.with(&["--parent", "10.1.0.2"]).joined();
    hq.wait_for_regions(&["east", "hq", "peer"]);
    assert_never_lost(&peer);
}

#[tokio::test]
async fn a_revoked_controller_gets_only_a_strangers_time_for_its_statement() {
    let site = Site::new();
    let hq = site.global("hq");
    let key = site.region_under(&hq, "east").key();
    hq.cli(&["revoke", "--region", "east"]).ok();
    let relay = Relay::to(&hq.address);
    relay.set_rule(|_, bytes| {
        sleep(Duration::from_secs(bytes.len() as u64) / BYTES_A_SECOND);
        Fate::Pass
    });
    let mut connection = raw::dial(&key, &relay.address).await;
    let application = Application { is_controller: true, ..raw::application("c1") };
    connection.queue(&Request::Resume { application, leaf: None }).unwrap();
    // A member would be heard out, and then told that this is no statement.
    let answer = connection.ask::<_, Response>(&Blob::from(vec![0; 600_000])).await;
    assert!(answer.is_err(), "{answer:?}");
}
