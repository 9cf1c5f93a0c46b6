//! A member and a region that say what they like to the built-in broker.

use meshjoin::{MailError, MessageId, MessageKind, Tier, TrustMode};
use meshjoin_agent::transport::{Connection, Dialer};
use meshjoin_proto::{
    gate::Purpose,
    wire::{
        self, Application, Call, Credentials, Frame, Letter, Mail, Reply, Request, Response, Slot,
    },
};

use crate::common::{
    Federation, Host, Site,
    raw::{self, now},
};

async fn member(parent: &Host, name: &str) -> Connection {
    let (seal, mut connection) = (
        raw::seal(&parent.token("agent"), Tier::Agent),
        raw::dial(&raw::new_key(), &parent.address).await,
    );
    let proof = raw::proof(&seal, &connection, &raw::application(name));
    raw::present(&mut connection, &seal, proof).await.unwrap().unwrap();
    connection
}

pub async fn controller(global: &Host, tier: Tier, region: &str) -> Connection {
    let (raw::Controller { key, chain, authority, .. }, seal) = (
        raw::Controller::new(region, TrustMode::RegionalCa),
        raw::seal(&global.token(tier.as_str()), tier),
    );

    let dialer = Dialer::new(&key, &chain);
    let mut connection = raw::dial_with(&dialer, &global.address).await;
    let application = Application { is_controller: true, ..raw::application("c1") };
    connection
        .queue(&Request::Join(seal.request(Purpose::Join, &connection.peer.exporter, &application)))
        .unwrap();
    let admitted =
        connection.ask(&Credentials { statement: authority.statement().signed().clone() }).await;
    assert!(matches!(admitted, Ok(Response::Sealed(_))));
    connection
}

/// `None` if the controller hangs up.
async fn call(connection: &mut Connection, call: Call) -> Option<Result<Reply, MailError>> {
    let piece = wire::encode(&Mail::Call { number: 1, call }).into();
    connection.queue(&Frame::Mail { piece, is_last: true }).unwrap();
    loop {
        if let Frame::Mail { piece, .. } = connection.recv().await.ok()?
            && let Mail::Reply { reply, .. } = wire::decode(&piece).unwrap()
        {
            return Some(reply);
        }
    }
}

fn letter(from: &str, to: &str) -> Letter {
    let (from, to) = (from.parse().unwrap(), to.parse().unwrap());
    Letter {
        id: MessageId::new(now()),
        from,
        to,
        kind: MessageKind::Ordinary,
        age_ms: 0,
        hops: 0,
        body: b"raw"[..].into(),
    }
}

fn post(id: MessageId, to: &str) -> Call {
    Call::Post { id, to: to.parse().unwrap(), body: b"raw"[..].into() }
}

fn next_line(host: &Host) -> String {
    host.cli(&["recv", "--count", "1", "--timeout", "60s"]).ok()
}

#[tokio::test]
async fn a_member_cannot_forge_a_sender_or_read_or_purge_another_inbox() {
    let site = Site::new();
    let east = site.region("east");
    let alice = site.agent(&east, "alice").joined();
    let mut mallory = member(&east, "mallory").await;
    let id = east.json(&["send", "alice", "private"])["id"].as_str().unwrap().parse().unwrap();
    east.cli(&["send", "mallory", "her own"]).ok();

    let forged = call(&mut mallory, Call::Forward(vec![letter("c1.east", "alice.east")])).await;
    assert!(matches!(forged, Some(Err(MailError::Refused(_)))));
    let Some(Ok(Reply::Letters(seen))) = call(&mut mallory, Call::Fetch { after: 0 }).await else {
        panic!()
    };
    assert_eq!(seen.iter().map(|(_, it)| &it.body[..]).collect::<Vec<_>>(), [b"her own"]);
    call(&mut mallory, Call::Acknowledge((0..10).map(|seq| Slot { seq, id }).collect()))
        .await
        .unwrap()
        .unwrap();
    call(&mut mallory, post(MessageId::new(now()), "alice.east")).await.unwrap().unwrap();

    assert_eq!([next_line(&alice), next_line(&alice)], ["c1.east: private", "mallory.east: raw"]);
}

#[tokio::test]
async fn a_member_that_stops_reading_holds_up_nobody_else() {
    let site = Site::new();
    let east = site.region("east");
    let mut mallory = member(&east, "mallory").await;
    for _ in 0..50 {
        crate::common::Output::of(&mut east.command(&["send", "mallory"]), &vec![0; 256 * 1024])
            .ok();
        let calls = std::iter::once(Call::Fetch { after: 0 })
            .chain((0..8).map(|_| post(MessageId::new(now()), "mallory.east")));
        for call in calls {
            mallory
                .queue(&Frame::Mail {
                    piece: wire::encode(&Mail::Call { number: 1, call }).into(),
                    is_last: true,
                })
                .unwrap();
        }
        // It returns as soon as all is written, before it would read.
        let _ = mallory.pump().await;
    }
    east.cli(&["send", "c1", "still served"]).ok();
    assert_eq!(next_line(&east), "c1.east: still served");
}

#[tokio::test]
async fn a_repeat_is_dropped_but_nobody_can_suppress_anothers_id() {
    let site = Site::new();
    let east = site.region("east");
    let (mut mallory, mut alice, id) =
        (member(&east, "mallory").await, member(&east, "alice").await, MessageId::new(now()));
    call(&mut mallory, post(id, "c1.east")).await.unwrap().unwrap();
    for _ in 0..2 {
        call(&mut alice, post(id, "c1.east")).await.unwrap().unwrap();
    }
    east.cli(&["send", "c1", "end"]).ok();
    assert_eq!(
        [(); 3].map(|()| next_line(&east)),
        ["mallory.east: raw", "alice.east: raw", "c1.east: end"]
    );
}

#[tokio::test]
async fn a_region_or_peer_cannot_speak_for_another_or_touch_its_mail() {
    let site = Site::new();
    let mesh = Federation::start(&site);
    let far = site.peer_of(&mesh.hq, "far");
    for (tier, name) in [(Tier::Region, "evil"), (Tier::Global, "worse")] {
        let mut rogue = controller(&mesh.hq, tier, name).await;
        let letters = ["alice.east", "c1.hq", "c1.far", &format!("m.{name}")]
            .map(|from| letter(from, "bob.west"));
        let Some(Ok(Reply::Forwarded(outcomes))) =
            call(&mut rogue, Call::Forward(letters.into())).await
        else {
            panic!()
        };
        assert_eq!(
            outcomes.iter().map(Option::is_some).collect::<Vec<_>>(),
            [true, true, true, false]
        );
        assert_eq!(next_line(&mesh.bob), format!("m.{name}: raw"));
        assert_eq!(call(&mut rogue, Call::Fetch { after: 0 }).await, None);
    }
    drop(far);
    let mut rogue = controller(&mesh.hq, Tier::Region, "worst").await;
    assert_eq!(call(&mut rogue, Call::Acknowledge(Vec::new())).await, None);
}

#[tokio::test]
async fn a_refusal_is_repeated_after_a_batch_for_another_region() {
    let site = Site::new();
    let hq = site.global("hq");
    let _west = site.region_under(&hq, "west");
    let mut east = controller(&hq, Tier::Region, "east").await;
    let batch = vec![letter("m.east", "late.hq"), letter("m.east", "c1.hq")];
    let other = vec![letter("m.east", "c1.west")];
    let first = call(&mut east, Call::Forward(batch.clone())).await;
    assert!(matches!(&first, Some(Ok(Reply::Forwarded(it))) if it[0].is_some() && it[1].is_none()));
    call(&mut east, Call::Forward(other)).await.unwrap().unwrap();
    let _late = member(&hq, "late").await;
    assert_eq!(call(&mut east, Call::Forward(batch)).await, first);
}
