//! What a region or a global runs: the listener, the ledger's databases, the links of its members,
//! the built-in broker, and replicas. The decisions are those of `meshjoin_proto::control`.
//!
//! This crate is a part of `meshjoin`, and changes freely. Programs use that one.

mod balancer;
mod counters;
mod downlink;
mod federation;
pub mod ledger;
mod limiter;
mod links;
mod listener;
pub mod mail;
mod proxy_header;
mod reception;
#[cfg(feature = "postgres")]
pub mod replicas;
mod resolving;
mod responder;
mod space;
mod tls_identity;
mod upkeep;

use std::sync::Arc;

pub use limiter::HandshakeLimiter;
pub use links::{Links, MemberLink};
pub use listener::Listener;
use meshjoin_agent::Context;
use meshjoin_proto::{control::Counts, trust::TrustError};
pub use proxy_header::ProxyHeader;
pub use responder::respond;
pub use space::Space;
pub use upkeep::{certified_addresses, keep_up};

use crate::{counters::Counters, ledger::Ledger, tls_identity::TlsIdentities};

/// Handles on a running controller's parts. It has no state of its own, and each part owns its.
pub struct Controller {
    pub context: Arc<Context>,
    pub ledger: Ledger,
    pub links: Arc<Links>,
    counters: Counters,
    tls: TlsIdentities,
    /// Held while its own leaves are renewed, or two would be made for each.
    renewing: tokio::sync::Mutex<()>,
}

impl Controller {
    pub fn new(context: Arc<Context>, ledger: Ledger) -> Result<Arc<Self>, TrustError> {
        let tls = TlsIdentities::new(ledger.clone())?;
        Ok(Arc::new(Self {
            context,
            ledger,
            links: Arc::default(),
            counters: Counters::default(),
            tls,
            renewing: Default::default(),
        }))
    }

    pub fn counts(&self) -> Counts {
        self.counters.counts()
    }
}
