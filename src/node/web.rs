//! Starts the `http` address, and gives it what it may look at.

use std::sync::Arc;

use meshjoin_agent::Context;
use meshjoin_proto::{
    control::{Counts, Inputs},
    ledger::AuditEntry,
    wire::Member,
};

use super::{Error, Inner, builder::listen, status::Reader};
use crate::{
    admin::Status,
    http::{self, ControllerView, FromLedger, RegionList, View},
};

impl Inner {
    pub(super) fn start_http(self: &Arc<Self>) -> Result<(), Error> {
        let Some(address) = self.config.http.filter(|_| !self.is_one_shot) else { return Ok(()) };
        self.start_port("http", move |this| {
            let (listener, address) = listen("http", address)?;
            this.http.get_or_init(|| address);
            this.context.spawn_essential(http::serve(listener, this.clone()));
            Ok(())
        })
    }
}

impl View for Inner {
    fn status(&self) -> Status {
        Self::status(self)
    }

    fn own_problems(&self) -> Vec<String> {
        self.status_for(Reader::Fleet).problems
    }

    fn page(&self) -> &http::Page {
        &self.page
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

    fn regions_members<'a>(&'a self, own: &'a [Member]) -> FromLedger<'a, Vec<RegionList>> {
        Box::pin(async {
            let lists = self.controller.regions_members(own).await?.into_iter();
            Ok(lists
                .map(|it| RegionList {
                    region: it.region,
                    is_silent: it.silent_since.is_some(),
                    members: it.members,
                })
                .collect())
        })
    }
}
