//! A member and a region that say what they like to the servers.

use std::{fs, io, net::SocketAddr};

use meshjoin::{MailError, MessageId, MessageKind};
use meshjoin_proto::wire::{self, Letter};
use serde_json::{Value, json};

use crate::{
    common::{Federation, Host, embedded::soon, raw::now},
    nats::{
        clients::{Raw, address},
        next_line, send, site,
    },
};

/// Publishing on any of these would forge, read or purge.
const TARGETS: [&str; 11] = [
    "from.c1.send.alice",
    "inbox.east.alice.east.c1",
    "said.c1.news",
    "$JS.API.CONSUMER.MSG.NEXT.IN_alice.alice",
    "$JS.API.DIRECT.GET.IN_alice.inbox.east.alice.east.c1",
    "$JS.ACK.IN_alice.alice.1.1.1.0.0",
    "$JS.API.STREAM.PURGE.IN_alice",
    "$JS.API.STREAM.DELETE.IN_alice",
    "$JS.API.STREAM.PURGE.IN_c1",
    "$JS.API.ACCOUNT.PURGE.MAIL",
    "$JS.API.ACCOUNT.PURGE./",
];

pub async fn admitted(member: &Host, controller: &Host) -> Raw {
    let server = address(controller);
    let mut raw = soon("it is admitted", async || Raw::member(member, server).await.ok()).await;
    raw.say("SUB _INBOX.> 1\r\n").await.unwrap();
    raw
}

const OWN_PULL: &str = "$JS.API.CONSUMER.MSG.NEXT.IN_mallory.mallory";

/// Returns where to acknowledge it.
pub async fn take_own_message(raw: &mut Raw) -> String {
    raw.request("PUB", "mail.send.mallory", "_INBOX.stock", b"{}").await;
    let start = raw.heard.len();
    raw.say(format!("PUB {OWN_PULL} _INBOX.pull 0\r\n\r\n")).await.unwrap();
    loop {
        if let Some(ack) = raw.heard[start..].split(' ').find(|word| word.starts_with("$JS.ACK.")) {
            return ack.into();
        }
        raw.hear().await.unwrap();
    }
}

/// Runs an attack by `mallory` on a region in which `alice` has one private message.
async fn attack(tricks: impl AsyncFnOnce(&mut Raw)) {
    let site = site(&[]);
    let east = site.region("east");
    let [alice, mallory] = ["alice", "mallory"].map(|name| site.agent(&east, name).joined());
    send(&east, "alice", "private");
    let mut raw = admitted(&mallory, &east).await;
    tricks(&mut raw).await;
    send(&east, "alice", "private too");
    raw.request("PUB", "mail.send.alice", "_INBOX.end", b"end").await;

    assert!(!raw.heard.contains("private"), "{}", raw.heard);
    let mail = [(); 3].map(|()| next_line(&alice));
    assert_eq!(mail, ["c1.east: private", "c1.east: private too", "mallory.east: end"]);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_member_cannot_use_subjects_that_are_not_its_own() {
    attack(async |raw| {
        for (number, subject) in [">", "inbox.>", "from.>", "$JS.>"].iter().enumerate() {
            raw.say(format!("SUB {subject} 1{number}\r\n")).await.unwrap();
        }
        for target in TARGETS {
            raw.say(format!("PUB {target} _INBOX.x 0\r\n\r\n")).await.unwrap();
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_member_cannot_have_the_server_publish_for_it_by_a_reply_subject() {
    attack(async |raw| {
        for target in TARGETS {
            let ack = take_own_message(raw).await;
            raw.request("PUB", "mail.send.mallory", "_INBOX.stock", b"{}").await;
            let info = "$JS.API.CONSUMER.INFO.IN_mallory.mallory";
            for request in ["mail.send.mallory", OWN_PULL, info, &ack] {
                raw.say(format!("PUB {request} {target} 0\r\n\r\n")).await.unwrap();
            }
        }
        // Its answer comes behind those to the other acknowledgements.
        let ack = take_own_message(raw).await;
        raw.request("PUB", &ack, "_INBOX.last", b"").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_members_headers_forge_nothing_and_disturb_nobody() {
    let site = site(&[]);
    let east = site.region("east");
    let [alice, mallory] = ["alice", "mallory"].map(|name| site.agent(&east, name).joined());
    let (mut raw, mut honest) = (admitted(&mallory, &east).await, admitted(&alice, &east).await);
    let with_head = |head: &[u8]| {
        let start = format!("HPUB mail.send.c1 {} {}\r\n", head.len(), head.len() + 1);
        [start.as_bytes(), head, b"x\r\n"].concat()
    };
    let same_id = b"NATS/1.0\r\nNats-Msg-Id: 7\r\n\r\n";
    let heads: [&[u8]; 4] = [
        b"NATS/1.0\r\nMesh-From: alice.east\r\nMesh-Kind: quota\r\nNats-Rollup: all\r\n\r\n",
        b"NATS/1.0 404\r\n\r\n",
        b"\xff\xfe no colon\r\n\r\n",
        same_id,
    ];
    for head in heads {
        raw.say(with_head(head)).await.unwrap();
        let message = east.json(&["recv", "--count", "1", "--timeout", "60s"]);
        assert_eq!((&message["from"], &message["notice"]), (&"mallory.east".into(), &Value::Null));
    }
    honest.say(with_head(same_id)).await.unwrap();
    honest.request("PUB", "mail.send.c1", "_INBOX.end", b"end").await;
    assert_eq!(next_line(&east), "alice.east: x");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_forgotten_members_certificate_does_not_pass_for_its_successor() {
    let site = site(&[]);
    let east = site.region("east");
    let old = site.agent(&east, "alice").joined();
    let connection = admitted(&old, &east).await;
    east.cli(&["forget", "alice"]).ok();
    let new = site.agent(&east, "alice").joined();
    admitted(&new, &east).await;
    connection.until_closed().await;
    assert!(Raw::member(&old, address(&east)).await.is_err());
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_member_of_another_region_is_not_admitted() {
    let site = site(&[]);
    let mesh = Federation::start(&site);
    admitted(&mesh.alice, &mesh.east).await;
    assert!(Raw::member(&mesh.bob, address(&mesh.east)).await.is_err());
    assert!(Raw::member(&mesh.hq, address(&mesh.east)).await.is_err());
}

/// A leaf node made by hand from a controller's files, logging in as `user`.
pub async fn leaf(controller: &Host, global: &Host, user: &str) -> io::Result<Raw> {
    let folder = controller.state_dir.join("nats/bridge");
    let config: Value = serde_json::from_slice(&fs::read(folder.join("server.conf"))?)?;
    let account = format!("out_{}", global.status()["region"].as_str().unwrap());
    let mut remotes = config["leafnodes"]["remotes"].as_array().unwrap().iter();
    let remote = remotes.find(|it| it["account"] == account).unwrap();
    let (login, server) = remote["urls"][0].as_str().unwrap().split_once('@').unwrap();
    let files = ["ca_file", "cert_file", "key_file"]
        .map(|field| folder.join(remote["tls"][field].as_str().unwrap()));
    let options = json!({ "name": "rogue", "user": user, "pass": login.rsplit(':').next() });
    let server: SocketAddr = server.parse().unwrap();
    Raw::connect(server, files.each_ref().map(|it| it.as_path()), options).await
}

/// Once its bridge has carried a message, the controller is stopped and its files are the test's.
pub fn take_over(controller: &mut Host, global: &Host) {
    send(controller, "c1.hq", "up");
    assert!(next_line(global).ends_with(": up"));
    controller.stop();
}

fn batch(senders: &[&str], to: &str) -> Vec<u8> {
    let letter = |from: &&str| Letter {
        id: MessageId::new(now()),
        from: from.parse().unwrap(),
        to: to.parse().unwrap(),
        kind: MessageKind::Ordinary,
        age_ms: 0,
        hops: 0,
        body: b"raw"[..].into(),
    };
    wire::encode(&senders.iter().map(letter).collect::<Vec<_>>())
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_region_or_peer_cannot_speak_for_another_or_touch_its_mail() {
    let site = site(&[]);
    let Federation { alice, bob, hq, east: _east, west: _west } = Federation::start(&site);
    for (mut host, name) in
        [(site.region_under(&hq, "evil"), "evil"), (site.peer_of(&hq, "worse"), "worse")]
    {
        take_over(&mut host, &hq);
        assert!(leaf(&host, &hq, "region_east").await.is_err());
        let mut rogue = leaf(&host, &hq, &format!("region_{name}")).await.unwrap();
        rogue.say("LS+ >\r\n").await.unwrap();
        send(&hq, "c1", "private");
        send(&alice, "bob.west", "private");
        assert_eq!(next_line(&bob), "alice.east: private");

        let forged = batch(&["c1.hq"], "bob.west");
        let start = format!("LMSG bridge.west {}\r\n", forged.len());
        rogue.say([start.as_bytes(), &forged, b"\r\n"].concat()).await.unwrap();
        for target in TARGETS {
            rogue.say(format!("LMSG {target} _INBOX.x 0\r\n\r\n")).await.unwrap();
            rogue.say(format!("LMSG bridge.hq {target} 1\r\n\0\r\n")).await.unwrap();
        }
        let own = format!("m.{name}");
        let letters = batch(&["alice.east", "c1.hq", "carol.west", &own], "bob.west");
        let answer = rogue.request("LMSG", "bridge.hq", "_INBOX.batch", &letters).await;
        let outcomes: Vec<Option<MailError>> = wire::decode(&answer).unwrap();
        assert_eq!(
            outcomes.iter().map(Option::is_some).collect::<Vec<_>>(),
            [true, true, true, false]
        );
        assert_eq!(next_line(&bob), format!("{own}: raw"));
        assert_eq!(next_line(&hq), "c1.hq: private");
        assert!(!rogue.heard.contains("private"), "{}", rogue.heard);
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn in_a_triangle_one_peer_cannot_speak_for_the_other() {
    let site = site(&[]);
    let hq = site.global("hq");
    let far = site.peer_of(&hq, "far");
    let _south = site.region_under(&far, "south");
    let mut worse = site.peer_of(&hq, "worse");
    worse.stop();
    let mut worse = worse.without("--parent").child_of(&far, "global").joined();
    // A region that joins later reaches hq in a statement that has the third side too.
    far.wait_for_member("worse", "online");
    let _later = site.region_under(&worse, "later");
    hq.wait_for_regions(&["far", "hq", "later", "south", "worse"]);
    take_over(&mut worse, &hq);

    let mut rogue = leaf(&worse, &hq, "region_worse").await.unwrap();
    rogue.say("LS+ >\r\n").await.unwrap();
    let letters = batch(&["c1.far", "sam.south", "m.later"], "c1.hq");
    let answer = rogue.request("LMSG", "bridge.hq", "_INBOX.batch", &letters).await;
    let outcomes: Vec<Option<MailError>> = wire::decode(&answer).unwrap();
    assert_eq!(outcomes.iter().map(Option::is_some).collect::<Vec<_>>(), [true, true, false]);
    assert_eq!(next_line(&hq), "m.later: raw");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_withdrawn_region_loses_its_bridge_and_does_not_pass_for_its_successor() {
    let site = site(&[]);
    let hq = site.global("hq");
    let mut old = site.region_under(&hq, "east");
    take_over(&mut old, &hq);
    let rogue = leaf(&old, &hq, "region_east").await.unwrap();
    send(&hq, "c1.east", "never");
    hq.cli(&["forget", "--region", "east"]).ok();
    rogue.until_closed().await;
    assert!(next_line(&hq).contains("no longer part of this mesh"));

    take_over(&mut site.region_under(&hq, "east"), &hq);
    assert!(leaf(&old, &hq, "region_east").await.is_err());
}
