//! A peer that speaks the protocol by hand, to say what an honest node never would.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use meshjoin::{Holder, Identity, Secret, Tier, Time, TrustMode};
use meshjoin_agent::transport::{Connection, Dialer};
use meshjoin_proto::{
    gate::{Purpose, Seal},
    identity::{Blob, PrivateKey},
    join::Progress,
    trust::{Authority, CaConfig},
    wire::{Application, Hello, MEMBER_FRAME_LIMIT, Request, Response, Sealed, Verdict},
};

use super::Host;

pub fn now() -> Time {
    SystemTime::now().into()
}

pub fn new_key() -> PrivateKey {
    PrivateKey::generate().unwrap()
}

pub fn identity(holder: Holder, name: &str, region: &str) -> Identity {
    Identity {
        holder,
        name: name.parse().unwrap(),
        region: region.parse().unwrap(),
        domain: Default::default(),
    }
}

pub fn ca_config(region: &str, trust: TrustMode) -> CaConfig {
    CaConfig {
        identity: identity(Holder::Controller, "c1", region),
        trust,
        addresses: Vec::new(),
        certificate_lifetime: Duration::from_secs(3600),
        ca_lifetime: Duration::from_secs(4 * 3600),
    }
}

/// The controller `c1` of a region that exists only in the test.
pub struct Controller {
    pub key: PrivateKey,
    pub config: CaConfig,
    pub authority: Authority,
    pub chain: Vec<Blob>,
}

impl Controller {
    pub fn new(region: &str, trust: TrustMode) -> Self {
        let (key, config) = (new_key(), ca_config(region, trust));
        let authority = Authority::found(&config, now()).unwrap();
        Self {
            chain: authority.listener_chain(&config, key.public(), now()).unwrap(),
            key,
            config,
            authority,
        }
    }
}

/// A CA's key, as someone with a copy of the ledger has it.
pub fn ca_key(authority: &Authority, number: u64) -> Option<PrivateKey> {
    let stored = serde_json::to_value(authority).unwrap();
    let ca = stored["cas"].as_array().unwrap().iter().find(|ca| ca["number"] == number)?;
    Some(PrivateKey::from_pem(ca["key"].as_str().unwrap()).unwrap())
}

pub fn application(name: &str) -> Application {
    Application {
        accept_from: Vec::new(),
        hello: Hello::own(),
        name: name.parse().unwrap(),
        name_is_explicit: true,
        instance: rand::random(),
        heartbeat_ms: 5000,
        is_controller: false,
        roams: false,
        holds: None,
        voucher: None,
        leaf_key: None,
        was_dismissed: false,
        replaces: None,
    }
}

pub fn without_pin(token: &str) -> String {
    Secret { pin: None, ..token.parse().unwrap() }.expose_token().to_string()
}

pub fn seal(token: &str, tier: Tier) -> Seal {
    Seal::new(token.parse::<Secret>().unwrap().key, tier)
}

pub async fn dial_with(dialer: &Dialer, address: &str) -> Connection {
    let mut connection =
        dialer.dial(&address.parse().unwrap(), &Progress::default()).await.unwrap();
    connection.set_frame_limit(MEMBER_FRAME_LIMIT);
    connection
}

pub async fn dial(key: &PrivateKey, address: &str) -> Connection {
    dial_with(&Dialer::anonymous(key).unwrap(), address).await
}

pub fn proof(seal: &Seal, connection: &Connection, application: &Application) -> Sealed {
    seal.request(Purpose::Join, &connection.peer.exporter, application)
}

/// `None` if the gate stays shut.
pub async fn present(connection: &mut Connection, seal: &Seal, proof: Sealed) -> Option<Verdict> {
    match connection.ask(&Request::Join(proof)).await.unwrap() {
        Response::Sealed(sealed) => {
            Some(seal.open_reply(Purpose::Join, &connection.peer.exporter, &sealed).unwrap())
        }
        response => {
            assert_eq!(response, Response::Denied);
            None
        }
    }
}

impl Host {
    /// The member key.
    pub fn key(&self) -> PrivateKey {
        PrivateKey::from_pem(&fs::read_to_string(self.state_dir.join("node.key")).unwrap()).unwrap()
    }

    pub fn leaf_key(&self) -> PrivateKey {
        PrivateKey::from_pem(&self.read_cert_file("key.pem")).unwrap()
    }

    /// The certificates in one of its files.
    pub fn certificates(&self, file: &str) -> Vec<Blob> {
        pem::parse_many(self.read_cert_file(file))
            .unwrap()
            .iter()
            .map(|it| it.contents().into())
            .collect()
    }
}
