//! What an operator does on a controller. The commands are these methods.

use std::sync::{Arc, Weak};

use meshjoin_agent::{
    mail::Outboxes,
    store::{Delivery, blocking},
};
use meshjoin_controller::{Controller, mail::MailStore};
use meshjoin_proto::{
    control::{
        Inputs, OperatorError, inventory,
        members::{self, Ending, Selector},
        operators::{Actor, Remote},
        orders,
        recovery::{self, BackupRequest, KeyChange, Registration},
        rotation::{self, Rotation},
        tokens::{self, TokenInfo, TokenRequest},
    },
    identity::{FullName, KeyId, Label, Secret, SecretId, SecretKey, Target, Tier, Time},
    ledger::{AuditEntry, Decision, TokenGrants, Txn},
    mail::MailTxn,
    wire::Revocation,
};
use serde::{Serialize, de::DeserializeOwned};

use super::{Error, backups};
use crate::{Config, admin::Revoked};

/// Tokens, members, revocation and backups. Each change is durable when its method returns.
#[derive(Clone)]
pub struct Operator {
    pub(super) controller: Arc<Controller>,
    /// With the built-in broker.
    pub(super) store: Option<Arc<MailStore>>,
    pub(super) outboxes: Option<Arc<dyn Outboxes>>,
    /// For a command that has come over a link.
    pub(super) remote: Option<Arc<(Remote, Actor)>>,
    /// Weak, so that a handle that outlives its node does not keep the state directory locked.
    pub(super) delivery: Weak<Delivery>,
    pub(super) config: Arc<Config>,
}

/// An encrypted backup that is not yet known to be stored.
pub struct SealedBackup {
    /// The file that `meshjoin restore` takes.
    pub bytes: Vec<u8>,
    pub(super) registration: Registration,
}

impl Operator {
    pub(super) async fn decide<T: Send + 'static>(
        &self,
        decision: impl FnMut(&mut Txn, &Inputs) -> Decision<T, OperatorError> + Send + 'static,
    ) -> Result<T, Error> {
        Ok(self.controller.ledger.decide(decision).await??)
    }

    /// A handle for that one command, if its sender may give it.
    pub(super) async fn on_behalf_of(self, remote: Remote) -> Result<Self, Error> {
        let own = remote.clone();
        let actor = self.decide(move |txn, at| own.authorise(txn, at)).await?;
        Ok(Self { remote: Some((remote, actor).into()), ..self })
    }

    pub(super) fn actor(&self) -> Actor {
        let local = || Actor {
            name: self.controller.ledger.config().ca.identity.full_name(),
            key: None,
            is_operator: true,
        };
        self.remote.as_ref().map_or_else(local, |it| it.1.clone())
    }

    /// The one decision by which a command changes the ledger. Its outcome must hold no secret.
    pub(super) async fn change<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        mut decision: impl FnMut(&mut Txn, &Inputs) -> Decision<T, OperatorError> + Send + 'static,
    ) -> Result<T, Error> {
        let Some(remote) = self.remote.clone() else { return self.decide(decision).await };
        self.decide(move |txn, at| remote.0.change(txn, at, |txn| decision(txn, at))).await
    }

    /// The same for one that makes or shows a secret.
    async fn hand_out(
        &self,
        mut decision: impl FnMut(&mut Txn, &Inputs) -> Decision<SecretId, OperatorError>
        + Send
        + 'static,
    ) -> Result<Secret, Error> {
        let (actor, ledger) = (self.actor(), &self.controller.ledger);
        let id = self.change(move |txn, at| {
            let id = decision(txn, at)?;
            id.iter().try_for_each(|id| actor.hand_out(txn, at, *id)).map(|()| id)
        });
        let id = id.await?;
        Ok(tokens::by_id(&ledger.view(), &ledger.config(), id)?)
    }

    pub(super) fn region(&self) -> Label {
        self.controller.ledger.config().region().clone()
    }

    /// The name within this region, for what cannot be passed to another.
    pub(super) fn local(&self, name: Target) -> Result<Label, OperatorError> {
        let FullName { node, region } = name.seen_from(&self.region());
        if region == self.region() { Ok(node) } else { Err(OperatorError::Elsewhere(node, region)) }
    }

    /// The next line of a program may read this controller's CRL. A failure is listed in `status`.
    pub(super) async fn write_files(&self) {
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
        if self.remote.is_some() {
            return self.hand_out(move |txn, at| tokens::show(txn, at, tier)).await;
        }
        let _ = self.controller.ledger.run(|_| Ok(())).await;
        self.token(tier)
    }

    /// Makes a further, limited token.
    pub async fn create_token(&self, request: TokenRequest) -> Result<Secret, Error> {
        self.create_token_with(request, TokenGrants::default()).await
    }

    /// The same for one that makes an operator, labels its joiners or replaces a member.
    pub async fn create_token_with(
        &self,
        request: TokenRequest,
        grants: TokenGrants,
    ) -> Result<Secret, Error> {
        let tier = request.tier;
        self.hand_out(move |txn, at| {
            Ok(tokens::create(txn, at, request.clone(), grants.clone())?.map(|it| it.key.id(tier)))
        })
        .await
    }

    /// All tokens, without their secrets.
    pub async fn tokens(&self) -> Result<Vec<TokenInfo>, Error> {
        Ok(self.controller.ledger.decide(tokens::list).await?)
    }

    /// Ends a limited token. Its members stay.
    pub async fn revoke_token(&self, id: SecretId) -> Result<(), Error> {
        self.change(move |txn, at| tokens::revoke(txn, at, id)).await
    }

    /// Replaces a tier's standing secret, and returns the new one. Members stay.
    pub async fn rotate_token(&self, tier: Tier) -> Result<Secret, Error> {
        self.hand_out(move |txn, at| Ok(tokens::rotate(txn, at, tier)?.map(|it| it.key.id(tier))))
            .await
    }

    /// Starts a rollover. With `at_once` a copy of this controller's disk becomes worthless: the new CA
    /// signs from now, every member renews, and the controller's keys and secrets are replaced.
    pub async fn rotate_ca(&self, at_once: bool) -> Result<Rotation, Error> {
        let rotation = if at_once {
            let key = self.ledger_key_in_file().await?;
            if key
                .as_ref()
                .zip(self.config.ledger_key.as_ref())
                .is_some_and(|(new, first)| new.key.same_as(&first.key))
            {
                return Err(OperatorError::SameLedgerKey.into());
            }
            let online = self.controller.online().await?;
            self.change(move |txn, at| {
                rotation::rotate_now(txn, at, &online, key.as_ref().map(|it| &it.key))
            })
            .await?
        } else {
            self.change(rotation::rotate).await?
        };
        self.controller.keep_trust_current().await?;
        self.write_files().await;
        Ok(rotation)
    }

    /// It may have been replaced since the start.
    async fn ledger_key_in_file(&self) -> Result<Option<Secret>, Error> {
        let file = self.config.ledger_key_file.clone().filter(|_| self.config.is_replica());
        Ok(blocking(move || file.map(|it| super::ledger::reread_key(&it)).transpose())
            .await?
            .flatten())
    }

    /// Admits a pending node, and returns its id.
    pub async fn approve(&self, name: Target) -> Result<KeyId, Error> {
        Ok(self.approve_if_pending(name).await?.0)
    }

    /// Like [`Self::approve`], and also returns whether the node was waiting.
    pub async fn approve_if_pending(&self, name: Target) -> Result<(KeyId, bool), Error> {
        let name = self.local(name)?;
        self.change(move |txn, at| members::approve(txn, at, &name)).await
    }

    /// Cuts an agent off and bars its key for good. With `free_name`, as `forget`, another node
    /// may take its name; without, its secret is suspended. This controller's own CRL lists it when this returns.
    pub async fn revoke(&self, name: Target, free_name: bool) -> Result<Revoked, Error> {
        self.revoke_with(name, Ending { free_name, keep_secret: false }).await
    }

    /// [`Self::revoke`] with every choice.
    pub async fn revoke_with(&self, name: Target, ending: Ending) -> Result<Revoked, Error> {
        let name = name.seen_from(&self.region());
        if name.region == self.region() {
            return self.revoke_here(Selector::Agent(name.node), ending).await;
        }
        let agent = name.clone();
        let order = self.change(move |txn, at| orders::give(txn, at, &agent, ending)).await?;
        let outcome = self
            .controller
            .deliver_order(order.clone(), orders::question(&order))
            .await
            .map(|(outcome, _)| outcome);
        let done =
            outcome.transpose().map_err(|why| OperatorError::RegionAnswers(order.region, why))?;
        self.write_files().await;
        let (agent, is_queued) = (name.clone(), done.is_none());
        let is_unlisted = is_queued
            && self.controller.ledger.run(move |txn| inventory::lacks(txn, &agent)).await?;
        Ok(Revoked { is_unlisted, ..revoked(name.to_string(), done) })
    }

    /// Withdraws a region or a peer that this global introduced.
    pub async fn revoke_region(&self, region: Label, free_name: bool) -> Result<Revoked, Error> {
        self.revoke_region_with(region, Ending { free_name, keep_secret: false }).await
    }

    /// [`Self::revoke_region`] with every choice.
    pub async fn revoke_region_with(
        &self,
        region: Label,
        ending: Ending,
    ) -> Result<Revoked, Error> {
        let peer = match region.as_str().parse() {
            Ok(id) => self.controller.dialled_with(id).await?,
            Err(_) => None,
        };
        self.revoke_here(Selector::Region(peer.unwrap_or(region)), ending).await
    }

    async fn revoke_here(&self, selector: Selector, ending: Ending) -> Result<Revoked, Error> {
        let given = selector.clone();
        let done = self
            .change(move |txn, at| members::revoke(txn, at, &selector, ending, &txn.by()))
            .await?;
        let id = done.id;
        let row =
            self.controller.ledger.run(move |txn| id.map(|id| txn.member(id)).transpose()).await;
        let (name, operator) =
            row.ok().flatten().flatten().map(|it| (it.name, it.notes.operator)).unzip();
        // What was given may be an id.
        let name = match given {
            Selector::Region(given) => name.unwrap_or(given).to_string(),
            Selector::Agent(given) | Selector::Ordered { name: given, .. } => {
                format!("{}.{}", name.unwrap_or(given), self.region())
            }
        };
        tracing::info!("revoked {name}{}", id.map(|id| format!(" ({id})")).unwrap_or_default());
        self.write_files().await;
        Ok(Revoked { operator: operator.flatten(), ..revoked(name, Some(done)) })
    }

    /// Lets a sender that was stopped for storage send again. Returns whether it was stopped.
    pub async fn resume(&self, sender: Target) -> Result<bool, Error> {
        self.store.as_ref().ok_or(OperatorError::NoQuota)?;
        let sender = sender.seen_from(&self.region());
        self.change(move |txn, at| MailTxn::new(txn, at).resume(&sender).map(Ok)).await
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

    /// The last `limit` entries that an operator has caused, oldest first.
    pub async fn audit_by(&self, operator: FullName, limit: u64) -> Result<Vec<AuditEntry>, Error> {
        Ok(self.controller.ledger.run(move |txn| txn.audit_by(&operator, limit)).await?)
    }

    /// Store its bytes, then pass it to [`Self::backup_stored`].
    pub async fn backup(&self, secret: SecretKey) -> Result<SealedBackup, Error> {
        self.backup_with(secret, KeyChange::None).await
    }

    /// [`Self::backup`] under a key that may replace the region's.
    pub async fn backup_with(
        &self,
        secret: SecretKey,
        change: KeyChange,
    ) -> Result<SealedBackup, Error> {
        let online = Some(self.controller.online().await?.into_iter().collect());
        let mut request =
            BackupRequest { online, ..backups::request(&self.config, secret.clone(), change) };
        // A file that cannot be read just now is no reason to go without a backup.
        request
            .other_secrets
            .extend(self.ledger_key_in_file().await.ok().flatten().map(|it| it.key));
        let taken = self
            .decide(move |txn, at| recovery::take_backup(txn, &at.state, &request, at.now))
            .await?;
        blocking(move || backups::seal(taken, &secret)).await
    }

    /// Publishes that backup's recovery key. Until then members know nothing of it.
    pub async fn backup_stored(&self, backup: &SealedBackup) -> Result<(), Error> {
        let registration = backup.registration.clone();
        self.decide(move |txn, at| recovery::note_backup(txn, &registration, at.now)).await
    }
}

fn revoked(name: String, done: Option<Revocation>) -> Revoked {
    let queued = done.is_none();
    let Revocation { id, secret_is_live, secret_is_suspended } =
        done.unwrap_or(Revocation { id: None, secret_is_live: true, secret_is_suspended: false });
    Revoked {
        name,
        id,
        queued,
        is_unlisted: false,
        operator: None,
        secret_is_live,
        secret_is_suspended,
    }
}

impl SealedBackup {
    /// If its key replaces a lost one: when members start to accept that.
    pub fn counts_from(&self) -> Option<Time> {
        self.registration.counts_from
    }
}
