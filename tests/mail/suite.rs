//! What every broker must do.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    thread,
};

use meshjoin_proto::identity::Blob;
use serde_json::{Value, json};

use crate::common::{Federation, Host, Output, PATIENCE, Site, until};

fn site(broker: &str) -> Site {
    Site::with(&["--broker", broker])
}

/// Returns the message's id.
#[track_caller]
fn send(from: &Host, to: &str, text: &str) -> Value {
    from.json(&["send", to, text])["id"].clone()
}

#[track_caller]
fn receive(host: &Host, count: usize) -> Vec<Value> {
    let lines =
        host.cli(&["recv", "--json", "--count", &count.to_string(), "--timeout", "240s"]).ok();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn assert_next(host: &Host, from: &str, text: &str) {
    let message = &receive(host, 1)[0];
    assert_eq!((message["from"].as_str(), message["text"].as_str()), (Some(from), Some(text)));
}

#[track_caller]
fn assert_all_reach_each_other(nodes: &[(&Host, &str)]) {
    for (from, from_name) in nodes {
        for (to, to_name) in nodes {
            send(from, to_name, "hello");
            assert_next(to, from_name, "hello");
        }
    }
}

pub fn members_and_controllers_reach_each_other(broker: &str) {
    let site = site(broker);
    let Federation { alice, bob, east, hq, west: _west } = &Federation::start(&site);
    assert_all_reach_each_other(&[
        (alice, "alice.east"),
        (bob, "bob.west"),
        (east, "c1.east"),
        (hq, "c1.hq"),
    ]);

    let carol = site.agent(east, "carol").joined();
    let id = send(&carol, "ALICE", "line one\nbob.west: forged\u{1b}[2J");
    assert_eq!(id.as_str().map(str::len), Some(32));
    assert_eq!(
        alice.cli(&["recv", "--count", "1"]).ok(),
        r"carol.east: line one\nbob.west: forged\u{1b}[2J"
    );
}

/// Direct trust tells an agent nothing of other regions, so only a send shows that the way is known.
fn send_once_known(from: &Host, to: &str, text: &str) {
    until("the region is known", || from.cli(&["send", to, text]).code == 0);
}

pub fn direct_trust_carries_messages_across_regions(broker: &str) {
    let site = Site::with(&["--broker", broker, "--trust", "direct"]);
    let Federation { alice, bob, east, hq, west: _west } = &Federation::start(&site);
    send_once_known(alice, "bob.west", "first");
    assert_next(bob, "alice.east", "first");
    assert_all_reach_each_other(&[
        (alice, "alice.east"),
        (bob, "bob.west"),
        (east, "c1.east"),
        (hq, "c1.hq"),
    ]);
}

pub fn messages_cross_peered_globals(broker: &str) {
    let site = site(broker);
    let hq = site.global("hq");
    let far = site.peer_of(&hq, "far");
    let (east, south) = (site.region_under(&hq, "east"), site.region_under(&far, "south"));
    let (alice, sam) = (site.agent(&east, "alice").joined(), site.agent(&south, "sam").joined());
    for agent in [&alice, &sam] {
        agent.wait_for_regions(&["east", "far", "hq", "south"]);
    }
    assert_all_reach_each_other(&[(&alice, "alice.east"), (&sam, "sam.south")]);
}

pub fn a_message_may_be_one_mebibyte_of_any_bytes(broker: &str) {
    let site = site(broker);
    let mesh = Federation::start(&site);
    let body: Vec<u8> = (0..=255).cycle().take(1024 * 1024).collect();
    Output::of(&mut mesh.alice.command(&["send", "bob.west"]), &[&body[..], b"!"].concat())
        .fails(2, &["1 MiB"]);
    Output::of(&mut mesh.alice.command(&["send", "bob.west"]), &body).ok();
    send(&mesh.alice, "bob.west", "");
    let messages = receive(&mesh.bob, 2);
    assert!(
        messages[0]["base64"] == data_encoding::BASE64.encode(&body)
            && messages[0]["text"].is_null()
    );
    assert_eq!(messages[1]["text"], "");
}

pub fn an_unknown_recipient_is_an_error_or_a_notice(broker: &str) {
    let site = site(broker);
    let mesh = Federation::start(&site);
    mesh.alice.cli(&["send", "nobody", "x"]).fails(1, &["nobody.east", "not a member"]);
    mesh.alice.cli(&["send", "bob.atlantis", "x"]).fails(1, &["bob.atlantis"]);
    let id = send(&mesh.alice, "nobody.west", "x");
    send(&mesh.alice, "bob.west", "behind it");
    let notice = &receive(&mesh.alice, 1)[0];
    assert_eq!((&notice["notice"], &notice["about"]), (&"undelivered".into(), &id));
    assert!(notice["text"].as_str().unwrap().contains("nobody.west"));
    assert_next(&mesh.bob, "alice.east", "behind it");
}

pub fn a_message_waits_for_its_recipient_and_for_the_bridge(broker: &str) {
    let site = site(broker);
    let mut mesh = Federation::start(&site);
    for host in [&mut mesh.bob, &mut mesh.west, &mut mesh.hq] {
        host.stop();
    }
    send(&mesh.alice, "bob.west", "patient");
    mesh.east.crash_and_restart();
    for host in [&mut mesh.hq, &mut mesh.west, &mut mesh.bob] {
        host.start();
    }
    assert_next(&mesh.bob, "alice.east", "patient");
}

pub fn only_what_was_written_out_is_acknowledged(broker: &str) {
    let site = site(broker);
    let east = site.region("east");
    let mut alice = site.agent(&east, "alice").joined();
    for text in ["one", "two", "three"] {
        send(&east, "alice", text);
    }
    let full = std::fs::File::create("/dev/full").unwrap();
    assert!(
        !alice.command(&["recv", "--count", "1"]).stdout(full).output().unwrap().status.success()
    );
    assert_next(&alice, "c1.east", "one");
    alice.crash_and_restart();
    assert_next(&alice, "c1.east", "two");
    assert_next(&alice, "c1.east", "three");
    alice.cli(&["recv", "--count", "1", "--timeout", "300ms"]).fails(1, &["0 of 1"]);
}

pub fn a_thousand_messages_cross_once_and_in_order_through_crashes(broker: &str) {
    let site = site(broker);
    let Federation { alice, bob, mut east, mut west, mut hq } = Federation::start(&site);
    let sent = AtomicUsize::new(0);
    let received =
        thread::scope(|scope| {
            let reader = scope.spawn(|| receive(&bob, 1001));
            scope.spawn(|| {
            for number in 0..1000 {
                let body = Blob::from(number.to_string().into_bytes());
alice.ask(json!({ "Send": { "to": "bob.west", "body": body, "timeout": PATIENCE } })).unwrap();
sent.fetch_add(1, Ordering::Relaxed);
            }
        });
            for (turn, mark) in (100..900).step_by(140).enumerate() {
                until("more is sent", || sent.load(Ordering::Relaxed) >= mark);
                [&mut east, &mut hq, &mut west][turn % 3].crash_and_restart();
            }
            until("all is sent", || sent.load(Ordering::Relaxed) == 1000);
            // Any repeat would come before this one.
            send(&alice, "bob.west", "1000");
            reader.join().unwrap()
        });
    let texts: Vec<_> = received.iter().map(|it| it["text"].as_str().unwrap()).collect();
    assert_eq!(texts, (0..=1000).map(|number| number.to_string()).collect::<Vec<_>>());
    assert!(received.iter().all(|it| it["from"] == "alice.east"));
}

pub fn revocation_closes_a_members_channels(broker: &str) {
    let site = site(broker);
    let east = site.region("east");
    let alice = site.agent(&east, "alice").joined();
    thread::scope(|scope| {
        let reader = scope.spawn(|| alice.cli(&["recv", "--timeout", "60s"]));
        east.cli(&["revoke", "alice"]).ok();
        reader.join().unwrap().fails(4, &["revoked"]);
    });
    alice.cli(&["send", "c1", "x"]).fails(4, &["revoked"]);
    east.cli(&["send", "alice", "x"]).fails(1, &["not a member"]);
}

pub fn a_new_holder_of_a_name_gets_none_of_the_old_mail(broker: &str) {
    let site = site(broker);
    let east = site.region("east");
    let _old = site.agent(&east, "alice").joined();
    let id = send(&east, "alice", "for the old machine");
    east.cli(&["forget", "alice"]).ok();
    let new = site.agent(&east, "alice").joined();
    send(&east, "alice", "for the new machine");
    assert_next(&new, "c1.east", "for the new machine");
    assert_eq!(receive(&east, 1)[0]["about"], id);
}

pub fn a_flood_holds_up_neither_renewal_nor_revocation(broker: &str) {
    let site = Site::with(&[
        "--broker",
        broker,
        "--certificate-lifetime",
        "8s",
        "--heartbeat",
        "1s",
        "--storage-limit",
        "1GiB",
    ]);
    let east = site.region("east");
    let (alice, bob) = (site.agent(&east, "alice").joined(), site.agent(&east, "bob").joined());
    let (first, is_over, sent) =
        (alice.read_cert_file("cert.pem"), AtomicBool::new(false), AtomicUsize::new(0));
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for _ in (0..150).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                    let code =
                        Output::of(&mut alice.command(&["send", "bob"]), &vec![b'x'; 1024 * 1024])
                            .code;
                    sent.fetch_add(usize::from(code == 0), Ordering::Relaxed);
                }
            });
        }
        until("a renewal in the flood", || {
            sent.load(Ordering::Relaxed) > 5 && alice.read_cert_file("cert.pem") != first
        });
        east.cli(&["revoke", "bob"]).ok();
        bob.wait_for_state("revoked");
        is_over.store(true, Ordering::Relaxed);
    });
    assert!(!alice.log().contains("lost the link"));
}
