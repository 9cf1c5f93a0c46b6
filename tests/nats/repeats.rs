//! Batches that come over a bridge a second time.

use meshjoin::{MailError, MessageId, MessageKind};
use meshjoin_proto::wire::{self, Letter};

use crate::{
    common::{Host, embedded::soon, raw::now},
    nats::{
        clients::Raw,
        misbehaving::{leaf, take_over},
        next_line, send, site,
    },
};

fn letter(to: &str, text: &str) -> Letter {
    Letter {
        id: MessageId::new(now()),
        from: "m.east".parse().unwrap(),
        to: to.parse().unwrap(),
        kind: MessageKind::Ordinary,
        age_ms: 0,
        hops: 0,
        body: text.as_bytes().into(),
    }
}

async fn bridge(east: &Host, hq: &Host) -> Raw {
    let mut raw = soon("it is admitted", async || leaf(east, hq, "region_east").await.ok()).await;
    raw.say("LS+ >\r\n").await.unwrap();
    while !raw.heard.contains("LS+ bridge.hq") {
        raw.hear().await.unwrap();
    }
    raw
}

/// Which of them are stored. The others find the inbox full.
async fn hand_over(bridge: &mut Raw, letters: &[&Letter]) -> Vec<bool> {
    let answer = bridge
        .request(
            "LMSG",
            "bridge.hq",
            "_INBOX.x",
            &wire::encode(&letters.iter().copied().cloned().collect::<Vec<_>>()),
        )
        .await;
    let outcomes: Vec<Option<MailError>> = wire::decode(&answer).unwrap();
    assert!(outcomes.iter().flatten().all(|it| matches!(it, MailError::Full(_))), "{outcomes:?}");
    outcomes.iter().map(Option::is_none).collect()
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_refused_letter_does_not_land_behind_a_later_one() {
    let site = site(&["--storage-limit", "100KiB"]);
    let mut hq = site.global("hq");
    let mut east = site.region_under(&hq, "east");
    take_over(&mut east, &hq);
    let large = "x".repeat(60_000);
    send(&hq, "c1", &large);
    let [a, b, c] = [&large, &large, "small"].map(|text| letter("c1.hq", text));
    let mut raw = bridge(&east, &hq).await;
    assert_eq!(hand_over(&mut raw, &[&a, &b, &c]).await, [false, false, true]);
    next_line(&hq);
    assert_eq!(hand_over(&mut raw, &[&letter("c1.east", "another outbox's")]).await, [true]);
    assert_eq!(hand_over(&mut raw, &[&a, &b, &c]).await, [false, false, true]);

    hq.crash_and_restart();
    let mut raw = bridge(&east, &hq).await;
    assert_eq!(hand_over(&mut raw, &[&a]).await, [false]);
    assert_eq!(hand_over(&mut raw, &[&b, &c]).await, [false, true]);
    send(&hq, "c1", "end");
    assert!(std::iter::repeat_with(|| next_line(&hq)).any(|it| it == "m.east: small"));
    assert_eq!(next_line(&hq), "c1.hq: end");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_message_gets_one_notice_whoever_writes_it() {
    let site = site(&[]);
    let hq = site.global("hq");
    let mut east = site.region_under(&hq, "east");
    take_over(&mut east, &hq);
    let kind = MessageKind::Undelivered(MessageId::new(now()));
    let first = Letter { kind, ..letter("c1.hq", "first") };
    let again = Letter { from: "c2.east".parse().unwrap(), ..first.clone() };
    let other = Letter { kind, ..letter("c1.hq", "the same id to another recipient") };
    hand_over(&mut bridge(&east, &hq).await, &[&first, &again, &other]).await;
    assert!(next_line(&hq).contains("first"));
    assert!(next_line(&hq).contains("another recipient"));
}
