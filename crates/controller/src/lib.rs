//! What a region or a global runs: the listener, the ledger's databases, the links of its members,
//! the built-in broker, and replicas. The decisions are those of `meshjoin_proto::control`.
//!
//! This crate is a part of `meshjoin`, and changes freely. Programs use that one.

mod balancer;
mod counters;
mod downlink;
mod federation;
mod fleet;
mod inventory;
pub mod ledger;
mod limiter;
mod links;
mod listener;
pub mod mail;
mod proxy_header;
mod reception;
#[cfg(feature = "postgres")]
pub mod replicas;
mod reports;
mod resolving;
mod responder;
mod space;
mod tls_identity;
mod upkeep;

use std::sync::{Arc, OnceLock, Weak};

pub use federation::Silence;
pub use fleet::RegionMembers;
use futures_util::future::BoxFuture;
pub use inventory::keep_global_informed;
pub use limiter::HandshakeLimiter;
pub use links::{Links, MemberLink};
pub use listener::Listener;
use meshjoin_agent::Context;
use meshjoin_proto::{
    control::{Counts, operators::Origin},
    identity::{Blob, FullName, Label, Text},
    trust::TrustError,
    wire::Answer,
};
pub use proxy_header::ProxyHeader;
pub use responder::respond;
pub use space::Space;
pub use upkeep::{certified_addresses, keep_up};

use crate::{counters::Counters, ledger::Ledger, tls_identity::TlsIdentities};

/// What runs the commands that come over links. It needs parts of the node that a controller does not know.
pub trait Commands: Send + Sync {
    fn run(
        self: Arc<Self>,
        origin: Origin,
        id: [u8; 16],
        command: Blob,
        region: Option<Label>,
    ) -> BoxFuture<'static, Answer>;

    /// What this region's broker holds from that sender.
    fn unread(self: Arc<Self>, sender: FullName) -> BoxFuture<'static, Answer>;
}

/// Handles on a running controller's parts. It has no state of its own, and each part owns its.
pub struct Controller {
    pub context: Arc<Context>,
    pub ledger: Ledger,
    pub links: Arc<Links>,
    /// Set once the node runs. Weak, since that holds this.
    pub commands: OnceLock<Weak<dyn Commands>>,
    regions: fleet::Lists,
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
            commands: OnceLock::new(),
            regions: Default::default(),
            counters: Counters::default(),
            tls,
            renewing: Default::default(),
        }))
    }

    fn with_commands(
        &self,
        ask: impl FnOnce(Arc<dyn Commands>) -> BoxFuture<'static, Answer>,
    ) -> BoxFuture<'static, Answer> {
        match self.commands.get().and_then(Weak::upgrade) {
            Some(commands) => ask(commands),
            None => Box::pin(async { Answer::TryLater(Text::new("the controller is starting")) }),
        }
    }

    pub fn counts(&self) -> Counts {
        self.counters.counts()
    }
}
