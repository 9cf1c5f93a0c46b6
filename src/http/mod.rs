//! The `http` address: health, metrics, peers and the status page. Nothing here changes a node.

mod access;
mod cache;
mod concerns;
mod metrics;
mod page;
mod peers;
mod routes;
mod server;

use std::sync::Arc;

pub use access::PageKey;
use futures_util::future::BoxFuture;
use meshjoin_agent::Context;
use meshjoin_proto::{
    control::{Counts, Inputs, commands::PageQuery},
    identity::Label,
    ledger::{AuditEntry, LedgerError},
    wire::Member,
};
pub use page::Page;
use tokio::net::TcpListener;

use super::Status;

/// What the pages may look at.
pub trait View: Send + Sync + 'static {
    fn status(&self) -> Status;

    /// Those of [`Self::status`] that nothing else on the page shows.
    fn own_problems(&self) -> Vec<String>;

    fn page(&self) -> &Page;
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
    /// On a global, the lists of the regions among its `own` members.
    fn regions_members<'a>(&'a self, own: &'a [Member]) -> FromLedger<'a, Vec<RegionList>>;
}

/// The agents of one of a global's regions.
pub struct RegionList {
    pub region: Label,
    pub is_silent: bool,
    /// `None` if it has never listed them.
    pub members: Option<Arc<Vec<Member>>>,
}

/// Serves until the future is dropped.
pub async fn serve(listener: TcpListener, view: Arc<dyn View>) {
    server::accept(listener, routes::Routes::of_node(view).into()).await;
}

/// Fetches the page's data from a controller.
pub type Fetch =
    Box<dyn Fn(PageQuery) -> BoxFuture<'static, Result<serde_json::Value, String>> + Send + Sync>;

/// Serves another node's page, and nothing else, until the future is dropped.
pub async fn serve_page(listener: TcpListener, key: PageKey, fetch: Fetch) {
    server::accept(listener, routes::Routes::of_page(key, fetch).into()).await;
}
