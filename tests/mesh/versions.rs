//! Today's nodes beside those of a later version, which has added to the protocol, and of version 1.

use std::sync::Arc;

use meshjoin::{Label, Secret, Text, Tier, Time, TrustMode};
use meshjoin_agent::transport::{Acceptor, Connection, Dialer, provider};
use meshjoin_proto::{
    choice,
    gate::{Keyring, Purpose, Seal},
    identity::KeyId,
    record,
    trust::{Statement, TrustError},
    wire::{
        self, Answer, BrokerOffer, Credentials, Entry, FIRST_CRITICAL_KIND, Frame, Hello, Issued,
        LeafKey, MEMBER_FRAME_LIMIT, Mail, Position, Reply, Request, Response, SignedStatement,
        StatementBody, Verdict, Voucher, Welcome, Wire,
    },
};
use tokio::net::TcpListener;
use tokio_rustls::TlsConnector;

use crate::common::{
    Host, Site,
    raw::{self, now},
};

/// Today's `Application`, with one more field.
struct LaterApplication {
    hello: Hello,
    name: Label,
    name_is_explicit: bool,
    instance: u64,
    heartbeat_ms: u32,
    is_controller: bool,
    roams: bool,
    holds: Option<Position>,
    voucher: Option<Voucher>,
    leaf_key: Option<LeafKey>,
    was_dismissed: bool,
    replaces: Option<KeyId>,
    colour: Option<Text>,
}

#[derive(Debug, PartialEq)]
enum LaterFrame {
    Ping { latency_us: u32, load: Option<u32> },
    Pong { clock: Time, links: u32, load: Option<u32> },
    Ask { id: u64, question: Later },
    Weather(Text),
    MustKnow,
    Unknown(u32),
}

/// A new request, question or call.
#[derive(Debug, PartialEq)]
enum Later {
    Labels { of: Label },
    Unknown(u32),
}

record! { LaterApplication { hello, name, name_is_explicit, instance, heartbeat_ms, is_controller, roams, holds, voucher,
leaf_key, was_dismissed, replaces, colour } }
choice! {
    LaterFrame {
        0 Ping { latency_us, load },
        1 Pong { clock, links, load },
        7 Ask { id, question },
        40 Weather(report),
        140 MustKnow,
    } else Unknown
}
choice! { Later { 40 Labels { of }, } else Unknown }

fn hello() -> Hello {
    Hello { version: Text::new("9.0.0"), abilities: vec![7], needs: Vec::new() }
}

fn labels() -> Later {
    Later::Labels { of: "web1".parse().unwrap() }
}

/// Its statement, with one more entry.
fn with_entry(of: &raw::Controller, kind: u32, generation: u64) -> Arc<SignedStatement> {
    let mut body = StatementBody { generation, ..of.authority.statement().signed().body.clone() };
    body.entries.push(Entry { kind, value: b"new"[..].into() });
    Arc::new(SignedStatement {
        signature: raw::ca_key(&of.authority, 0).unwrap().sign(&body.transcript()).unwrap(),
        body,
    })
}

/// Skips the frames that keep trust in step.
async fn next<T: Wire>(link: &mut Connection, is_wanted: impl Fn(&T) -> bool) -> T {
    loop {
        let frame = link.recv().await.unwrap();
        if is_wanted(&frame) {
            return frame;
        }
    }
}

/// What both ends of a link must take from a later version.
async fn talk_ahead(link: &mut Connection) {
    link.queue(&LaterFrame::Weather(Text::new("fine"))).unwrap();
    link.queue(&LaterFrame::Ask { id: 5, question: labels() }).unwrap();
    assert_eq!(
        next(link, |it| matches!(it, Frame::Answer { .. })).await,
        Frame::Answer { id: 5, answer: Answer::Unsupported }
    );
    link.queue(&LaterFrame::Ping { latency_us: 1, load: Some(3) }).unwrap();
    assert!(matches!(
        next(link, |it| matches!(it, LaterFrame::Pong { .. })).await,
        LaterFrame::Pong { load: None, .. }
    ));
}

async fn join_as_later_region(
    hq: &Host,
    own: &raw::Controller,
    statement: Arc<SignedStatement>,
) -> Connection {
    let dialer = Dialer::new(&own.key, &own.chain);
    let (mut link, seal) =
        (raw::dial_with(&dialer, &hq.address).await, raw::seal(&hq.token("global"), Tier::Global));
    assert_eq!(link.ask::<_, Response>(&labels()).await.unwrap(), Response::Unsupported);
    let application = LaterApplication {
        hello: hello(),
        name: own.config.identity.name.clone(),
        name_is_explicit: true,
        instance: 1,
        heartbeat_ms: 5000,
        is_controller: true,
        roams: false,
        holds: None,
        voucher: None,
        leaf_key: None,
        was_dismissed: false,
        replaces: None,
        colour: Some(Text::new("blue")),
    };
    link.queue(&Request::Join(seal.request(Purpose::Join, &link.peer.exporter, &application)))
        .unwrap();
    let Ok(Response::Sealed(sealed)) = link.ask(&Credentials { statement }).await else { panic!() };
    let welcome =
        seal.open_reply::<Verdict>(Purpose::Join, &link.peer.exporter, &sealed).unwrap().unwrap();
    assert_eq!(welcome.hello.version.as_str(), env!("CARGO_PKG_VERSION"));
    link
}

#[tokio::test]
async fn a_later_controller_links_and_its_statement_is_stored_and_relayed_whole() {
    let site = Site::with(&["--trust", "direct"]);
    let (mut hq, other) = (site.global("hq"), raw::Controller::new("later", TrustMode::Direct));

    let statement = with_entry(&other, 9, 1);
    let mut link = join_as_later_region(&hq, &other, statement.clone()).await;
    talk_ahead(&mut link).await;

    // A call with the number 1, of a kind that is new.
    let mut call = vec![0];
    wire::write_record(&mut call, |out| (1u64, labels()).write(out));
    link.queue(&Frame::Mail { piece: call.into(), is_last: true }).unwrap();
    let Frame::Mail { piece, .. } = next(&mut link, |it| matches!(it, Frame::Mail { .. })).await
    else {
        panic!()
    };
    assert_eq!(
        wire::decode::<Mail>(&piece).unwrap(),
        Mail::Reply { number: 1, reply: Ok(Reply::Unsupported) }
    );

    // What must be understood is refused, and the statement before it stays.
    let critical = with_entry(&other, FIRST_CRITICAL_KIND, 2);
    link.queue(&Frame::Trust {
        statements: vec![critical],
        is_answer: false,
        differences: Vec::new(),
    })
    .unwrap();
    link.queue(&LaterFrame::MustKnow).unwrap();
    while link.recv::<Frame>().await.is_ok() {}
    hq.wait_for_problem("a statement about the region later was refused");
    hq.wait_for_problem("the link of later ended");

    // From hq's disk, through a node of today, to another of the later version.
    hq.stop();
    hq.start();
    let (peer, other) =
        (site.peer_of(&hq, "peer"), raw::Controller::new("reader", TrustMode::Direct));

    let mut link =
        join_as_later_region(&peer, &other, other.authority.statement().signed().clone()).await;
    link.queue(&Frame::Holds(Vec::new())).unwrap();
    next(&mut link, |it| matches!(it, Frame::Trust { statements, .. } if statements.iter().any(|it| wire::encode(it) == wire::encode(&statement)))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn todays_agent_joins_a_later_parent() {
    let (site, other, secret) =
        (Site::new(), raw::Controller::new("later", TrustMode::Direct), Secret::generate());

    let acceptor = Acceptor::new(&other.key, &other.chain);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, token) = (
        listener.local_addr().unwrap().to_string(),
        Secret { pin: Some(other.authority.statement().root()), ..secret.clone() }.expose_token(),
    );
    let web1 = site
        .host("web1")
        .with(&["--name", "web1", "--parent", &address])
        .with_secret("agent", &token)
        .started();

    let (tcp, from) = listener.accept().await.unwrap();
    let mut link = acceptor.accept(tcp, from).await.unwrap();
    let Ok(Request::Join(sealed)) = link.recv().await else { panic!() };
    let keyring = Keyring::new([Seal::new(secret.key, Tier::Agent)]);
    let (proof, application) =
        keyring.open::<LaterApplication>(Purpose::Join, &link.peer.exporter, &sealed).unwrap();
    assert_eq!((application.colour, application.hello), (None, Hello::own()));
    let welcome = Welcome {
        hello: hello(),
        name: application.name,
        issued: Issued::default(),
        statement: Some(with_entry(&other, 9, 1)),
        holds: Vec::new(),
        advertised: Vec::new(),
        clock: now(),
        heartbeat_ms: 5000,
        certificate_lifetime_s: 3600,
        broker: BrokerOffer::Unknown(9),
    };
    link.queue(&Response::Sealed(proof.reply(&link.peer.exporter, &Verdict::Ok(welcome)))).unwrap();
    link.set_frame_limit(MEMBER_FRAME_LIMIT);
    talk_ahead(&mut link).await;
    link.queue(&Frame::Trust { statements: Vec::new(), is_answer: true, differences: Vec::new() })
        .unwrap();
    next(&mut link, |it| matches!(it, Frame::Renew(_))).await;
    link.queue(&Frame::Renewed(Ok(Issued::default()))).unwrap();
    link.pump().await.unwrap();
    web1.wait_for("a certificate", |it| it["healthy"] == true);
    web1.cli(&["send", "c1", "hello"]).fails(1, &["later meshjoin", "upgrade"]);
    link.queue(&LaterFrame::MustKnow).unwrap();
    while link.recv::<Frame>().await.is_ok() {}
    web1.wait_for_problem("the link to c1.later ended");
}

#[tokio::test]
async fn a_controller_says_that_a_node_of_version_1_has_called() {
    let site = Site::new();
    let east = site.region("east");
    for (protocol, is_named) in [("h2", false), ("meshjoin/1", true)] {
        let builder = rustls::ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap();
        let mut config =
            builder.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        let tcp = tokio::net::TcpStream::connect(&east.address).await.unwrap();
        let error = TlsConnector::from(Arc::new(config))
            .connect("east".try_into().unwrap(), tcp)
            .await
            .unwrap_err();
        // Version 1 takes this alert for another version.
        assert!(error.to_string().contains("NoApplicationProtocol"), "{error}");
        if is_named {
            east.wait_for_problem("another protocol version");
        } else {
            crate::common::until("it is counted", || east.log().contains("bad handshake"));
            assert_eq!(east.status()["problems"], serde_json::json!([]));
        }
    }
}

#[test]
fn only_a_regions_own_key_can_say_that_an_upgrade_is_needed() {
    let other = raw::Controller::new("later", TrustMode::Direct);
    let real = with_entry(&other, FIRST_CRITICAL_KIND, 1);
    assert_eq!(Statement::verify(real.clone(), &[]).err(), Some(TrustError::NeedsUpgrade));
    let (mut body, forger) = (real.body.clone(), raw::new_key());
    body.lineage.push(wire::Succession {
        key: forger.public(),
        endorsement: b"none"[..].into(),
        recovery: None,
    });
    let forged = SignedStatement { signature: forger.sign(&body.transcript()).unwrap(), body };
    assert_ne!(Statement::verify(forged.into(), &[]).unwrap_err(), TrustError::NeedsUpgrade);
}
