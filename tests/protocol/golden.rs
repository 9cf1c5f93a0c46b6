//! The bytes of protocol version 2. A change here breaks every node that is already out there.

use std::{fmt::Debug, sync::Arc};

use data_encoding::HEXLOWER;
use meshjoin::{
    DiscoveryNode, KeyId, MailError, MessageId, MessageKind, Refusal, Role, Secret, SecretId,
    SecretKey, Text, Tier, Time, TrustMode,
};
use meshjoin_proto::{
    control::{commands::Command, inventory::Listing},
    gate::{Purpose, Seal},
    identity::{Blob, OperatorRole, PublicKey},
    trust::Serial,
    wire::{
        self, Aging, Ancestry, Anchor, Answer, Application, Backing, Binding, BrokerOffer, Call,
        Credentials, Datagram, DelegatedCa, Delegation, Difference, DoubtedKey, Doubts,
        Endorsement, Entry, Facts, Fingerprint, Frame, Gap, Hello, Introduction, Issued, JwtKey,
        LeafKey, LeafRequest, Letter, Mail, Member, MemberState, Naming, PROBE_LEN, Permit,
        Position, Question, Rank, RankedKey, Recovery, RecoveryKey, RecoveryKeys, Relation,
        Relayed, Replica, Reply, Request, Response, Revocation, RevokedKey, RevokedName,
        RevokedSerial, Root, Sealed, SecretState, SecretTag, Service, ServiceHolder, ServiceTerms,
        SignedStatement, StatementBody, Succession, Unread, Voucher, VoucherBody, Welcome, Wire,
    },
};

/// `name hex`, one a line.
const VECTORS: &str = include_str!("../../docs/protocol-vectors.txt");

fn blob(byte: u8) -> Blob {
    vec![byte; 2].into()
}

fn label(text: &str) -> meshjoin::Label {
    text.parse().unwrap()
}

fn encoded<T: Wire + PartialEq + Debug>(value: T) -> Vec<u8> {
    let bytes = wire::encode(&value);
    assert_eq!(wire::decode::<T>(&bytes).unwrap(), value);
    bytes
}

pub fn samples() -> Vec<(&'static str, Vec<u8>)> {
    let (clock, root, id) =
        (Time::from_seconds(1_800_000_000), KeyId([0xaa; 20]), MessageId([0xdd; 16]));
    let secret = Secret { key: SecretKey::from_bytes(&[7; 20]).unwrap(), pin: Some(root) };
    let seal = Seal::new(secret.key.clone(), Tier::Agent);
    let (key, position) =
        (PublicKey::from_point(&[4; 65]).unwrap(), Position { era: 1, run: 2, count: 3 });
    let vouched = VoucherBody {
        member: root,
        name: label("web1"),
        secret: Some(SecretId([0xbb; 8])),
        admitted_by: None,
        joined_at: clock,
        named_at: clock,
        issued_at: clock,
        position,
        believed_from: Some(Rank { restore: 7, number: 8 }),
        operator: Some(OperatorRole::Admin),
        labels: "role=ops".parse().unwrap(),
        labelled_at: None,
        keys_until: clock,
        gap: Some(Gap { from: clock, to: clock }),
    };
    let voucher = Voucher { body: encoded(vouched).into(), signer: key, signature: blob(4) };
    let issued = Issued { leaf: Some(blob(5)), voucher: Some(voucher.clone()) };
    let application = Application {
        accept_from: vec!["*.hq".parse().unwrap()],
        hello: Hello { version: Text::new("1.2.3"), abilities: vec![1], needs: Vec::new() },
        name: label("web1"),
        name_is_explicit: true,
        instance: 1,
        heartbeat_ms: 5000,
        is_controller: false,
        roams: false,
        holds: Some(position),
        voucher: None,
        leaf_key: None,
        was_dismissed: false,
        replaces: Some(root),
    };
    let sealed = Sealed { tier: Tier::Region, secret: SecretId([0xbb; 8]), ciphertext: blob(1) };
    let address = "0.0.0.0:32005".parse().unwrap();
    let node = DiscoveryNode {
        tier: Tier::Agent,
        role: Role::Region,
        region: label("east"),
        name: label("c1"),
        root,
        address,
        advertised: Vec::new(),
        members: Some(300),
    };
    let restore = Succession {
        key,
        endorsement: blob(4),
        recovery: Some(Recovery { number: 1_800_000_000, is_stolen: true, by: key }),
    };
    let lineage =
        vec![Succession { key, endorsement: Blob::default(), recovery: None }, restore.clone()];
    let recovery = RecoveryKeys {
        keys: vec![RecoveryKey { key, registered_at: clock, consent: blob(4), handover: None }],
        backings: vec![Backing { ca: key, recovery_key: root, signature: blob(4) }],
    };
    let terms = ServiceTerms {
        labels: "role=db".parse().unwrap(),
        selected: vec![root],
        holders: vec![ServiceHolder { name: label("web1"), id: Some(root) }],
        dns: vec!["db.example.com".parse().unwrap()],
        ips: vec![[10, 0, 0, 5].into()],
        user: Some("postgres".parse().unwrap()),
        lifetime_s: None,
    };
    let permit =
        Permit { root, pattern: "10.0.0.0/24".parse().unwrap(), since: clock, is_ended: false };
    let naming = Naming {
        services: vec![Service { name: label("db"), since: clock, terms: Some(terms) }],
        permits: vec![permit],
        ended_until: Time::default(),
    };
    let delegation = Delegation {
        ca: DelegatedCa { region: label("west"), lineage: root, number: 1, key, not_after: clock },
        patterns: Vec::new(),
        since: clock,
        renewed_at: clock,
        not_after: clock,
        seen: (Rank::default(), 2),
        revoked_at: None,
        certificate: Some(blob(2)),
    };
    let top = Root {
        certificate: blob(2),
        crl: blob(3),
        endorsement: Some(Endorsement { since: clock, chain: vec![blob(2)], not_after: clock }),
        aged_until: clock,
        delegations: vec![delegation],
    };
    let facts = Facts {
        position,
        recheck: 4,
        lifetime_s: 86_400,
        believed_from: Some(RankedKey { rank: Rank { restore: 0, number: 1 }, key: root }),
        missed: Vec::new(),
        recovery: Default::default(),
        needs_backup: true,
        bindings: vec![Binding {
            is_held: false,
            name: label("hq"),
            since: clock,
            dialled: Some((label("c1"), "hq.test".parse().unwrap())),
        }],
        secrets: vec![SecretState {
            tier: Tier::Agent,
            tag: SecretTag::of(&secret.key, Tier::Agent, root),
            since: clock,
            closed_at: None,
            is_suspended: false,
            is_ended: false,
        }],
        keys_until: clock,
        agings: vec![Aging { era: 1, until: clock, signed_at: clock, is_early: true }],
        serials_until: clock,
        names: vec![RevokedName { name: label("web1"), at: clock, era: 1 }],
        keys: vec![RevokedKey { key: root, at: clock, is_name_free: true, operator: None }],
        serials: vec![RevokedSerial {
            serial: Serial([0x42; 16]),
            ca: 1,
            at: clock,
            not_after: clock,
        }],
        naming,
        strict: vec![blob(2)],
        root: Some(top),
        jwt_keys: vec![JwtKey { ca: root, key }],
        doubts: Doubts {
            all_at: Some(clock),
            keys: [(root, DoubtedKey { at: clock, approved_in: Some(7) })].into(),
        },
    };
    let difference = Difference {
        region: label("hq"),
        base: Fingerprint([0xcc; 16]),
        result: Fingerprint([0xee; 16]),
        steps: vec![blob(8)],
    };
    let body = StatementBody {
        domain: Default::default(),
        region: label("east"),
        trust: TrustMode::RegionalCa,
        generation: 2,
        issued_at: clock,
        lineage: lineage.clone(),
        anchors: vec![Anchor { certificate: blob(2), crl: Some(blob(3)) }],
        renew_below: 0,
        revoked: [root].into(),
        introductions: [(label("hq"), Introduction { root, relation: Relation::Parent })].into(),
        entries: vec![Entry { kind: 9, value: blob(7) }],
    };
    let statement = Arc::new(SignedStatement { body, signature: blob(4) });
    let holds = vec![(label("east"), Fingerprint([0xcc; 16]))];
    let broker = BrokerOffer::Nats { client_port: 4222, bridge_port: None };
    let admission = Welcome {
        hello: Hello { version: Text::new("1.2.3"), abilities: vec![1], needs: Vec::new() },
        name: label("web1"),
        issued: issued.clone(),
        statement: None,
        holds: holds.clone(),
        advertised: Vec::new(),
        clock,
        heartbeat_ms: 5000,
        certificate_lifetime_s: 86_400,
        broker,
    };
    let (from, to) =
        ("web1.east".parse().unwrap(), "db1.west".parse::<meshjoin::FullName>().unwrap());
    let letter = Letter {
        id,
        from,
        to: to.clone(),
        kind: MessageKind::Ordinary,
        age_ms: 3,
        hops: 1,
        body: blob(6),
    };
    let probe =
        Datagram::Probe { nonce: [1; 16], challenge: seal.request(Purpose::Probe, &[1; 16], &()) };
    vec![
        ("token", secret.expose_token().as_bytes().into()),
        ("stretched-key", "x".repeat(32).parse::<Secret>().unwrap().key.expose().into()),
        ("secret-id", seal.id().0.into()),
        ("datagram-network-probe", Datagram::NetworkProbe { nonce: [1; 16] }.to_bytes()),
        (
            "datagram-network-reply",
            Datagram::NetworkReply { nonce: [1; 16], node: node.clone() }.to_bytes(),
        ),
        ("datagram-probe", probe.to_bytes()),
        (
            "datagram-reply",
            Datagram::Reply { nonce: [1; 16], fresh: [2; 16], node: sealed.clone() }.to_bytes(),
        ),
        ("request-succession", encoded(Request::Succession)),
        ("request-network-query", encoded(Request::NetworkQuery)),
        ("request-query", encoded(Request::Query(sealed.clone()))),
        (
            "request-join",
            encoded(Request::Join(seal.request(Purpose::Join, &[9; 32], &application))),
        ),
        ("request-resume", encoded(Request::Resume { application, leaf: Some(blob(5)) })),
        ("request-later", encoded(Request::Later(Some(restore)))),
        ("voucher", encoded(voucher)),
        ("facts", encoded(facts)),
        ("response-show", encoded(Response::Show)),
        ("credentials", encoded(Credentials { statement: statement.clone() })),
        ("response-succession", encoded(Response::Succession(Ancestry { lineage, recovery }))),
        ("response-node", encoded(Response::Node(node))),
        ("response-sealed", encoded(Response::Sealed(sealed))),
        ("response-denied", encoded(Response::Denied)),
        ("response-admitted", encoded(Response::Verdict(Ok(admission)))),
        ("response-refused", encoded(Response::Verdict(Err(Refusal::NameTaken(label("web1")))))),
        (
            "frame-renew-service",
            encoded(Frame::Renew(LeafRequest::Service(
                label("db"),
                LeafKey { key, proof: blob(4) },
            ))),
        ),
        (
            "frame-ask-resolve",
            encoded(Frame::Ask {
                id: 1,
                question: Question::Resolve {
                    name: "db.east.mesh.internal".parse().unwrap(),
                    hops: 0,
                },
            }),
        ),
        (
            "frame-ask-user",
            encoded(Frame::Ask {
                id: 2,
                question: Question::CheckUser {
                    service: label("db"),
                    user: "postgres".parse().unwrap(),
                },
            }),
        ),
        (
            "frame-ask-token",
            encoded(Frame::Ask {
                id: 3,
                question: Question::Token {
                    service: label("db"),
                    audience: vec!["reports".into()],
                },
            }),
        ),
        (
            "frame-answer-addresses",
            encoded(Frame::Answer { id: 1, answer: Answer::Addresses(vec![[10, 0, 0, 5].into()]) }),
        ),
        (
            "frame-ask-command",
            encoded(Frame::Ask {
                id: 4,
                question: Question::Command {
                    id: [0xee; 16],
                    command: Command::Label {
                        name: "web1".parse().unwrap(),
                        changes: vec!["role=web".parse().unwrap()],
                    }
                    .to_json(),
                    region: None,
                    relayed: Some(Relayed { by: label("laptop"), key: Some(root) }),
                },
            }),
        ),
        (
            "frame-answer-done",
            encoded(Frame::Answer { id: 4, answer: Answer::Done(br#"{"role":"web"}"#[..].into()) }),
        ),
        (
            "frame-ask-unread",
            encoded(Frame::Ask { id: 5, question: Question::Unread { sender: label("laptop") } }),
        ),
        (
            "frame-answer-unread",
            encoded(Frame::Answer {
                id: 5,
                answer: Answer::Unread(vec![Unread {
                    to: "web1.east".parse().unwrap(),
                    count: 2,
                    waits_in: label("east"),
                }]),
            }),
        ),
        (
            "frame-ask-inventory",
            encoded(Frame::Ask {
                id: 6,
                question: Question::Inventory(
                    Listing::of(&[Member {
                        name: label("web1"),
                        region: label("east"),
                        tier: Tier::Agent,
                        id: root,
                        state: MemberState::Offline,
                        address: Text::new("192.0.2.1:7"),
                        last_seen: clock,
                        not_after: Some(clock),
                        latency_ms: None,
                        overdue_at: Some(clock),
                        operator: None,
                        labels: "role=web".parse().unwrap(),
                        version: Some(Text::new("0.2.0")),
                        problems: vec![Text::new("a fault")],
                    }])
                    .whole()
                    .remove(0)
                    .into(),
                ),
            }),
        ),
        ("frame-problems", encoded(Frame::Problems(vec![Text::new("a fault")]))),
        ("frame-ping", encoded(Frame::Ping { latency_us: 400 })),
        ("frame-pong", encoded(Frame::Pong { clock, links: 2 })),
        ("frame-holds", encoded(Frame::Holds(holds))),
        (
            "frame-trust",
            encoded(Frame::Trust {
                statements: vec![statement],
                is_answer: true,
                differences: vec![difference],
            }),
        ),
        ("frame-renew", encoded(Frame::Renew(LeafRequest::Sign(LeafKey { key, proof: blob(4) })))),
        ("frame-renewed", encoded(Frame::Renewed(Ok(Issued { voucher: None, ..issued })))),
        ("frame-dismissed", encoded(Frame::Dismissed(Refusal::Revoked))),
        (
            "frame-ask",
            encoded(Frame::Ask {
                id: 1,
                question: Question::Revoke {
                    name: label("web1"),
                    free_name: false,
                    age_ms: Some(3),
                    keep_secret: true,
                    by: Some(label("laptop")),
                    id: [0xee; 16],
                },
            }),
        ),
        (
            "frame-answer",
            encoded(Frame::Answer {
                id: 1,
                answer: Answer::Revoked(Revocation {
                    id: Some(root),
                    secret_is_live: true,
                    secret_is_suspended: false,
                }),
            }),
        ),
        ("frame-mail", encoded(Frame::Mail { piece: blob(6), is_last: true })),
        (
            "frame-replicas",
            encoded(Frame::Replicas(vec![Replica {
                name: label("c2"),
                addresses: vec!["c2.test".parse().unwrap()],
            }])),
        ),
        (
            "mail-post",
            encoded(Mail::Call { number: 1, call: Call::Post { id, to, body: blob(6) } }),
        ),
        ("mail-forward", encoded(Mail::Call { number: 2, call: Call::Forward(vec![letter]) })),
        (
            "mail-forwarded",
            encoded(Mail::Reply {
                number: 2,
                reply: Ok(Reply::Forwarded(vec![None, Some(MailError::TooLarge)])),
            }),
        ),
    ]
}

#[test]
fn the_wire_bytes_are_those_of_the_published_vectors() {
    let line = |(name, bytes): (&str, Vec<u8>)| {
        let hex = HEXLOWER.encode(&bytes);
        // A probe's padding is left out.
        format!(
            "{name} {}\n",
            if bytes.len() == PROBE_LEN { hex.trim_end_matches("00") } else { &hex }
        )
    };
    let actual: String = samples().into_iter().map(line).collect();
    assert!(actual == VECTORS, "the bytes are now:\n{actual}");
}
