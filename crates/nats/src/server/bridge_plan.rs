//! The configuration of the server that holds the leaf-node links.
//!
//! It is a server of its own, without JetStream. A neighbour then has no stream within reach, and
//! the restart that cuts off a revoked region disturbs no member. Each link has its own account,
//! with no import or export, so whatever arrives in it is from that neighbour.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use meshjoin_agent::link::MAX_MAIL_LEN;
use meshjoin_proto::{
    identity::{Identity, Label, TrustMode},
    state::NodeState,
    wire::Relation,
};
use serde_json::{Value, json};

use super::{
    neighbours::{NeighbourBroker, Remote},
    plan::Plan,
    ports::{Settled, fresh_start},
    program::Version,
    region_plan::{anchors, own_anchors},
};

pub(super) const DIAL_PATIENCE: Duration = Duration::from_secs(10);

/// The account of one link. The controller's user in it has the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BridgeAccount {
    pub neighbour: Label,
    pub name: String,
    pub is_dialled: bool,
}

/// `None` on a region that has no global to dial.
pub(super) fn plan(
    ip: IpAddr,
    version: Version,
    settled: &Settled,
    record: &NodeState,
    known: &BTreeMap<Label, NeighbourBroker>,
) -> Option<(Plan, BTreeSet<BridgeAccount>)> {
    let (bundle, own @ (leaf, _)) = record.bundle.as_ref().zip(record.addressed_credential())?;
    let (home, mut plan) = (&bundle.home().statement, Plan::new(&leaf.identity.dns_name()));
    let own_user = |name: &str| {
        let password = settled.own_password();
        json!({ "user": name, "password": password, "allowed_connection_types": ["STANDARD"] })
    };
    // With no user at all, the server would admit any trusted certificate.
    let mut accounts = json!({ "idle": { "users": [own_user("idle")] } });
    let (mut bridged, mut remotes, mut callers) =
        (BTreeSet::new(), vec![], own_anchors(home, leaf));
    for (name, introduction) in home.introduced().filter(|(name, _)| !bundle.is_withdrawn(name)) {
        let theirs = bundle.get(name).map(|it| anchors(&it.statement)).unwrap_or_default();
        if introduction.relation != Relation::Parent && settled.bridge_port.is_some() {
            let account = format!("in_{name}_{}", fresh_start(record, name, introduction.root));
            let guest = json!({
                "user": guest(name), "password": settled.password_of(record, name, introduction.root),
                "allowed_connection_types": ["LEAFNODE"],
            });
            accounts[&account] = json!({ "users": [own_user(&account), guest] });
            bridged.insert(BridgeAccount {
                neighbour: name.clone(),
                name: account,
                is_dialled: false,
            });
            callers.extend(theirs.iter().filter(|_| home.trust == TrustMode::Direct).cloned());
        }
        let shown = match home.trust {
            TrustMode::RegionalCa => record.credential_from(name),
            TrustMode::Direct => Some(own),
        };
        if let (Some(NeighbourBroker::Nats(Some(remote))), Some(shown)) = (known.get(name), shown)
            && !theirs.is_empty()
        {
            let account = format!("out_{name}");
            remotes.push(patient(
                version,
                json!({
                    "urls": urls(remote, &leaf.identity), "no_randomize": true, "account": account,
                    "tls": plan.tls(&account, shown, theirs),
                }),
            ));
            accounts[&account] = json!({ "users": [own_user(&account)] });
            bridged.insert(BridgeAccount {
                neighbour: name.clone(),
                name: account,
                is_dialled: true,
            });
        }
    }
    if settled.bridge_port.is_none() && remotes.is_empty() {
        return None;
    }
    let mut leafnodes = json!({ "remotes": remotes, "reconnect": 1 });
    if let Some(port) = settled.bridge_port {
        leafnodes["listen"] = SocketAddr::new(ip, port).to_string().into();
        leafnodes["no_advertise"] = true.into();
        leafnodes["tls"] = verifying(plan.tls("regions", own, callers));
    }
    plan.config["tls"] = verifying(plan.tls("local", own, own_anchors(home, leaf)));
    plan.config["listen"] = "127.0.0.1:-1".into();
    plan.config["max_payload"] = MAX_MAIL_LEN.into();
    // By default a leaf node that has vanished would hold its place for longer. Fewer pings would
    // cut a slow line, where they wait behind a large message.
    (plan.config["ping_interval"], plan.config["ping_max"]) = ("10s".into(), 8.into());
    (plan.config["accounts"], plan.config["leafnodes"]) = (accounts, leafnodes);
    Some((plan, bridged))
}

/// A server refuses a setting that it does not know.
fn patient(version: Version, mut remote: Value) -> Value {
    let patience = format!("{}s", DIAL_PATIENCE.as_secs());
    if version.can_wait_for_greeting() {
        remote["first_info_timeout"] = patience.as_str().into();
    }
    if version.can_wait_for_connection() {
        remote["dial_timeout"] = patience.into();
    }
    remote
}

/// A certificate opens the port, and the password chooses the account. Mapping by name would let
/// a withdrawn region's unexpired certificate pass for a later region of that name.
fn verifying(mut tls: Value) -> Value {
    tls["verify"] = true.into();
    tls
}

fn guest(region: &Label) -> String {
    format!("region_{region}")
}

fn urls(remote: &Remote, own: &Identity) -> Vec<String> {
    let login = format!("tls://{}:{}", guest(&own.region), remote.password);
    let mut urls = vec![format!("{login}@{}", remote.address)];
    if !remote.is_address_certified {
        // The name need not resolve. Being listed, it is what the certificate is checked for.
        let (name, port) = (&remote.controller, remote.address.port());
        urls.push(format!("{login}@{name}.{}:{port}", own.domain));
    }
    urls
}
