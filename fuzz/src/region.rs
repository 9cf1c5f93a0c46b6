//! The region `east`, with fixed keys so that a finding can be replayed. They protect nothing.

use std::{
    net::IpAddr,
    sync::{Arc, LazyLock},
    time::Duration,
};

use meshjoin_proto::{
    identity::{Blob, Holder, Identity, KeyId, PrivateKey, Time, TrustMode},
    trust::{
        Serial, Statement, Terms, lineage,
        profile::{self, SigningCa},
    },
    wire::{Anchor, Introduction, Relation, SignedStatement, StatementBody, Succession},
};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// CA 0, CA 1, and a node.
pub static KEYS: LazyLock<[PrivateKey; 3]> = LazyLock::new(|| [1, 2, 3].map(key));

/// The P-256 key whose scalar is this byte, 32 times.
fn key(byte: u8) -> PrivateKey {
    const PKCS8_HEADER: &[u8] = b"\x30\x41\x02\x01\x00\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\
        \x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x04\x27\x30\x25\x02\x01\x01\x04\x20";
    let der = [PKCS8_HEADER, &[byte; 32]].concat();
    PrivateKey::from_pem(&pem::encode(&pem::Pem::new("PRIVATE KEY", der))).unwrap()
}

pub fn now() -> Time {
    Time::from_seconds(1_800_000_000)
}

pub fn terms() -> Terms {
    Terms { serial: Serial([0x42; 16]), ..Terms::new(0, now(), YEAR / 365) }
}

/// One of each kind of holder. The controller is first.
pub fn identities() -> [Identity; 3] {
    let west = Holder::Region("west".parse().unwrap());
    [(Holder::Controller, "c1"), (Holder::Agent, "web1"), (west, "c2")].map(|(holder, name)| {
        Identity {
            holder,
            name: name.parse().unwrap(),
            region: "east".parse().unwrap(),
            domain: "mesh.internal".parse().unwrap(),
        }
    })
}

/// The CA with this number, named for the region of `identity`.
pub fn ca(identity: &Identity, number: u32) -> SigningCa<'_> {
    let Identity { domain, region, .. } = identity;
    SigningCa { domain, region, number, key: &KEYS[number as usize] }
}

/// A leaf of the node's key from CA 0.
pub fn leaf(identity: &Identity, addresses: &[IpAddr]) -> Blob {
    ca(identity, 0).sign_leaf(identity, KEYS[2].public(), addresses, &terms()).unwrap()
}

pub fn direct_leaf(identity: &Identity) -> Blob {
    profile::direct_leaf(identity, &KEYS[2], &[], &terms()).unwrap()
}

/// A new region, the same after a rollover and a revocation, and one in direct trust.
pub fn statements() -> [Arc<SignedStatement>; 3] {
    let [controller, ..] = identities();
    let Identity { domain, region, .. } = controller.clone();
    let anchor = |number| {
        let (ca, revoked) = (ca(&controller, number), [(terms().serial, now())]);
        Anchor {
            certificate: ca.certificate(now(), now() + YEAR).unwrap(),
            crl: Some(ca.crl(1, revoked.into_iter(), now(), now() + YEAR).unwrap()),
        }
    };
    let root = |key: &PrivateKey| Succession { key: key.public(), endorsement: Blob::default() };
    let successor = lineage::endorse(&domain, &region, 1, &KEYS[0], KEYS[1].public()).unwrap();
    let founded = StatementBody {
        entries: Vec::new(),
        domain,
        region,
        trust: TrustMode::RegionalCa,
        generation: 5,
        issued_at: now(),
        lineage: vec![root(&KEYS[0])],
        anchors: vec![anchor(0)],
        renew_below: 0,
        revoked: [KeyId([7; 20])].into(),
        introductions: Default::default(),
    };
    let child = Introduction { root: KeyId([9; 20]), relation: Relation::Child };
    let rotated = StatementBody {
        generation: 6,
        lineage: vec![root(&KEYS[0]), successor],
        anchors: vec![anchor(0), anchor(1)],
        renew_below: 1,
        revoked: [KeyId([7; 20]), KeyId([8; 20])].into(),
        introductions: [("west".parse().unwrap(), child)].into(),
        ..founded.clone()
    };
    let direct = StatementBody {
        trust: TrustMode::Direct,
        lineage: vec![root(&KEYS[2])],
        anchors: vec![Anchor { certificate: direct_leaf(&controller), crl: None }],
        ..founded.clone()
    };
    [(founded, 0), (rotated, 1), (direct, 2)]
        .map(|(body, signer)| Statement::sign(body, &KEYS[signer]).unwrap().into())
}
