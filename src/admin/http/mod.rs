//! The `http` address.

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
pub async fn serve(_listener: TcpListener, _view: Arc<dyn View>) {}
