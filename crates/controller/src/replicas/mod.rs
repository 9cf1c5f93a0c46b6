//! Keeps the replicas of one region in step, through their shared ledger.

mod presence;
mod questions;
mod sharing;

use std::sync::Arc;

use tokio::sync::Notify;

use crate::{Controller, ledger::Server};

pub(crate) use questions::ask_through_another;

/// Takes in what the other replicas know, and returns the future that keeps it so.
pub async fn join(controller: Arc<Controller>, server: Server) -> impl Future<Output = ()> {
    let mut sharing = sharing::Sharing::new(controller.clone());
    // The ledger reports a failure, and the next round makes up for it.
    let _ = sharing.round().await;
    async move {
        let woken = Notify::new();
        tokio::join!(
            server.listen(&woken),
            sharing.keep_up(&woken),
            presence::keep_up(&controller)
        );
    }
}
