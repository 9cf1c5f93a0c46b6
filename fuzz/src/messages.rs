//! Well-formed messages of every kind that crosses the network.

use meshjoin_proto::{
    control::{commands::Command, inventory::Listing},
    gate::{Purpose, Seal},
    identity::{Blob, FullName, KeyId, Label, OperatorRole, Role, SecretKey, Text, Tier},
    trust::Statement,
    wire::{
        Answer, Application, BrokerOffer, Call, Credentials, Difference, DiscoveryNode,
        Fingerprint, Frame, Hello, Issued, LeafKey, LeafRequest, Letter, Mail, MailError, Member,
        MemberState, MessageId, MessageKind, Position, Question, Refusal, Relayed, Reply, Request,
        Response, Slot, Welcome, encode,
    },
};

use crate::region;

pub fn seal() -> Seal {
    Seal::new(SecretKey::from_bytes(&[1; 20]).unwrap(), Tier::Agent)
}

/// A controller's record, with more advertised names than a datagram holds.
pub fn node(tier: Tier) -> DiscoveryNode {
    let long_name = format!("{}.example:443", "a".repeat(60));
    DiscoveryNode {
        tier,
        role: Role::Region,
        region: label("east"),
        name: label("c1"),
        root: KeyId([9; 20]),
        address: "[::]:32005".parse().unwrap(),
        advertised: vec![long_name.parse().unwrap(); 9],
        members: (tier != Tier::Network).then_some(300),
    }
}

fn label(text: &str) -> Label {
    text.parse().unwrap()
}

pub fn handshake() -> Vec<Vec<u8>> {
    let [.., statement] = region::statements();
    let application = Application {
        accept_from: ["laptop.hq", "*.hq", "role=ops"].map(|it| it.parse().unwrap()).into(),
        hello: Hello::own(),
        name: label("web1"),
        name_is_explicit: true,
        instance: 1 << 40,
        heartbeat_ms: 5000,
        is_controller: false,
        roams: false,
        holds: Some(Position::default()),
        voucher: Some(region::voucher()),
        leaf_key: LeafKey::prove(&region::KEYS[2], KeyId([4; 20])).ok(),
        was_dismissed: true,
        replaces: Some(KeyId([4; 20])),
    };
    let admission = Welcome {
        hello: Hello::own(),
        name: label("web1"),
        issued: Issued { leaf: Some(vec![1; 8].into()), voucher: Some(region::voucher()) },
        statement: None,
        holds: vec![(label("east"), Fingerprint([3; 16]))],
        advertised: vec!["192.0.2.1:7".parse().unwrap()],
        clock: region::now(),
        heartbeat_ms: 5000,
        certificate_lifetime_s: 86_400,
        broker: BrokerOffer::Nats { client_port: 4222, bridge_port: Some(7422) },
    };
    vec![
        encode(&Request::Join(seal().request(Purpose::Join, &[0; 32], &application))),
        encode(&Request::Resume { application, leaf: Some(vec![1; 8].into()) }),
        encode(&Request::Later(statement.body.lineage.last().cloned())),
        encode(&Response::Succession(Statement::try_from(statement.clone()).unwrap().ancestry())),
        encode(&Response::Later(statement.clone())),
        encode(&Response::Node(node(Tier::Agent))),
        encode(&Response::Verdict(Ok(admission))),
        encode(&Response::Verdict(Err(Refusal::NameTaken(label("web1"))))),
        encode(&Credentials { statement }),
    ]
}

pub fn link() -> Vec<Vec<u8>> {
    let member = Member {
        name: label("web1"),
        region: label("east"),
        tier: Tier::Agent,
        id: KeyId([4; 20]),
        state: MemberState::Online,
        address: Text::new("192.0.2.1:7"),
        last_seen: region::now(),
        not_after: Some(region::now()),
        latency_ms: Some(0.5),
        overdue_at: Some(region::now()),
        operator: Some(OperatorRole::Viewer),
        labels: "role=web".parse().unwrap(),
        version: Some(Text::new("0.2.0")),
        problems: vec![Text::new("a fault")],
    };
    let revoke = Question::Revoke {
        name: label("web1"),
        free_name: true,
        age_ms: Some(70_000),
        keep_secret: true,
        by: Some(label("laptop")),
        id: [0xee; 16],
    };
    let frames = [
        Frame::Ping { latency_us: 300 },
        Frame::Pong { clock: region::now(), links: 3 },
        Frame::Holds(vec![(label("east"), Fingerprint([3; 16]))]),
        Frame::Trust {
            statements: region::statements()[2..].into(),
            is_answer: true,
            differences: vec![Difference {
                region: label("east"),
                base: Fingerprint([3; 16]),
                result: Fingerprint([4; 16]),
                steps: vec![vec![1; 8].into()],
            }],
        },
        Frame::Renew(LeafRequest::Pin(vec![1; 8].into())),
        Frame::Renewed(Err(Refusal::TryLater(Text::new("busy")))),
        Frame::Ask { id: 1, question: revoke },
        Frame::Ask {
            id: 2,
            question: Question::Resolve { name: "db.east.mesh.internal".parse().unwrap(), hops: 1 },
        },
        Frame::Ask {
            id: 3,
            question: Question::CheckUser {
                service: label("db"),
                user: "postgres".parse().unwrap(),
            },
        },
        Frame::Ask {
            id: 4,
            question: Question::Token { service: label("db"), audience: vec!["a".into()] },
        },
        Frame::Answer { id: 2, answer: Answer::Addresses(vec![[10, 0, 0, 1].into()]) },
        Frame::Ask {
            id: 5,
            question: Question::Command {
                id: [5; 16],
                command: Command::Label {
                    name: "web1".parse().unwrap(),
                    changes: vec!["role=web".parse().unwrap()],
                }
                .to_json(),
                region: Some(label("east")),
                relayed: Some(Relayed { by: label("laptop"), key: Some(KeyId([4; 20])) }),
            },
        },
        Frame::Ask {
            id: 6,
            question: Question::Inventory(
                Listing::of(std::slice::from_ref(&member)).whole().remove(0).into(),
            ),
        },
        Frame::Problems(member.problems.clone()),
        Frame::Answer { id: 1, answer: Answer::Members(vec![member]) },
        Frame::Mail { piece: vec![1; 8].into(), is_last: true },
    ];
    frames.iter().map(encode).collect()
}

pub fn mail() -> Vec<Vec<u8>> {
    let (id, body) = (MessageId([5; 16]), Blob::from(&b"hello"[..]));
    let to = FullName { node: label("web1"), region: label("east") };
    let letter = Letter {
        id,
        from: to.clone(),
        to: to.clone(),
        kind: MessageKind::Undelivered(id),
        age_ms: 9,
        hops: 1,
        body: body.clone(),
    };
    let calls = [
        Call::Post { id, to: to.clone(), body },
        Call::Acknowledge(vec![Slot { seq: 1, id }]),
        Call::Forward(vec![letter.clone()]),
    ];
    let replies = [Ok(Reply::Letters(vec![(1, letter)])), Err(MailError::UnknownRecipient(to))];
    let calls = calls.map(|call| encode(&Mail::Call { number: 1, call }));
    let replies = replies.map(|reply| encode(&Mail::Reply { number: 1, reply }));
    calls.into_iter().chain(replies).collect()
}
