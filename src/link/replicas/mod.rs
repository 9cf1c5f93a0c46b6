//! Keeps the replicas of one region in step, through their shared ledger.

mod presence;
mod questions;
mod sharing;
mod spread;

use std::sync::Arc;

pub(super) use spread::preferred;
use tokio::sync::Notify;

use super::Context;
use crate::{
    enroll::parent::Registrar,
    store::ledger::{LedgerError, Server},
};

/// Takes in what the other replicas know, and returns the future that keeps it so.
pub async fn join_replicas(
    context: Arc<Context>,
    registrar: Arc<Registrar>,
    server: Server,
) -> Result<impl Future<Output = ()>, LedgerError> {
    let mut sharing = sharing::Sharing::new(context.clone(), registrar.clone());
    sharing.round().await?;
    Ok(async move {
        let woken = Notify::new();
        tokio::join!(
            server.listen(&woken),
            sharing.keep_up(&woken),
            presence::keep_up(&context, &registrar)
        );
    })
}
