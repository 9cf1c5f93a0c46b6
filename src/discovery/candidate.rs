//! What sources report, and the trait that they implement.

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::hub::Publisher;
use crate::{
    identity::{ExpectedIdentity, HostPort},
    wire::DiscoveryNode,
};

/// A place where a parent may be. It counts for nothing until the handshake has verified it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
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
    #[serde(flatten)]
    pub node: DiscoveryNode,
    pub latency_ms: f32,
}

impl Sighting {
    pub fn new(node: DiscoveryNode, latency: std::time::Duration) -> Self {
        Self { node, latency_ms: latency.as_micros() as f32 / 1000.0 }
    }

    /// Whether it answered under a secret, and not merely on the NETWORK tier.
    pub fn is_sealed(&self) -> bool {
        self.node.members.is_some()
    }
}

pub type SourceError = Box<dyn std::error::Error + Send + Sync>;

/// Somewhere that candidates come from.
pub trait Source: Send + 'static {
    /// Its name in `status` and `watch`, unique within a node.
    fn name(&self) -> &str;

    /// Publishes candidates until the future is dropped, or returns `Ok` once they are final.
    /// After an error or a panic it is called again, with backoff.
    fn run<'a>(
        &'a mut self,
        publisher: &'a Publisher<Candidate>,
    ) -> BoxFuture<'a, Result<(), SourceError>>;
}
