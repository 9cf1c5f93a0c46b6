//! What goes by a message's sender: `accept_from` and `outbox`.

use std::sync::{Arc, Weak};

use futures_util::future::BoxFuture;
use meshjoin_agent::mail::Outboxes;
use meshjoin_proto::{
    identity::{FullName, Label, Text},
    mail::{
        Mailbox,
        accepting::{self, NOT_ACCEPTED, SENDER_REVOKED},
    },
    wire::{MailError, MessageKind},
};

use super::store::MailStore;
use crate::layout::{self, Queue};

pub(super) fn not_accepted() -> MailError {
    MailError::Refused(Text::new(NOT_ACCEPTED))
}

impl MailStore {
    /// Those of `senders` whose messages this node of the region does not take.
    pub async fn unaccepted(
        &self,
        reader: &Label,
        senders: Vec<FullName>,
    ) -> Result<Vec<FullName>, MailError> {
        let (reader, config) = (reader.clone(), self.ledger.config());
        let refused = self.ledger.run(move |txn| {
            let (list, mut refused) = (accepting::list_of(txn, &config, &reader)?, Vec::new());
            for from in &senders {
                refused.extend(
                    (!accepting::accepts(txn, config.region(), &list, from)?).then(|| from.clone()),
                );
            }
            Ok(refused)
        });
        refused.await.map_err(MailError::unavailable)
    }

    /// Returns to their senders the messages that came before the reader's `accept_from`, and those of a revoked operator.
    pub async fn return_unaccepted(&self, reader: &Label) -> Result<(), MailError> {
        let queue = Queue::Inbox(reader.clone());
        // A letter that passed the former list may be on its way in.
        drop(self.lock(&queue).await);
        let held = self.streams.count(&queue, &queue.subjects(&self.home.region)).await?;
        let to = FullName { node: reader.clone(), region: self.home.region.clone() };
        let (senders, state) =
            (Vec::from_iter(held.into_iter().map(|(from, ..)| from)), self.context.state.get());
        let unaccepted = self.unaccepted(reader, senders.clone()).await?;
        for from in senders {
            let is_unaccepted = unaccepted.contains(&from);
            if !is_unaccepted && accepting::revoked_until(&state, &from).is_none() {
                continue;
            }
            let (subject, mut next) = (layout::subject_between(&from, &to), 1);
            while let Some((seq, letter)) = self.streams.first(&queue, &subject, next).await? {
                let is_revoked = letter
                    .as_ref()
                    .is_some_and(|it| accepting::is_from_revoked(&state, it, self.ledger.now()));
                if let Some(letter) = letter
                    .filter(|it| it.kind == MessageKind::Ordinary && (is_revoked || is_unaccepted))
                {
                    self.bounce(&letter, if is_revoked { SENDER_REVOKED } else { NOT_ACCEPTED })
                        .await?;
                    self.streams.discard(&queue, seq).await?;
                }
                next = seq + 1;
            }
        }
        Ok(())
    }
}

/// The store of the present connection to the server.
#[derive(Default)]
pub(super) struct Serving {
    pub store: parking_lot::Mutex<Weak<MailStore>>,
    /// An outbox takes a look at every stream, so only one is read at a time.
    turn: tokio::sync::Mutex<()>,
}

impl Serving {
    fn store(&self) -> Result<Arc<MailStore>, MailError> {
        self.store
            .lock()
            .upgrade()
            .ok_or_else(|| MailError::unavailable("nats-server is not running"))
    }
}

impl Outboxes for Serving {
    fn waiting_for(&self, reader: Mailbox) -> BoxFuture<'_, Result<u64, MailError>> {
        Box::pin(async move {
            let (store, queue) = (self.store()?, Queue::Inbox(reader.name().clone()));
            if store.owner(reader.name()).is_none() {
                return Ok(0);
            }
            Ok(store
                .streams
                .count(&queue, &queue.subjects(&store.home.region))
                .await?
                .iter()
                .map(|(.., count)| count)
                .sum())
        })
    }

    fn unread_from(
        &self,
        sender: FullName,
    ) -> BoxFuture<'_, Result<Vec<(FullName, u64)>, MailError>> {
        Box::pin(async move {
            let _alone = self.turn.lock().await;
            let store = self.store()?;
            let (filter, mut unread) = (layout::subjects_from(&sender), Vec::new());
            for queue in store.streams.with_letters().await? {
                unread.extend(
                    store
                        .streams
                        .count(&queue, &filter)
                        .await?
                        .into_iter()
                        .map(|(_, to, count)| (to, count)),
                );
            }
            Ok(unread)
        })
    }
}
