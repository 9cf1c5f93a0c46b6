//! The region `east`, with fixed keys so that a finding can be replayed. They protect nothing.

use std::{
    net::IpAddr,
    sync::{Arc, LazyLock},
    time::Duration,
};

use meshjoin_proto::{
    identity::{Blob, Holder, Identity, KeyId, Label, Pattern, PrivateKey, Tier, Time, TrustMode},
    trust::{
        Authority, CaConfig, Serial, Statement, Terms, lineage,
        profile::{self, SigningCa},
        recovery_key,
    },
    wire::{
        Aging, Anchor, Binding, DoubtedKey, Doubts, Entry, FACTS_KIND, Facts, Gap, Introduction,
        Naming, Permit, Position, Rank, RankedKey, RecoveryKeys, RegionIdentity, Relation,
        RevokedKey, RevokedName, RevokedSerial, SecretState, SecretTag, Service, ServiceHolder,
        ServiceTerms, SignedStatement, StatementBody, Succession, Voucher, VoucherBody, encode,
    },
};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// CA 0, CA 1, a node, and the recovery key.
pub static KEYS: LazyLock<[PrivateKey; 4]> = LazyLock::new(|| [1, 2, 3, 4].map(key));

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
pub fn identities() -> [Identity; 4] {
    let west = Holder::Region("west".parse().unwrap());
    [(Holder::Controller, "c1"), (Holder::Agent, "web1"), (west, "c2"), (Holder::Service, "db")]
        .map(|(holder, name)| Identity {
            holder,
            name: name.parse().unwrap(),
            region: "east".parse().unwrap(),
            domain: "mesh.internal".parse().unwrap(),
        })
}

/// The CA with this number, named for the region of `identity`.
pub fn ca(identity: &Identity, number: u64) -> SigningCa<'_> {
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

pub fn service() -> ServiceTerms {
    ServiceTerms {
        labels: "role=db".parse().unwrap(),
        selected: vec![KEYS[2].id()],
        holders: vec![ServiceHolder { name: "web1".parse().unwrap(), id: Some(KEYS[2].id()) }],
        dns: vec!["db.example.com".parse().unwrap()],
        ips: vec![[10, 0, 0, 5].into()],
        user: Some("postgres".parse().unwrap()),
        lifetime_s: Some(60),
    }
}

/// A new region, the same after a rollover and a revocation, one in direct trust, and the first after a restore.
pub fn statements() -> [Arc<SignedStatement>; 4] {
    let [controller, ..] = identities();
    let Identity { domain, region, .. } = controller.clone();
    let anchor = |number| {
        let (ca, revoked) = (ca(&controller, number), [(terms().serial, now())]);
        Anchor {
            certificate: ca.plain(&[], now(), now() + YEAR).unwrap(),
            crl: Some(ca.crl(1, revoked.into_iter(), now(), now() + YEAR).unwrap()),
        }
    };
    let root = |key: &PrivateKey| Succession {
        key: key.public(),
        endorsement: Blob::default(),
        recovery: None,
    };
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
    let of =
        RegionIdentity { domain: &founded.domain, region: &founded.region, root: KEYS[0].id() };
    let restored = StatementBody {
        lineage: vec![
            root(&KEYS[0]),
            lineage::recover(of, &KEYS[3], KEYS[1].public(), 9, false).unwrap(),
        ],
        entries: vec![Entry { kind: FACTS_KIND, value: encode(&facts(of)).into() }],
        ..founded.clone()
    };
    [(founded, 0), (rotated, 1), (direct, 2), (restored, 1)]
        .map(|(body, signer)| Statement::sign(body, &KEYS[signer]).unwrap().into())
}

fn facts(of: RegionIdentity) -> Facts {
    let (at, name, key) = (now(), "west".parse::<Label>().unwrap(), KeyId([8; 20]));
    let [controller, ..] = identities();
    let patterns = ["example.com", "10.0.0.0/24"].map(|it| it.parse::<Pattern>().unwrap());
    let strict =
        [&[][..], &patterns].map(|it| ca(&controller, 0).strict(it, at, at + YEAR).unwrap());
    let config = CaConfig {
        identity: controller,
        trust: TrustMode::RegionalCa,
        addresses: Vec::new(),
        certificate_lifetime: YEAR / 365,
        ca_lifetime: YEAR,
    };
    let naming = Naming {
        services: vec![Service { name: "db".parse().unwrap(), since: at, terms: Some(service()) }],
        permits: patterns
            .map(|pattern| Permit { root: of.root, pattern, since: at, is_ended: false })
            .into(),
        ended_until: Time::default(),
    };
    Facts {
        naming,
        strict: strict.into(),
        root: Authority::found(&config, at).unwrap().facts().root.clone(),
        missed: vec![RankedKey { rank: Rank { restore: 0, number: 1 }, key }],
        recovery: RecoveryKeys {
            keys: vec![recovery_key::register(of, &KEYS[3], None, at).unwrap()],
            backings: vec![recovery_key::back(of, &KEYS[0], KEYS[3].id()).unwrap()],
        },
        bindings: vec![Binding { name: name.clone(), since: at, dialled: None, is_held: true }],
        secrets: vec![SecretState {
            tier: Tier::Agent,
            tag: SecretTag([1; 8]),
            since: at,
            closed_at: Some(at),
            is_suspended: true,
            is_ended: false,
        }],
        names: vec![RevokedName { name, at, era: 1 }],
        keys: vec![RevokedKey { key, at, is_name_free: true, operator: None }],
        serials: vec![RevokedSerial { serial: terms().serial, ca: 0, at, not_after: at + YEAR }],
        doubts: Doubts {
            all_at: Some(at),
            keys: [(key, DoubtedKey { at, approved_in: Some(1) })].into(),
        },
        agings: vec![Aging { era: 1, until: at, signed_at: at, is_early: true }],
        ..Facts::default()
    }
}

pub fn voucher() -> Voucher {
    let (Identity { name, .. }, at) = (identities()[1].clone(), now());
    let body = VoucherBody {
        believed_from: Some(Default::default()),
        operator: None,
        labels: "role=db".parse().unwrap(),
        labelled_at: None,
        keys_until: at,
        gap: Some(Gap { from: at, to: at }),
        member: KEYS[2].id(),
        name,
        secret: None,
        admitted_by: None,
        joined_at: at,
        named_at: at,
        issued_at: at,
        position: Position::default(),
    };
    Voucher::sign(Statement::try_from(statements()[0].clone()).unwrap().identity(), &body, &KEYS[0])
        .unwrap()
}
