//! The configuration of the server that a region's members use.
//!
//! NATS does not check reply subjects, so in a shared account a member could have the server
//! publish anywhere for it. Each member therefore has an account of its own, which reaches the
//! streams only through imports that have its name in them.

use std::{collections::BTreeMap, net::SocketAddr};

use data_encoding::HEXLOWER;
use meshjoin_proto::{
    identity::{Blob, Identity, Label, PrivateKey, PublicKey},
    trust::{Leaf, Statement},
};
use rcgen::PublicKeyData;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    member_index::Member,
    plan::Plan,
    program::Version,
    topics::{HEARD, SAID},
};
use crate::{
    layout::{Queue, RELOADED, REQUESTS},
    protocol::MAX_PAYLOAD,
};

/// It holds the streams, and its one user is the controller.
const SHARED: &str = "MAIL";
/// Each stream's limit is reserved against this. The controller watches the disk instead.
const NO_RESERVATION: u64 = 1 << 62;
const MAX_CONNECTIONS: u32 = 16;
const MAX_SUBSCRIPTIONS: u32 = 4096;

/// What the region's certificates are checked against, without those that members pin.
pub(super) fn own_anchors(home: &Statement, leaf: &Leaf) -> Vec<Blob> {
    let mut anchors = anchors(home);
    if leaf.is_self_signed() && !anchors.contains(&leaf.der) {
        anchors.push(leaf.der.clone());
    }
    anchors
}

pub(super) fn anchors(statement: &Statement) -> Vec<Blob> {
    statement.anchors.iter().map(|it| it.certificate.clone()).collect()
}

pub(super) fn plan(
    listen: SocketAddr,
    version: Version,
    home: &Statement,
    (leaf, key): (&Leaf, &PrivateKey),
    own_keys: &[PublicKey],
    members: &BTreeMap<Label, Member>,
) -> Plan {
    let (controller, mut plan) = (&leaf.identity, Plan::new(&leaf.identity.dns_name()));
    let mut anchors = own_anchors(home, leaf);
    anchors.extend(members.values().flat_map(|it| it.pinned_leaves.clone()));
    let mut tls = plan.tls("members", (leaf, key), anchors);
    tls["verify_and_map"] = true.into();
    // The server maps by name and reads no CRL. Without the pins, the unexpired certificate of a
    // forgotten member would log in as whoever has its name now.
    let live =
        members.values().flat_map(|it| &it.keys).filter(|(serial, _)| !home.lists_serial(*serial));
    tls["pinned_certs"] =
        live.map(|(_, key)| *key).chain(own_keys.iter().copied()).map(pin).collect();

    let config = &mut plan.config;
    config["listen"] = listen.to_string().into();
    config["tls"] = tls;
    config["max_payload"] = MAX_PAYLOAD.into();
    // A member that is slowly sending hears only these pings, and cannot answer them until it is done.
    (config["ping_interval"], config["ping_max"]) = ("15s".into(), 20.into());
    config["jetstream"] = json!({ "store_dir": ".", "max_file_store": NO_RESERVATION });
    if version.can_sync_each_write() {
        config["jetstream"]["sync_interval"] = "always".into();
    }
    config["accounts"][SHARED] = shared_account(controller);
    for (name, member) in members {
        // By key, since a reload cuts a connection whose name has moved to another account.
        config["accounts"][format!("member-{}", member.id)] = account(name, controller);
    }
    plan
}

fn pin(key: PublicKey) -> String {
    HEXLOWER.encode(&Sha256::digest(key.subject_public_key_info()))
}

/// What a node publishes on, and the subjects with its name that the shared account sees.
fn stamped(node: &Label) -> [(&'static str, String); 2] {
    [("mail.>", format!("from.{node}.>")), ("pub.>", format!("said.{node}.>"))]
}

fn shared_account(controller: &Identity) -> Value {
    json!({
        "jetstream": "enabled",
        "users": [{ "user": controller.dns_name() }],
        "mappings": BTreeMap::from(stamped(&controller.name)),
        "exports": [
            { "service": REQUESTS },
            { "service": SAID },
            { "stream": HEARD },
            { "stream": RELOADED },
            { "service": "$JS.API.CONSUMER.MSG.NEXT.*.*", "response_type": "stream" },
            { "service": "$JS.API.CONSUMER.INFO.*.*" },
            { "service": "$JS.ACK.>" },
            { "service": "nowhere.>" },
        ],
    })
}

fn account(name: &Label, controller: &Identity) -> Value {
    let inbox = Queue::Inbox(name.clone());
    let calls = ["MSG.NEXT", "INFO"].map(|verb| inbox.consumer_call(verb));
    let reading = [calls, inbox.acknowledgements()].concat();
    let service = |local: &str, subject: &str| json!({ "service": { "account": SHARED, "subject": subject }, "to": local });
    let (mut publish, mut imports) = (Vec::new(), Vec::new());
    let unchanged = reading.iter().map(|subject| (subject.as_str(), subject.clone()));
    for (local, subject) in unchanged.chain(stamped(name)) {
        publish.push(local);
        imports.push(service(local, &subject));
    }
    imports.extend(
        [HEARD, RELOADED].map(|it| json!({ "stream": { "account": SHARED, "subject": it } })),
    );
    // It takes the place of the whole JetStream API, which the server gives every other account.
    imports.push(service("$JS.API.>", "nowhere.>"));
    json!({
        "users": [{
            "user": format!("{name}.{}.{}", controller.region, controller.domain),
            "permissions": { "publish": publish, "subscribe": ["_INBOX.>", HEARD] },
        }],
        "imports": imports,
        "limits": {
            "max_connections": MAX_CONNECTIONS,
            "max_subscriptions": MAX_SUBSCRIPTIONS,
            "max_payload": MAX_PAYLOAD,
        },
    })
}

/// Whether the list of trusted subjects, which the server sends in every handshake, is close to
/// the 64 KiB that TLS allows.
pub(super) fn is_crowded(members: &BTreeMap<Label, Member>, controller: &Identity) -> bool {
    const SUBJECT_FRAMING: usize = 37;
    let shared = SUBJECT_FRAMING
        + 2 * controller.region.as_str().len()
        + 1
        + controller.domain.as_str().len();
    let sizes =
        members.iter().map(|(name, it)| it.pinned_leaves.len() * (shared + name.as_str().len()));
    sizes.sum::<usize>() > 56 * 1024
}
