//! Where a letter goes and whether it is taken, for as long as one connection to the server lasts.
//!
//! Only the controller writes to a stream, so it writes every header that a reader relies on.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use bytesize::ByteSize;
use meshjoin_agent::Context;
use meshjoin_controller::ledger::Ledger;
use meshjoin_proto::{
    control::catching_up,
    identity::{FullName, KeyId, Label, Text},
    ledger::{AuditEntry, AuditEvent, charge_for},
    mail::routing,
    wire::{Letter, MAX_MESSAGE_LEN, MailError, MessageKind},
};
use tokio::sync::{Mutex, OwnedMutexGuard, watch};

use super::{member_index::has_inbox, senders::not_accepted, streams::Streams};
use crate::layout::{Queue, Receipt};

/// The queues that take letters, each inbox with its owner's key.
pub(super) type Queues = BTreeMap<Queue, Option<KeyId>>;

pub(super) struct MailStore {
    pub context: Arc<Context>,
    pub ledger: Ledger,
    pub streams: Streams,
    pub home: FullName,
    pub queues: watch::Sender<Queues>,
    locks: parking_lot::Mutex<BTreeMap<Queue, Weak<Mutex<()>>>>,
    /// How much more mail fits before the space that joins need is touched.
    pub room: AtomicU64,
}

impl MailStore {
    pub fn new(
        context: Arc<Context>,
        ledger: Ledger,
        streams: Streams,
        queues: watch::Sender<Queues>,
    ) -> Self {
        let (home, (locks, room)) = (ledger.config().ca.identity.full_name(), Default::default());
        Self { context, ledger, streams, home, queues, locks, room }
    }

    pub fn knows_region(&self, region: &Label) -> bool {
        routing::knows_region(self.context.state.get().bundle.as_ref(), region)
    }

    pub fn is_revoked(&self, key: KeyId) -> bool {
        self.ledger.view().authority.statement().has_revoked(key)
    }

    /// The key that the inbox of this name belongs to.
    pub fn owner(&self, name: &Label) -> Option<KeyId> {
        *self.queues.borrow().get(&Queue::Inbox(name.clone()))?
    }

    /// A queue takes one letter at a time, and is not retired under one. No queue waits for another.
    pub async fn lock(&self, queue: &Queue) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.locks.lock();
            locks.get(queue).and_then(Weak::upgrade).unwrap_or_else(|| {
                let lock = Arc::default();
                locks.retain(|_, it| it.strong_count() > 0);
                locks.insert(queue.clone(), Arc::downgrade(&lock));
                lock
            })
        };
        lock.lock_owned().await
    }

    /// Once this returns, no letter is on its way into the queue.
    pub async fn close(&self, queue: &Queue) {
        let _alone = self.lock(queue).await;
        self.queues.send_if_modified(|queues| queues.remove(queue).is_some());
    }

    /// A region that has come back may have opened its outbox again.
    pub(crate) async fn delete_if_closed(&self, queue: &Queue) -> Result<(), MailError> {
        let _alone = self.lock(queue).await;
        let is_open = self.queues.borrow().contains_key(queue);
        if is_open { Ok(()) } else { self.streams.delete(queue).await }
    }

    pub async fn open(&self, queue: &Queue, owner: Option<KeyId>) -> Result<(), MailError> {
        self.streams.ensure(queue, owner).await?;
        self.queues.send_if_modified(|it| it.insert(queue.clone(), owner) != Some(owner));
        Ok(())
    }

    /// Stores a letter whose sender has been checked. A recent repeat succeeds and stores nothing.
    pub async fn take(&self, letter: &Letter) -> Result<Receipt, MailError> {
        if letter.body.len() > MAX_MESSAGE_LEN {
            return Err(MailError::TooLarge);
        }
        let (queue, home) = (Queue::toward(&letter.to, &self.home.region), &self.home);
        let _alone = self.lock(&queue).await;
        self.make_ready(&queue, &letter.to).await?;
        if let (Queue::Inbox(reader), MessageKind::Ordinary) = (&queue, letter.kind)
            && !self.unaccepted(reader, vec![letter.from.clone()]).await?.is_empty()
        {
            return Err(not_accepted());
        }
        let spend = |room: u64| room.checked_sub(charge_for(&letter.body));
        if self.room.try_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_err() {
            return Err(routing::no_room(home, letter));
        }
        self.streams.append(letter).await?.ok_or_else(|| {
            MailError::Full(Text::new(format!(
                "at most {} may wait on {home} for {}; send again once some is read, or raise storage_limit",
                ByteSize(self.streams.capacity(&queue)),
                queue.consumer()
            )))
        })
    }

    async fn make_ready(&self, queue: &Queue, to: &FullName) -> Result<(), MailError> {
        let unknown = |error| catching_up::unless_early(&self.ledger.view().authority, error);
        match queue {
            Queue::Outbox(region) if !self.knows_region(region) => {
                return Err(unknown(MailError::UnknownRegion(to.clone())));
            }
            Queue::Outbox(_) if self.queues.borrow().contains_key(queue) => {}
            Queue::Outbox(_) => self.open(queue, None).await?,
            Queue::Inbox(name) if self.owner(name).is_some_and(|it| !self.is_revoked(it)) => {}
            Queue::Inbox(name) => {
                let name = name.clone();
                let row = self.ledger.run(move |txn| txn.holder_of(&name)).await;
                let is_member =
                    row.map_err(MailError::unavailable)?.is_some_and(|it| has_inbox(&it));
                return Err(match is_member || *to == self.home {
                    true => MailError::unavailable(format!("the inbox of {to} is being made")),
                    false => unknown(MailError::UnknownRecipient(to.clone())),
                });
            }
        }
        Ok(())
    }

    /// Tells the sender of a letter that it is dropped or, failing that, the audit log. After an
    /// error nobody has been told, and the letter must stay.
    pub async fn bounce(&self, letter: &Letter, why: &str) -> Result<(), MailError> {
        if let Some(notice) = routing::bounce(&self.home, letter, why).notice {
            match self.take(&notice).await {
                Ok(_) => return Ok(()),
                Err(delay @ MailError::Unavailable(_)) => return Err(delay),
                Err(_) => {}
            }
        }
        self.record_loss(letter, why).await
    }

    pub(crate) async fn record_loss(&self, letter: &Letter, why: &str) -> Result<(), MailError> {
        let detail = routing::bounce(&self.home, letter, why).loss;
        let entry = AuditEntry::new(self.context.clock.now(), AuditEvent::Undelivered, detail);
        self.ledger.run(move |txn| txn.audit(&entry)).await.map_err(MailError::unavailable)
    }
}
