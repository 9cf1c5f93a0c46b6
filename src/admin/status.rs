//! What `meshjoin status` and other commands report.

use std::{net::SocketAddr, path::PathBuf};

use meshjoin_agent::{discovery::hub::SourceState, mail::BrokerKind};
use meshjoin_proto::{
    identity::{Domain, FullName, HostPort, KeyId, Label, OperatorRole, Role, Time, TrustMode},
    wire::{MessageId, Unread},
    word_enum,
};
use serde::{Deserialize, Serialize};

word_enum! {
    /// Where a node stands with its parent.
    State {
        /// It has no link, and looks for one.
        Searching = "searching",
        /// It waits for `approve`.
        Pending = "pending",
        /// It has a link and a certificate.
        Joined = "joined",
        /// A controller with no parent to look for.
        Standalone = "standalone",
        /// Its parent has revoked it.
        Revoked = "revoked",
    }
}

/// A node, as `meshjoin status --json` prints it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// Its own name, once that is known.
    pub name: Option<Label>,
    /// Its region, once that is known.
    pub region: Option<Label>,
    /// What it does in the mesh.
    pub role: Role,
    /// The id of its key.
    pub id: Option<KeyId>,
    /// Where it stands with its parent.
    pub state: State,
    /// Its role, if it is an operator.
    pub operator: Option<OperatorRole>,
    /// An agent is joined and its certificate is valid; a controller can admit members.
    pub healthy: bool,
    /// False if this comes from the state directory alone.
    pub running: bool,
    /// What is wrong, each with its next step.
    pub problems: Vec<String>,
    /// The controller that it is linked to.
    pub parent: Option<ParentStatus>,
    /// The one in `cert.pem`.
    pub certificate: Option<CertificateStatus>,
    /// The services that it holds.
    pub services: Vec<ServiceStatus>,
    /// The regions in the bundle.
    pub regions: Vec<Label>,
    /// The DNS suffix of the mesh.
    pub domain: Option<Domain>,
    /// How members come to trust each other.
    pub trust: Option<TrustMode>,
    /// Where the files for other programs are.
    pub certs_dir: PathBuf,
    /// Its discovery sources.
    pub sources: Vec<SourceState>,
    /// On a controller.
    pub controller: Option<ControllerStatus>,
    /// What carries its messages, once that is known.
    pub broker: Option<BrokerStatus>,
    /// Where `http` is bound.
    pub http: Option<SocketAddr>,
    /// Where `dns` is bound.
    pub dns: Option<SocketAddr>,
    /// The path of the Workload API.
    pub workload_socket: Option<PathBuf>,
    /// The `[service.NAME]` tables whose service it does not hold.
    pub unused_tables: Vec<Label>,
}

/// A service that a node holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ServiceStatus {
    /// Its name in the region.
    pub name: Label,
    /// The one in its `cert.pem`, once that is written.
    pub certificate: Option<CertificateStatus>,
    /// Where its files are, once they are written.
    pub dir: Option<PathBuf>,
}

/// What carries a node's messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BrokerStatus {
    /// Which broker.
    pub kind: BrokerKind,
    /// Where an ordinary NATS client connects.
    pub address: Option<SocketAddr>,
    /// Whether it reports storage per sender, which the quota needs.
    pub has_quota: bool,
}

/// The controller that a node is linked to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ParentStatus {
    /// Its own name.
    pub name: Label,
    /// Its region.
    pub region: Label,
    /// Where it was reached.
    pub address: HostPort,
    /// The round trip of a heartbeat.
    pub latency_ms: Option<f32>,
}

/// A node's certificate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CertificateStatus {
    /// When it expires.
    pub not_after: Time,
    /// Its DNS name.
    pub dns_name: String,
    /// Its SPIFFE id.
    pub spiffe_id: String,
}

/// What only a controller has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ControllerStatus {
    /// Its TCP address.
    pub listen: SocketAddr,
    /// Approved members that hold a name.
    pub members: u32,
    /// This controller's links with its members.
    pub online: usize,
    /// A global that has lost history lists the region under this, until the region dials in.
    pub region_id: Option<KeyId>,
    /// The newest CA. There is none in direct trust.
    pub ca: Option<CaStatus>,
    /// With a shared ledger, the region's live controllers.
    pub replicas: Vec<Label>,
    /// Whether the region has members and no backup.
    pub needs_backup: bool,
    /// On a global, those of its regions that do.
    pub regions_without_backup: Vec<Label>,
}

/// A region's CA.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CaStatus {
    /// Counted from 0. A restore goes on from the time, in seconds since 1970.
    pub number: usize,
    /// When it expires.
    pub not_after: Time,
}

/// What came of `revoke` or `forget`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Revoked {
    /// `web1.east`, or a region's name.
    pub name: String,
    /// `None` while the order is queued, or if the ledger has lost the member.
    pub id: Option<KeyId>,
    /// The region is away, and is told when it returns.
    pub queued: bool,
    /// It is queued, and the region's last list of members has no such name.
    pub is_unlisted: bool,
    /// Its role, if it was an operator of this controller.
    pub operator: Option<OperatorRole>,
    /// Whether the secret that it joined with admits new nodes unattended. While the order is queued, it does.
    pub secret_is_live: bool,
    /// Whether whoever joins with that secret now waits for `approve`.
    pub secret_is_suspended: bool,
}

/// What `meshjoin outbox` prints.
#[derive(Default, Serialize, Deserialize)]
pub struct Outbox {
    pub unread: Vec<Unread>,
    /// The regions that could not be asked.
    pub unknown: Vec<Label>,
    /// How many messages and notices wait for this node itself.
    pub inbox: u64,
}

/// What came of a group message.
#[derive(Default, Serialize, Deserialize)]
pub struct GroupSent {
    pub sent: Vec<SentCopy>,
    pub failed: Vec<FailedCopy>,
    /// The copies for these may or may not be stored.
    pub unconfirmed: Vec<FullName>,
    /// With `--all-regions`, those that have not named their agents.
    pub failed_regions: Vec<FailedRegion>,
}

#[derive(Serialize, Deserialize)]
pub struct SentCopy {
    pub to: FullName,
    pub id: MessageId,
}

#[derive(Serialize, Deserialize)]
pub struct FailedCopy {
    pub to: FullName,
    pub error: String,
}

#[derive(Serialize, Deserialize)]
pub struct FailedRegion {
    pub region: Label,
    pub error: String,
}
