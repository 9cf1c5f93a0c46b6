//! The built-in broker: letters wait in the ledger, and travel over the links that exist anyway.

mod forwarder;
mod handler;
mod problems;
mod store;
mod upkeep;

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use meshjoin_agent::{
    Context,
    link::{Channels, Lane},
    mail::{LocalStore, Outboxes, ReaderEpoch},
};
use meshjoin_proto::{
    identity::FullName,
    link::Neighbour,
    mail::Mailbox,
    wire::{Call, MailError, Reply},
};
pub use store::MailStore;

use crate::ledger::Ledger;

/// Starts a controller's store, which then serves every link that it is given.
pub fn start(context: &Arc<Context>, ledger: Ledger, storage_check: Duration) -> Arc<MailStore> {
    let store = Arc::new(MailStore::new(context.clone(), ledger));
    context.spawn_essential(store.clone().keep_up(storage_check));
    context.spawn_essential(store.clone().keep_listing_problems(context.problems.clone()));
    store
}

impl Channels for MailStore {
    fn open(self: Arc<Self>, neighbour: Neighbour, lane: Lane) {
        match neighbour {
            Neighbour::Agent { name, id } => {
                self.context.spawn(handler::serve(self.clone(), name, id, lane))
            }
            Neighbour::Region { name, relation } => {
                self.context.spawn(forwarder::serve(self.clone(), name, relation, lane))
            }
            Neighbour::Controller => {}
        }
    }
}

impl LocalStore for MailStore {
    fn call<'a>(
        &'a self,
        reader: &'a ReaderEpoch,
        call: Call,
    ) -> BoxFuture<'a, Result<Reply, MailError>> {
        Box::pin(async move {
            self.answer(&Mailbox::Controller(self.ledger.config().name().clone()), reader, call)
                .await
        })
    }
}

impl Outboxes for MailStore {
    fn waiting_for(&self, reader: Mailbox) -> BoxFuture<'_, Result<u64, MailError>> {
        Box::pin(async move {
            let _alone = self.outbox_turn.lock().await;
            self.ledger
                .run(move |txn| txn.queue_len(&reader.queue()))
                .await
                .map_err(MailError::unavailable)
        })
    }

    fn unread_from(
        &self,
        sender: FullName,
    ) -> BoxFuture<'_, Result<Vec<(FullName, u64)>, MailError>> {
        Box::pin(async move {
            let _alone = self.outbox_turn.lock().await;
            self.ledger
                .run(move |txn| txn.unread_from(&sender))
                .await
                .map_err(MailError::unavailable)
        })
    }
}
