//! Noticing a pooler that shares server connections, before any setting is left on one of them.

use super::{
    dial::{Dialer, Dialled},
    fault::Fault,
};

/// In session mode a client keeps its server process, and no other client gets it. Otherwise a
/// pooler that takes them in turn fails the first of these, and one that reuses the last fails
/// the second.
pub(super) async fn check(dialer: &Dialer, own: &Dialled) -> Result<(), Fault> {
    if dialer.in_time(dialer.is_direct(own)).await? {
        return Ok(());
    }
    let process = async |of: &Dialled| dialer.in_time(of.last_row("SELECT pg_backend_pid()")).await;
    let first = process(own).await?;
    if process(own).await? != first {
        return Err(Fault::pooled());
    }
    // A full pool has no second connection to give, which proves nothing.
    let other = async { process(&dialer.in_time(dialer.open(own.endpoint)).await?).await };
    if other.await.is_ok_and(|it| it == first) || process(own).await? != first {
        return Err(Fault::pooled());
    }
    Ok(())
}
