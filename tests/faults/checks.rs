//! What must hold after any fault.

use std::collections::BTreeSet;

use meshjoin::KeyId;
use meshjoin_agent::store::StateDir;
use meshjoin_proto::{
    identity::{PrivateKey, PublicKey},
    state::StoredState,
    trust::Leaf,
};
use serde_json::Value;

use crate::common::{Host, until};

pub fn record(host: &Host) -> StoredState {
    StateDir::peek(&host.state_dir).unwrap().unwrap_or_default()
}

pub fn id(host: &Host) -> KeyId {
    record(host).id.unwrap()
}

/// The certificate is for the key beside it, and a CA in the bundle has signed it.
#[track_caller]
pub fn assert_whole_identity(host: &Host) {
    let place = host.state_dir.display();
    let certificate = pem::parse(host.read_cert_file("cert.pem")).unwrap();
    let leaf = Leaf::read(certificate.contents().into()).unwrap();
    let key = PrivateKey::from_pem(&host.read_cert_file("key.pem")).unwrap();
    assert!(leaf.key == key.public(), "{place}: cert.pem is not for key.pem");
    assert_ne!(key.id(), id(host), "{place}: key.pem is the member key");
    let has_signed = |anchor: &pem::Pem| {
        let (_, anchor) = x509_parser::parse_x509_certificate(anchor.contents()).unwrap();
        leaf.is_signed_by(PublicKey::from_spki(anchor.public_key().raw).unwrap())
    };
    let bundle = pem::parse_many(host.read_cert_file("bundle.pem")).unwrap();
    assert!(bundle.iter().any(has_signed), "{place}: no CA in bundle.pem has signed cert.pem");
}

/// The controller's row for this key.
#[track_caller]
pub fn member(controller: &Host, id: KeyId) -> Option<Value> {
    let members = controller.json(&["members"]);
    members.as_array().unwrap().iter().find(|it| it["id"] == id.to_string()).cloned()
}

pub fn knows_as_revoked(host: &Host, id: KeyId) -> bool {
    record(host).bundle.unwrap().regions().any(|region| region.statement.has_revoked(id))
}

/// Reads the inbox until all of `expected` have come. Others may come too, but none twice.
#[track_caller]
pub fn receive(host: &Host, expected: &BTreeSet<String>) -> BTreeSet<String> {
    let mut received = BTreeSet::new();
    until(&format!("{} gets {expected:?}", host.state_dir.display()), || {
        let missing = expected.difference(&received).count().to_string();
        if missing != "0" {
            let output = host.cli(&["recv", "--json", "--count", &missing, "--timeout", "5s"]);
            for line in output.stdout.lines() {
                let message: Value = serde_json::from_str(line).unwrap();
                let text = message["text"].as_str().unwrap().to_owned();
                assert!(received.insert(text), "it came twice: {line}");
            }
        }
        received.is_superset(expected)
    });
    received
}
