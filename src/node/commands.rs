//! Answers the control socket.

use super::Inner;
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
                // A command that was interrupted must not have its message sent later.
                let sent = tokio::select! {
                    sent = self.send(to, body, timeout) => sent?,
                    gone = channel.recv() => return gone,
                };
                channel.send(&sent).await
            }
            Request::Resolve { name } => channel.send(&self.resolve(&name).await?).await,
            Request::Recv => self.recv(channel).await,
            #[cfg(feature = "controller")]
            Request::Operator(request) => operate(self.operator()?, request, channel).await,
            #[cfg(not(feature = "controller"))]
            Request::Operator(_) => Err(super::Error::NotController.into()),
        }
    }
}

#[cfg(feature = "controller")]
async fn operate(
    operator: super::Operator,
    request: crate::admin::OperatorRequest,
    channel: &mut Channel,
) -> Result<(), Failure> {
    use meshjoin_proto::{
        control::recovery::KeyChange,
        identity::{Blob, SecretKey},
    };

    use crate::admin::OperatorRequest::*;

    match request {
        Members { region } => channel.send(&operator.members(region).await?).await,
        TokenShow { tier } => {
            channel.send(&*operator.current_token(tier).await?.expose_token()).await
        }
        TokenCreate(request) => {
            channel.send(&*operator.create_token(request).await?.expose_token()).await
        }
        TokenList => channel.send(&operator.tokens().await?).await,
        TokenRevoke { id } => channel.send(&operator.revoke_token(id).await?).await,
        TokenRotate { tier } => {
            channel.send(&*operator.rotate_token(tier).await?.expose_token()).await
        }
        Approve { name } => channel.send(&operator.approve_if_pending(name).await?).await,
        Revoke { name, ending } => channel.send(&operator.revoke_with(name, ending).await?).await,
        RevokeRegion { region, ending } => {
            channel.send(&operator.revoke_region_with(region, ending).await?).await
        }
        CaRotate { at_once } => channel.send(&operator.rotate_ca(at_once).await?).await,
        Audit { name, limit } => channel.send(&operator.audit(name, limit).await?).await,
        Resume { name } => channel.send(&operator.resume(name).await?).await,
        ServicePut { name, request, is_new: true } => {
            channel.send(&operator.create_service(name, request).await?).await
        }
        ServicePut { name, request, is_new: false } => {
            channel.send(&operator.update_service(name, request).await?).await
        }
        ServiceDelete { name } => channel.send(&operator.delete_service(name).await?).await,
        ServiceList => channel.send(&operator.services().await?).await,
        NamesChange { region, patterns, is_ended: false } => {
            channel.send(&operator.add_names(region, patterns).await?).await
        }
        NamesChange { region, patterns, is_ended: true } => {
            channel.send(&operator.remove_names(region, patterns).await?).await
        }
        NamesList => channel.send(&operator.names().await?).await,
        RootRequest => channel.send(&operator.root_request().await?).await,
        RootInstall { file } => channel.send(&operator.install_root(file.to_vec()).await?).await,
        Backup { key, old_key, is_key_lost } => {
            let read = |key: Blob| {
                SecretKey::from_bytes(&key).ok_or_else(|| Failure::new(1, "that is not a key"))
            };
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
    }
}
