//! Answers the control socket.

use meshjoin_proto::identity::Blob;

use super::{Inner, remote::Report};
use crate::admin::{Channel, Failure, Handler, Request};

impl Handler for Inner {
    async fn handle(&self, request: Request, channel: &mut Channel) -> Result<(), Failure> {
        match request {
            Request::Status => channel.send(&self.status()).await,
            Request::Join { timeout } => {
                let changes = self.delivery.delivered.borrow().changes;
                channel.send(&self.join(timeout, changes).await?).await
            }
            Request::Watch => self.watch(channel).await,
            Request::Send { to, body, timeout } => {
                let sent = unless_gone(channel, self.send(to, body, timeout)).await?;
                channel.send(&sent).await
            }
            Request::Resolve { name } => channel.send(&self.resolve(&name).await?).await,
            Request::Recv => self.recv(channel).await,
            Request::Command { command, region } => {
                match unless_gone(channel, self.command(command, region)).await? {
                    Report::Members(list) => channel.send(&list).await,
                    Report::Other(value) => channel.send(&value).await,
                }
            }
            Request::SendToGroup { labels, regions, body, timeout } => {
                let sent = unless_gone(channel, self.send_to_group(labels, regions, body, timeout))
                    .await?;
                channel.send(&sent).await
            }
            #[cfg(feature = "http")]
            Request::PageLink => {
                channel.send(&self.http.get().and_then(|it| self.page.link(*it))).await
            }
            #[cfg(not(feature = "http"))]
            Request::PageLink => channel.send(&None::<String>).await,
            #[cfg(feature = "controller")]
            Request::Backup { key, old_key, is_key_lost } => {
                back_up(self.operator()?, key, old_key, is_key_lost, channel).await
            }
            #[cfg(not(feature = "controller"))]
            Request::Backup { .. } => Err(super::Error::NotController.into()),
        }
    }
}

/// A command that was interrupted must not take effect later.
async fn unless_gone<T>(
    channel: &mut Channel,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    tokio::select! {
        biased;
        outcome = work => outcome,
        _ = channel.recv::<()>() => Err(Failure::new(1, "")),
    }
}

#[cfg(feature = "controller")]
async fn back_up(
    operator: super::Operator,
    key: Blob,
    old_key: Option<Blob>,
    is_key_lost: bool,
    channel: &mut Channel,
) -> Result<(), Failure> {
    use meshjoin_proto::{control::recovery::KeyChange, identity::SecretKey};

    let read =
        |key: Blob| SecretKey::from_bytes(&key).ok_or_else(|| Failure::new(1, "that is not a key"));
    let change = old_key
        .map(read)
        .transpose()?
        .map(KeyChange::From)
        .or(is_key_lost.then_some(KeyChange::Lost));
    let mut backup = operator.backup_with(read(key)?, change.unwrap_or_default()).await?;
    channel.send(&Blob::from(std::mem::take(&mut backup.bytes))).await?;
    channel.recv::<()>().await?;
    operator.backup_stored(&backup).await?;
    channel.send(&backup.counts_from()).await
}
