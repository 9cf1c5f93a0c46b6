//! The `http` address: health, metrics, peers and the status page. Nothing here changes a node.

mod access;
mod cache;
mod metrics;
mod page;
mod peers;
mod routes;
mod server;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use meshjoin_agent::Context;
use meshjoin_proto::{
    control::{Counts, Inputs},
    identity::Label,
    ledger::{AuditEntry, LedgerError},
    wire::{Answer, Member},
};
use tokio::net::TcpListener;

use super::Status;

/// What the pages may look at.
pub trait View: Send + Sync + 'static {
    fn status(&self) -> Status;
    /// `None` while a controller waits for its clock.
    fn context(&self) -> Option<Arc<Context>>;
    fn controller(&self) -> Option<Arc<dyn ControllerView>>;
}

pub type FromLedger<'a, T> = BoxFuture<'a, Result<T, LedgerError>>;

/// What they may look at on a controller.
pub trait ControllerView: Send + Sync {
    fn inputs(&self) -> Inputs;
    fn counts(&self) -> Counts;
    fn members(&self) -> FromLedger<'_, Vec<Member>>;
    fn audit_tail(&self, limit: u64) -> FromLedger<'_, Vec<AuditEntry>>;
    /// `None` with a broker that does not say.
    fn stored_bytes(&self) -> FromLedger<'_, Option<u64>>;
    fn ask_for_members(&self, region: Label) -> BoxFuture<'_, Option<Answer>>;
}

/// Serves until the future is dropped.
pub async fn serve(listener: TcpListener, view: Arc<dyn View>) {
    let journal = Arc::new(page::Journal::default());
    let routes = Arc::new(routes::Routes::new(view.clone(), journal.clone()));
    tokio::join!(server::accept(listener, routes), journal.follow(&*view));
}
