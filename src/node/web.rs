//! Starts the `http` address, and gives it what it may look at.

use std::{net::SocketAddr, sync::Arc};

use futures_util::future::BoxFuture;
use meshjoin_agent::Context;
use meshjoin_proto::{
    control::{Counts, Inputs},
    identity::Label,
    ledger::AuditEntry,
    wire::{Answer, Member, Question},
};

use super::{
    Error, Inner,
    builder::{RETRY, listen},
};
use crate::{
    admin::Status,
    http::{self, ControllerView, FromLedger, View},
};

impl Inner {
    /// If the address is not up yet, it goes on trying in the background.
    pub(super) fn start_http(self: &Arc<Self>) -> Result<(), Error> {
        if let Some(address) = self.config.http.filter(|_| !self.is_one_shot)
            && !self.try_http(address)?
        {
            let this = self.clone();
            self.context.spawn_essential(async move {
                while !this.try_http(address).unwrap_or(false) {
                    tokio::time::sleep(RETRY).await;
                }
            });
        }
        Ok(())
    }

    fn try_http(self: &Arc<Self>, address: SocketAddr) -> Result<bool, Error> {
        let bound = listen("http", address);
        self.context.problems.set("http", bound.as_ref().err());
        match bound {
            Ok((listener, address)) => {
                self.http.get_or_init(|| address);
                self.context.spawn_essential(http::serve(listener, self.clone()));
                Ok(true)
            }
            Err(error) if error.is_absent_address() => Ok(false),
            Err(error) => Err(error),
        }
    }
}

impl View for Inner {
    fn status(&self) -> Status {
        Self::status(self)
    }

    fn context(&self) -> Option<Arc<Context>> {
        self.running.get().map(|_| self.context.clone())
    }

    fn controller(&self) -> Option<Arc<dyn ControllerView>> {
        #[cfg(feature = "controller")]
        return Some(Arc::new(self.operator().ok()?));
        #[cfg(not(feature = "controller"))]
        None
    }
}

#[cfg(feature = "controller")]
impl ControllerView for super::Operator {
    fn inputs(&self) -> Inputs {
        self.controller.ledger.inputs()
    }

    fn counts(&self) -> Counts {
        self.controller.counts()
    }

    fn members(&self) -> FromLedger<'_, Vec<Member>> {
        Box::pin(self.controller.members())
    }

    fn audit_tail(&self, limit: u64) -> FromLedger<'_, Vec<AuditEntry>> {
        Box::pin(self.controller.ledger.run(move |txn| txn.audit_tail(None, limit)))
    }

    fn stored_bytes(&self) -> FromLedger<'_, Option<u64>> {
        Box::pin(async {
            futures_util::future::OptionFuture::from(
                self.store.as_ref().map(|it| it.stored_bytes()),
            )
            .await
            .transpose()
        })
    }

    fn ask_for_members(&self, region: Label) -> BoxFuture<'_, Option<Answer>> {
        Box::pin(async move { self.controller.ask(&region, Question::Members).await })
    }
}
