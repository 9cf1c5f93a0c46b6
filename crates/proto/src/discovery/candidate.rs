//! What sources report.

use serde::{Deserialize, Serialize};

use crate::{
    identity::{ExpectedIdentity, HostPort},
    wire::DiscoveryNode,
};

/// A place where a parent may be. It counts for nothing until the handshake has verified it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    /// Where to dial.
    pub address: HostPort,
    /// A name that its certificate must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<ExpectedIdentity>,
    /// What it answered, if the source has asked it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sighting: Option<Sighting>,
}

impl From<HostPort> for Candidate {
    fn from(address: HostPort) -> Self {
        Self { address, identity: None, sighting: None }
    }
}

/// A controller's record, with the latency that the asker measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    /// What the controller says of itself.
    #[serde(flatten)]
    pub node: DiscoveryNode,
    /// The round trip of the question.
    pub latency_ms: f32,
}

impl Sighting {
    /// The record of an answer that took `latency`.
    pub fn new(node: DiscoveryNode, latency: std::time::Duration) -> Self {
        Self { node, latency_ms: latency.as_micros() as f32 / 1000.0 }
    }

    /// Whether it answered under a secret, and not merely on the NETWORK tier.
    pub fn is_sealed(&self) -> bool {
        self.node.members.is_some()
    }
}

/// What a source says of its items.
#[derive(Clone, Debug, PartialEq)]
pub enum Change<T> {
    /// `initial` marks an item that was there before the subscription.
    Put {
        key: String,
        item: T,
        initial: bool,
    },
    Remove {
        key: String,
    },
    /// Everything before this makes up a whole snapshot.
    Sync,
}
impl<T> Change<T> {
    pub fn key(&self) -> Option<&str> {
        match self {
            Self::Put { key, .. } | Self::Remove { key } => Some(key),
            Self::Sync => None,
        }
    }
}
