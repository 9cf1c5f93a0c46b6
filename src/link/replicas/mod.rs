//! Keeps the replicas of one region in step, through their shared ledger.

mod presence;
mod questions;
mod sharing;
mod spread;

use std::sync::Arc;

pub(super) use spread::{move_to, preferred};
use tokio::sync::Notify;

use super::Context;
use crate::{enroll::parent::Registrar, store::ledger::Server};

/// Takes in what the other replicas know, and returns the future that keeps it so.
pub async fn join_replicas(
    context: Arc<Context>,
    registrar: Arc<Registrar>,
    server: Server,
) -> impl Future<Output = ()> {
    let mut sharing = sharing::Sharing::new(context.clone(), registrar.clone());
    // The ledger reports a failure, and the next round makes up for it.
    let _ = sharing.round().await;
    async move {
        let woken = Notify::new();
        tokio::join!(
            server.listen(&woken),
            sharing.keep_up(&woken),
            presence::keep_up(&context, &registrar)
        );
    }
}
