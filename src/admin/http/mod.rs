//! The `http` address: health, metrics, peers and the status page. Nothing here changes a node.

mod peers;
mod routes;
mod server;

use std::sync::Arc;

use tokio::net::TcpListener;

use super::Status;
use crate::{broker::Post, link::Context};

/// What the pages may look at.
pub trait View: Send + Sync + 'static {
    fn status(&self) -> Status;
    /// `None` while a controller waits for its clock.
    fn context(&self) -> Option<Arc<Context>>;
    fn post(&self) -> Option<Arc<Post>>;
}

/// Serves until the future is dropped.
pub async fn serve(listener: TcpListener, view: Arc<dyn View>) {
    server::accept(listener, Arc::new(routes::Routes::new(view))).await
}
