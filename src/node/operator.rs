//! What an operator does on a controller. The commands are these methods.

use std::sync::{Arc, Weak};

use meshjoin_agent::store::{Delivery, blocking};
use meshjoin_controller::{Controller, mail::MailStore};
use meshjoin_proto::{
    control::{
        Inputs, OperatorError,
        members::{self, Rotation, Selector},
        orders, recovery,
        tokens::{self, TokenInfo, TokenRequest},
    },
    identity::{FullName, KeyId, Label, Secret, SecretId, SecretKey, Target, Tier, Time},
    ledger::{AuditEntry, Backup, Decision, Txn},
    wire::{Answer, Member, Question, Revocation},
};

use super::{Error, Obstacle};
use crate::admin::Revoked;

/// Tokens, members, revocation and backups. Each change is durable when its method returns.
#[derive(Clone)]
pub struct Operator {
    pub(super) controller: Arc<Controller>,
    /// With the built-in broker.
    pub(super) store: Option<Arc<MailStore>>,
    /// Weak, so that a handle that outlives its node does not keep the state directory locked.
    pub(super) delivery: Weak<Delivery>,
}

/// An encrypted backup that is not yet known to be stored.
pub struct SealedBackup {
    /// The file that `meshjoin restore` takes.
    pub bytes: Vec<u8>,
    newest_ca: usize,
    taken_at: Time,
}

impl Operator {
    async fn decide<T: Send + 'static>(
        &self,
        decision: impl FnMut(&mut Txn, &Inputs) -> Decision<T, OperatorError> + Send + 'static,
    ) -> Result<T, Error> {
        Ok(self.controller.ledger.decide(decision).await??)
    }

    fn region(&self) -> Label {
        self.controller.ledger.config().region().clone()
    }

    /// The name within this region, for what cannot be passed to another.
    fn local(&self, name: Target) -> Result<Label, OperatorError> {
        let FullName { node, region } = name.seen_from(&self.region());
        if region == self.region() { Ok(node) } else { Err(OperatorError::Elsewhere(node, region)) }
    }

    /// The next line of a program may read this controller's CRL. A failure is listed in `status`.
    async fn write_files(&self) {
        if let Some(delivery) = self.delivery.upgrade() {
            let _ = delivery.flush().await;
        }
    }

    /// The tier's standing secret, with the pin. It waits for nothing, so on a replica it may for a
    /// moment be one that another has just replaced. [`Self::current_token`] never is.
    pub fn token(&self, tier: Tier) -> Result<Secret, Error> {
        Ok(tokens::standing(
            &self.controller.ledger.view(),
            &self.controller.ledger.config(),
            tier,
        )?)
    }

    /// `meshjoin token show`: [`Self::token`], after a look at the ledger if that answers.
    pub async fn current_token(&self, tier: Tier) -> Result<Secret, Error> {
        let _ = self.controller.ledger.run(|_| Ok(())).await;
        self.token(tier)
    }

    /// Makes a further, limited token.
    pub async fn create_token(&self, request: TokenRequest) -> Result<Secret, Error> {
        self.decide(move |txn, at| tokens::create(txn, at, request.clone())).await
    }

    /// All tokens, without their secrets.
    pub async fn tokens(&self) -> Result<Vec<TokenInfo>, Error> {
        Ok(self.controller.ledger.decide(tokens::list).await?)
    }

    /// Ends a limited token. Its members stay.
    pub async fn revoke_token(&self, id: SecretId) -> Result<(), Error> {
        self.decide(move |txn, at| tokens::revoke(txn, at, id)).await
    }

    /// Replaces a tier's standing secret, and returns the new one. Members stay.
    pub async fn rotate_token(&self, tier: Tier) -> Result<Secret, Error> {
        self.decide(move |txn, at| tokens::rotate(txn, at, tier)).await
    }

    /// Starts a rollover. With `at_once` the new CA signs from now, and every member renews.
    pub async fn rotate_ca(&self, at_once: bool) -> Result<Rotation, Error> {
        let rotation = self.decide(move |txn, at| members::rotate_ca(txn, at, at_once)).await?;
        self.controller.keep_trust_current().await?;
        self.write_files().await;
        Ok(rotation)
    }

    /// This controller's members or, on a global, those of one of its regions.
    pub async fn members(&self, region: Option<Label>) -> Result<Vec<Member>, Error> {
        let Some(region) = region.filter(|it| *it != self.region()) else {
            return Ok(self.controller.members().await?);
        };
        let name = region.clone();
        self.decide(move |txn, at| orders::check_is_child(txn, at, &name)).await?;
        match self.controller.ask(&region, Question::Members).await {
            // A region speaks only for itself.
            Some(Answer::Members(members)) => {
                Ok(members.into_iter().filter(|it| it.region == region).collect())
            }
            Some(Answer::Refused(why) | Answer::TryLater(why)) => {
                Err(Obstacle::RegionBusy(region, why).into())
            }
            _ => Err(Obstacle::RegionOffline(region).into()),
        }
    }

    /// Admits a pending node, and returns its id.
    pub async fn approve(&self, name: Target) -> Result<KeyId, Error> {
        Ok(self.approve_if_pending(name).await?.0)
    }

    /// Like [`Self::approve`], and also returns whether the node was waiting.
    pub async fn approve_if_pending(&self, name: Target) -> Result<(KeyId, bool), Error> {
        let name = self.local(name)?;
        self.decide(move |txn, at| members::approve(txn, at, &name)).await
    }

    /// Cuts an agent off and bars its key for good. With `free_name`, as `forget`, another node
    /// may take its name. This controller's own CRL lists it when this returns.
    pub async fn revoke(&self, name: Target, free_name: bool) -> Result<Revoked, Error> {
        let name = name.seen_from(&self.region());
        if name.region == self.region() {
            return self
                .revoke_here(
                    Selector::Agent { name: name.node.clone(), spare_newer_than: None },
                    name.to_string(),
                    free_name,
                )
                .await;
        }
        let agent = name.clone();
        let order = self.decide(move |txn, at| orders::give(txn, at, &agent, free_name)).await?;
        let outcome = self
            .controller
            .deliver_order(order.clone(), orders::question(&order))
            .await
            .map(|(outcome, _)| outcome);
        let done =
            outcome.transpose().map_err(|why| OperatorError::RegionAnswers(order.region, why))?;
        self.write_files().await;
        Ok(revoked(name.to_string(), done))
    }

    /// Withdraws a region or a peer that this global introduced.
    pub async fn revoke_region(&self, region: Label, free_name: bool) -> Result<Revoked, Error> {
        self.revoke_here(Selector::Region(region.clone()), region.to_string(), free_name).await
    }

    async fn revoke_here(
        &self,
        selector: Selector,
        name: String,
        free_name: bool,
    ) -> Result<Revoked, Error> {
        let done = self
            .decide(move |txn, at| {
                members::revoke(txn, at, &selector, free_name, "by the operator")
            })
            .await?;
        tracing::info!("revoked {name} ({})", done.id);
        self.write_files().await;
        Ok(revoked(name, Some(done)))
    }

    /// Lets a sender that was stopped for storage send again. Returns whether it was stopped.
    pub async fn resume(&self, sender: Target) -> Result<bool, Error> {
        Ok(self
            .store
            .as_ref()
            .ok_or(OperatorError::NoQuota)?
            .resume(sender.seen_from(&self.region()))
            .await?)
    }

    /// The last `limit` entries, oldest first. A name that the ledger has never heard is an error.
    pub async fn audit(&self, name: Option<Target>, limit: u64) -> Result<Vec<AuditEntry>, Error> {
        let name = name.map(|it| self.local(it)).transpose()?;
        Ok(self
            .controller
            .ledger
            .run(move |txn| members::audit(txn, name.as_ref(), limit))
            .await??)
    }

    /// Store its bytes, then pass it to [`Self::backup_stored`].
    pub async fn backup(&self, secret: SecretKey) -> Result<SealedBackup, Error> {
        let (backup, newest_ca) = self.controller.ledger.decide(recovery::take_backup).await?;
        let taken_at = backup.taken_at;
        let bytes = blocking(move || backup.seal(&secret)).await;
        if bytes.len() as u64 > Backup::MAX_BYTES {
            return Err(OperatorError::BackupTooLarge.into());
        }
        Ok(SealedBackup { bytes, newest_ca, taken_at })
    }

    /// Lets `status` say when that backup is out of date.
    pub async fn backup_stored(
        &self,
        &SealedBackup { newest_ca, taken_at, .. }: &SealedBackup,
    ) -> Result<(), Error> {
        Ok(self
            .controller
            .ledger
            .decide(move |txn, at| recovery::note_backup(txn, at, newest_ca, taken_at))
            .await?)
    }
}

fn revoked(name: String, done: Option<Revocation>) -> Revoked {
    let secret_is_live = done.as_ref().is_some_and(|it| it.secret_is_live);
    Revoked { name, queued: done.is_none(), id: done.map(|it| it.id), secret_is_live }
}
