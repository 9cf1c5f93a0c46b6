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
    mail::{LocalStore, ReaderEpoch},
};
use meshjoin_proto::{
    link::Neighbour,
    mail::Mailbox,
    wire::{Call, MailError, Reply},
};

use crate::ledger::Ledger;

pub use store::MailStore;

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
