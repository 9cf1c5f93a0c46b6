//! Nothing is issued to, or trusted from, a peer that cheats.

use std::{path::Path, sync::Arc, thread::sleep, time::Duration};

use meshjoin::{Refusal, Secret, Tier, TrustMode};
use meshjoin_agent::transport::{Acceptor, Connection, Dialer};
use meshjoin_proto::{
    gate::Purpose,
    identity::{Blob, PrivateKey},
    join::Progress,
    trust::{Terms, profile},
    wire::{
        Application, Credentials, Frame, Issued, LeafKey, LeafRequest, Question, Request, Response,
        Verdict,
    },
};
use parking_lot::Mutex;
use tokio::net::TcpListener;

use crate::common::{
    Host, Site,
    raw::{self, application, dial, new_key, now, present, proof, without_pin},
    relay::{Fate, Relay},
    until,
};

#[track_caller]
fn assert_nothing_came_of_it(parent: &Host, joiner: &Host) {
    assert_eq!(parent.members().len(), 0);
    assert!(
        !Path::new(&joiner.cert_file("cert.pem")).exists()
            && !Path::new(&joiner.cert_file("bundle.pem")).exists()
    );
}

/// A server with any certificates, which answers each request as `answer` says.
struct Impostor {
    address: String,
    heard: Arc<Mutex<Vec<Request>>>,
}

impl Impostor {
    async fn start<F>(
        key: &PrivateKey,
        chain: &[Blob],
        answer: impl Fn(Request) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Response> + Send,
    {
        let (acceptor, listener) =
            (Acceptor::new(key, chain), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let impostor =
            Self { address: listener.local_addr().unwrap().to_string(), heard: Arc::default() };
        let heard = impostor.heard.clone();
        tokio::spawn(async move {
            while let Ok((tcp, from)) = listener.accept().await {
                let Ok(mut connection) = acceptor.accept(tcp, from).await else { continue };
                while let Ok(request) = connection.recv::<Request>().await {
                    heard.lock().push(request.clone());
                    let response = answer(request);
                    connection.queue(&response.await).unwrap();
                }
            }
        });
        impostor
    }

    /// With a well-formed controller's chain for a region of its own making, called `east`.
    async fn of_east<F: Future<Output = Response> + Send>(
        answer: impl Fn(Request) -> F + Send + 'static,
    ) -> Self {
        let own = raw::Controller::new("east", TrustMode::RegionalCa);
        Self::start(&own.key, &own.chain, answer).await
    }
}

#[test]
fn a_wrong_secret_and_another_tiers_secret_get_nothing() {
    let site = Site::new();
    let hq = site.global("hq");
    for secret in
        [Secret::generate().expose_token().to_string(), hq.token("region"), hq.token("global")]
    {
        let joiner = site.agent(&hq, "web1").with_secret("agent", &secret);
        joiner.join().fails(4, &["refused the secret", "token show"]);
        assert_nothing_came_of_it(&hq, &joiner);
    }
    let region = site
        .controller("region", "east")
        .with_secret("region", &hq.token("agent"))
        .with(&["--parent", &hq.address]);
    region.join().fails(4, &["refused the secret"]);
    assert_eq!(hq.status()["regions"], serde_json::json!(["hq"]));
}

#[tokio::test]
async fn a_secret_admits_only_the_role_of_its_tier() {
    let site = Site::new();
    let hq = site.global("hq");
    let (seal, mut connection) =
        (raw::seal(&hq.token("region"), Tier::Region), dial(&new_key(), &hq.address).await);
    let as_agent = proof(&seal, &connection, &application("web1"));
    assert!(matches!(
        present(&mut connection, &seal, as_agent).await,
        Some(Err(Refusal::Invalid(_)))
    ));
    assert_eq!(hq.members().len(), 0);
}

#[tokio::test]
async fn a_recorded_join_is_worth_nothing_on_another_connection() {
    let site = Site::new();
    let east = site.region("east");
    let (seal, key) = (raw::seal(&east.token("agent"), Tier::Agent), new_key());
    let mut original = dial(&key, &east.address).await;
    let recorded = proof(&seal, &original, &application("web1"));
    for replayer in [new_key(), key] {
        assert_eq!(
            present(&mut dial(&replayer, &east.address).await, &seal, recorded.clone()).await,
            None
        );
    }
    assert_eq!(east.members().len(), 0);
    assert!(matches!(present(&mut original, &seal, recorded).await, Some(Ok(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_middle_that_ends_tls_cannot_relay_a_join() {
    let site = Site::new();
    let east = site.region("east");
    let address = east.address.clone();
    let middle = Impostor::of_east(move |request| {
        let address = address.clone();
        async move { dial(&new_key(), &address).await.ask(&request).await.unwrap() }
    })
    .await;
    let joiner = site
        .host("web1")
        .with_secret("agent", &without_pin(&east.token("agent")))
        .with(&["--parent", &middle.address]);
    joiner.join().fails(4, &[]);
    assert!(matches!(middle.heard.lock()[..], [Request::Query(_), ..]));
    assert_nothing_came_of_it(&east, &joiner);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_parent_must_prove_the_secret_too() {
    let site = Site::new();
    let east = site.region("east");
    let mirror = |request| async {
        match request {
            Request::Join(sealed) | Request::Query(sealed) => Response::Sealed(sealed),
            _ => Response::Denied,
        }
    };
    let unsealed = |_| async { Response::Verdict(Err(Refusal::Revoked)) };
    let (token, chain) = (east.token("agent"), dial(&new_key(), &east.address).await.peer.chain);
    let stolen_key = (token.clone(), 5, "did not prove the secret");
    let own_key = (without_pin(&token), 4, "refused the secret");
    for (impostor, (secret, code, words)) in [
        (Impostor::start(&east.key(), &chain, mirror).await, &stolen_key),
        (Impostor::start(&east.key(), &chain, unsealed).await, &stolen_key),
        (Impostor::of_east(mirror).await, &own_key),
    ] {
        let joiner =
            site.host("web1").with_secret("agent", secret).with(&["--parent", &impostor.address]);
        joiner.join().fails(*code, &[words]);
        assert_nothing_came_of_it(&east, &joiner);
    }
}

/// Takes minutes through [`slow_way_to`]. A query, whose answer must be short, gets none.
async fn endless_answer(request: Request) -> Response {
    if matches!(request, Request::Query(_)) {
        std::future::pending::<()>().await;
    }
    let seal = raw::seal(&Secret::generate().expose_token(), Tier::Agent);
    Response::Sealed(seal.request(Purpose::Join, &[0; 32], &Blob::from(vec![0; 3_000_000])))
}

fn slow_way_to(impostor: &Impostor) -> Relay {
    let relay = Relay::to(&impostor.address);
    relay.set_rule(|_, bytes| {
        sleep(Duration::from_secs(bytes.len() as u64) / 32_000);
        Fate::Pass
    });
    relay
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stranger_cannot_hold_a_join_that_has_no_pin() {
    let site = Site::new();
    let east = site.region("east");
    let (first, second) =
        (Impostor::of_east(endless_answer).await, Impostor::of_east(endless_answer).await);
    let secret = without_pin(&east.token("agent"));
    let roster = |address: &str| {
        site.file("roster.json", format!(r#"{{"nodes": [{{"id": "c1", "addr": "{address}"}}]}}"#))
    };
    let was_only_queried =
        |it: &Impostor| it.heard.lock().iter().all(|it| matches!(it, Request::Query(_)));

    let relay = slow_way_to(&first);
    let joiner = site.host("web1").with_secret("agent", &secret);
    let joiner = joiner.with(&["--roster-file", &roster(&relay.address)]);
    joiner.join_briefly().fails(3, &[]);
    assert!(was_only_queried(&first));

    let relay = slow_way_to(&second);
    roster(&relay.address);
    let joiner = joiner.started();
    joiner.wait_for_problem("has not finished its answer");
    roster(&east.address);
    joiner.wait_for_state("joined");
    assert!(was_only_queried(&second));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stranger_gets_no_more_time_for_a_long_succession() {
    let site = Site::new();
    let (east, other) = (site.region("east"), site.region("other"));
    other.cli(&["ca", "rotate", "--now"]).ok();
    let chain = dial(&new_key(), &other.address).await.peer.chain;
    let impostor = Impostor::start(&other.key(), &chain, endless_answer).await;
    let relay = slow_way_to(&impostor);
    let joiner = site.agent(&east, "web1").without("--parent").with(&["--parent", &relay.address]);
    joiner.started().wait_for_problem("went silent");
    assert_eq!(impostor.heard.lock()[0], Request::Succession);
}

#[test]
fn a_trickle_of_forged_bytes_keeps_no_link_alive() {
    let site = Site::with(&["--heartbeat", "500ms"]);
    let east = site.region("east");
    let relay = Relay::to(&east.address);
    let web1 = site.agent(&east, "web1").without("--parent");
    let web1 = web1.with(&["--parent", &relay.address]).joined();
    relay.set_rule(|_, _| Fate::Drop);
    // The start of a TLS record of 16 KiB.
    relay.inject(&[23, 3, 3, 0x40, 0]);
    until("both ends give up", || {
        relay.inject(&[0]);
        web1.log().contains("lost the link") && east.members()["web1"] == "offline"
    });
}

#[test]
fn a_byte_that_is_altered_on_the_way_ends_the_connection() {
    let site = Site::new();
    let east = site.region("east");
    let relay = Relay::to(&east.address);
    for (at, direction) in [(40, true), (700, true), (90, false), (1500, false)] {
        relay.set_rule(move |to_server, bytes| {
            if to_server == direction {
                bytes[at.min(bytes.len() - 1)] ^= 1;
            }
            Fate::Pass
        });
        let joiner =
            site.agent(&east, "web1").without("--parent").with(&["--parent", &relay.address]);
        joiner.configured(&["join", "--timeout", "700ms"]).fails(3, &[]);
        assert_nothing_came_of_it(&east, &joiner);
    }
}

#[test]
fn a_parent_with_the_secret_but_not_the_pinned_key_is_not_joined() {
    for trust in ["regional-ca", "direct"] {
        let site = Site::with(&["--trust", trust]);
        let token = site.region("east").token("agent");
        let impostor = site.controller("region", "east").with_secret("agent", &token).started();
        let joiner = site.agent(&impostor, "web1").with_secret("agent", &token);
        joiner.join().fails(5, &["the token pins"]);
        assert_nothing_came_of_it(&impostor, &joiner);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nobody_can_pose_as_a_parent_with_the_files_in_certs_dir() {
    for trust in ["regional-ca", "direct"] {
        let site = Site::with(&["--trust", trust]);
        let east = site.region("east");
        let ca = dial(&new_key(), &east.address).await.peer.chain.remove(1);
        for holder in [&site.agent(&east, "mallory").joined(), &east] {
            let chain = [holder.certificates("cert.pem").remove(0), ca.clone()];
            let impostor =
                Impostor::start(&holder.leaf_key(), &chain, |_| async { Response::Denied }).await;
            let joiner = site
                .agent(&east, "web1")
                .without("--parent")
                .with(&["--parent", &impostor.address]);
            joiner.join().fails(5, &["not for a controller's mesh port"]);
            assert_eq!(*impostor.heard.lock(), []);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_its_own_verified_parent_changes_a_members_state() {
    let site = Site::new();
    let mut east = site.region("east");
    let member = site.agent(&east, "web1");
    member.join().ok();
    east.stop();
    let impostor = Impostor::of_east(|_| async { Response::Verdict(Err(Refusal::Revoked)) }).await;
    let member = member.without("--parent").with(&["--parent", &impostor.address]);
    member.join_briefly().fails(5, &["not its keys"]);
    assert_eq!(
        (member.status()["state"].as_str(), impostor.heard.lock().len()),
        (Some("joined"), 0)
    );
}

async fn resume(mut connection: Connection, name: &str, leaf: Option<Blob>) -> Option<Response> {
    connection.ask(&Request::Resume { application: application(name), leaf }).await.ok()
}

#[tokio::test]
async fn a_members_certificate_is_nothing_without_its_key() {
    let site = Site::new();
    let east = site.region("east");
    let member = site.agent(&east, "web1");
    member.join().ok();
    let leaf = member.certificates("cert.pem");
    let borrowed = raw::dial_with(&Dialer::new(&new_key(), &leaf), &east.address).await;
    assert_eq!(resume(borrowed, "web1", None).await, None);
    let stranger =
        resume(dial(&new_key(), &east.address).await, "web1", leaf.first().cloned()).await;
    assert_eq!(stranger, Some(Response::Verdict(Err(Refusal::UnknownMember))));
    assert!(matches!(
        resume(dial(&member.key(), &east.address).await, "web1", None).await,
        Some(Response::Verdict(Ok(_)))
    ));

    let public = [east.certificates("cert.pem"), east.certificates("bundle.pem")].concat();
    let impostor = Impostor::start(&new_key(), &public, |_| async { Response::Denied }).await;
    assert!(
        Dialer::anonymous(&new_key())
            .unwrap()
            .dial(&impostor.address.parse().unwrap(), &Progress::default())
            .await
            .is_err()
    );
}

#[tokio::test]
async fn a_revoked_key_stays_out_with_or_without_a_secret() {
    let site = Site::new();
    let east = site.region("east");
    let member = site.agent(&east, "web1");
    member.join().ok();
    east.cli(&["forget", "web1"]).ok();
    assert_eq!(
        resume(dial(&member.key(), &east.address).await, "web1", None).await,
        Some(Response::Verdict(Err(Refusal::Revoked)))
    );
    let (seal, mut connection) =
        (raw::seal(&east.token("agent"), Tier::Agent), dial(&member.key(), &east.address).await);
    let again = proof(&seal, &connection, &application("web2"));
    assert_eq!(present(&mut connection, &seal, again).await, Some(Err(Refusal::Revoked)));
}

#[tokio::test]
async fn a_controller_cannot_join_with_another_regions_statement() {
    let site = Site::new();
    let hq = site.global("hq");
    let [own, victim] = [(); 2].map(|()| raw::Controller::new("east", TrustMode::RegionalCa));
    let (seal, mut connection) = (
        raw::seal(&hq.token("region"), Tier::Region),
        raw::dial_with(&Dialer::new(&own.key, &own.chain), &hq.address).await,
    );
    connection
        .queue(&Request::Join(proof(
            &seal,
            &connection,
            &Application { is_controller: true, ..application("c1") },
        )))
        .unwrap();
    let statement = victim.authority.statement().signed().clone();
    let Ok(Response::Sealed(sealed)) = connection.ask(&Credentials { statement }).await else {
        panic!()
    };
    let verdict: Verdict =
        seal.open_reply(Purpose::Join, &connection.peer.exporter, &sealed).unwrap();
    assert!(matches!(verdict, Err(Refusal::Invalid(_))));
    assert_eq!(hq.members().len(), 0);
}

#[tokio::test]
async fn a_dead_token_is_refused_before_any_large_frame() {
    let site = Site::new();
    let hq = site.global("hq");
    let token = hq.cli(&["token", "create", "--tier", "region", "--ttl", "1ms"]).ok();
    let (seal, mut connection) =
        (raw::seal(&token, Tier::Region), dial(&new_key(), &hq.address).await);
    let without_credentials =
        proof(&seal, &connection, &Application { is_controller: true, ..application("c1") });
    assert_eq!(
        present(&mut connection, &seal, without_credentials).await,
        Some(Err(Refusal::TokenExpired))
    );
}

async fn linked(parent: &Host, key: &PrivateKey, name: &str) -> Connection {
    let (seal, mut connection) =
        (raw::seal(&parent.token("agent"), Tier::Agent), dial(key, &parent.address).await);
    let request = proof(&seal, &connection, &application(name));
    present(&mut connection, &seal, request).await.unwrap().unwrap();
    connection
}

async fn renew(link: &mut Connection, request: LeafRequest) -> Result<Issued, Refusal> {
    let Ok(Frame::Renewed(outcome)) = link.ask(&Frame::Renew(request)).await else { panic!() };
    outcome
}

#[tokio::test]
async fn a_leaf_is_only_for_a_new_key_that_its_member_holds() {
    let site = Site::new();
    let (east, key, other) = (site.region("east"), new_key(), new_key());
    let mut link = linked(&east, &key, "mallory").await;
    let own = LeafKey::prove(&new_key(), key.id()).unwrap();
    let requests = [
        (LeafKey { key: other.public(), ..own.clone() }, false),
        (LeafKey::prove(&other, new_key().id()).unwrap(), false),
        (LeafKey::prove(&key, key.id()).unwrap(), false),
        (own, true),
    ];
    for (request, is_good) in requests {
        assert_eq!(renew(&mut link, LeafRequest::Sign(request)).await.is_ok(), is_good);
    }
}

#[tokio::test]
async fn in_direct_trust_a_member_can_pin_only_its_own_leaf() {
    let site = Site::with(&["--trust", "direct"]);
    let (east, key, hour) = (site.region("east"), new_key(), std::time::Duration::from_secs(3600));
    let mut link = linked(&east, &key, "mallory").await;
    let agent = |name| raw::identity(meshjoin::Holder::Agent, name, "east");
    let offers = [
        (agent("alice"), new_key(), hour, false),
        (raw::identity(meshjoin::Holder::Controller, "mallory", "east"), new_key(), hour, false),
        (agent("mallory"), key.clone(), hour, false),
        (agent("mallory"), new_key(), 48 * hour, false),
        (agent("mallory"), new_key(), hour, true),
    ];
    for (identity, key, lifetime, is_good) in offers {
        let leaf =
            profile::direct_leaf(&identity, &key, &[], &Terms::new(0, now(), lifetime)).unwrap();
        let outcome = renew(&mut link, LeafRequest::Pin(leaf)).await;
        assert_eq!(outcome.is_ok(), is_good, "{identity}");
    }
}

#[tokio::test]
async fn a_pong_counts_the_links_that_came_since_the_last() {
    let site = Site::new();
    let east = site.region("east");
    let mut first = linked(&east, &new_key(), "web1").await;
    let _second = linked(&east, &new_key(), "web2").await;
    let pong = first.ask(&Frame::Ping { latency_us: 0 }).await.unwrap();
    assert!(matches!(pong, Frame::Pong { links: 2, .. }), "{pong:?}");
}

#[tokio::test]
async fn a_member_cannot_give_orders() {
    let site = Site::new();
    let east = site.region("east");
    site.agent(&east, "alice").join().ok();
    let question = Question::Revoke {
        by: None,
        id: [0; 16],
        name: "alice".parse().unwrap(),
        free_name: true,
        age_ms: None,
        keep_secret: true,
    };
    assert!(
        linked(&east, &new_key(), "mallory")
            .await
            .ask::<_, Frame>(&Frame::Ask { id: 1, question })
            .await
            .is_err()
    );
    assert_eq!(east.members()["alice"], "offline");
}

#[tokio::test]
async fn a_stranger_gets_small_frames_and_few_answers() {
    let site = Site::new();
    let east = site.region("east");
    let padded = |len| Some(Blob::from(vec![0; len]));
    assert!(resume(dial(&new_key(), &east.address).await, "web1", padded(3000)).await.is_some());
    assert_eq!(resume(dial(&new_key(), &east.address).await, "web1", padded(5000)).await, None);
    let mut connection = dial(&new_key(), &east.address).await;
    assert!(connection.ask::<_, Response>(&Request::Succession).await.is_ok());
    assert!(connection.ask::<_, Response>(&Request::Succession).await.is_err());
}
