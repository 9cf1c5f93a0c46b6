//! Keeps the history of the clock, by which things expire.

use std::{sync::Arc, time::Duration};

use super::{LedgerError, Txn};
use crate::identity::{ClockHistory, ClockStep, ClockWatch, Time};

pub(super) const DOCUMENT: &str = "clock";

impl Txn<'_> {
    /// It reaches the transaction's `now`.
    pub fn clock(&self) -> Arc<ClockHistory> {
        self.cache.clock.clone()
    }

    pub(crate) fn note_time(
        &mut self,
        watch: &mut ClockWatch,
        now: Time,
        uptime: Duration,
    ) -> Result<(), LedgerError> {
        let step = watch.read(Arc::make_mut(&mut self.cache.clock), now, uptime);
        self.effects.cache_changed |= step != ClockStep::Steady;
        if step != ClockStep::Steady {
            self.end_run();
        }
        // What gets this date would pass for old without it. Otherwise a full disk stops no read.
        if step == ClockStep::Back { self.store_clock() } else { Ok(()) }
    }

    /// What a crash loses of it only makes things expire that much later.
    pub fn store_clock(&mut self) -> Result<(), LedgerError> {
        self.put_document(DOCUMENT, &*self.clock())?;
        self.announce()
    }
}
