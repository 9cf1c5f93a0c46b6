//! What `meshjoin status` reports.

use std::{net::SocketAddr, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::{
    discovery::hub::SourceState,
    identity::{Domain, HostPort, KeyId, Label, Role, Time, TrustMode, word_enum},
};

word_enum! {
    State {
        Searching = "searching",
        Pending = "pending",
        Joined = "joined",
        /// A controller with no parent to look for.
        Standalone = "standalone",
        Revoked = "revoked",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    pub name: Option<Label>,
    pub region: Option<Label>,
    pub role: Role,
    pub id: Option<KeyId>,
    pub state: State,
    /// An agent is joined and its certificate is valid; a controller can admit members.
    pub healthy: bool,
    pub running: bool,
    pub problems: Vec<String>,
    pub parent: Option<ParentStatus>,
    /// The one in `cert.pem`.
    pub certificate: Option<CertificateStatus>,
    /// The regions in the bundle.
    pub regions: Vec<Label>,
    pub domain: Option<Domain>,
    pub trust: Option<TrustMode>,
    pub certs_dir: PathBuf,
    pub sources: Vec<SourceState>,
    pub controller: Option<ControllerStatus>,
    pub broker: Option<BrokerStatus>,
    pub http: Option<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BrokerStatus {
    pub kind: crate::config::BrokerKind,
    /// Where an ordinary NATS client connects.
    pub address: Option<SocketAddr>,
    /// Whether it reports storage per sender, which the quota needs.
    pub has_quota: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ParentStatus {
    pub name: Label,
    pub region: Label,
    pub address: HostPort,
    pub latency_ms: Option<f32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CertificateStatus {
    pub not_after: Time,
    pub dns_name: String,
    pub spiffe_id: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ControllerStatus {
    pub listen: SocketAddr,
    pub members: u32,
    pub online: usize,
    pub ca: Option<CaStatus>,
    /// With a shared ledger, the region's live controllers.
    pub replicas: Vec<Label>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CaStatus {
    pub number: usize,
    pub not_after: Time,
}
