//! Keeps the state directory and the certificate files in step with what the node holds.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::hook::Hook;
use crate::{
    notices::Notices,
    store::{CertFiles, CertsDir, Holdings, Record, StateDir, StoreError, blocking},
    trust::Leaf,
};

const RETRY: Duration = Duration::from_secs(1);

/// What is in the files.
#[derive(Clone, Debug, Default)]
pub(super) struct Delivered {
    pub leaf: Option<Leaf>,
    /// How often they have changed since this process started.
    pub changes: u64,
}

pub(super) struct Delivery {
    state: Arc<StateDir>,
    pub certs: CertsDir,
    holdings: Arc<Holdings>,
    hook: Arc<Hook>,
    notices: Arc<Notices>,
    /// The record in the state directory. Its lock lets one write run at a time.
    stored: Arc<Mutex<Arc<Record>>>,
    pub delivered: watch::Sender<Delivered>,
}

impl Delivery {
    pub const NOTICE: &str = "state directory";

    pub fn new(
        state: Arc<StateDir>,
        certs: CertsDir,
        holdings: Arc<Holdings>,
        hook: Arc<Hook>,
        notices: Arc<Notices>,
    ) -> Self {
        let record = holdings.record();
        let delivered = watch::Sender::new(Delivered { leaf: record.leaf.clone(), changes: 0 });
        Self { state, certs, holdings, hook, notices, stored: Mutex::new(record).into(), delivered }
    }

    /// Changes that come during a write are written together in the next.
    pub async fn keep_current(self: Arc<Self>, stopping: CancellationToken) -> Option<()> {
        let mut revisions = self.holdings.revisions();
        loop {
            revisions.mark_unchanged();
            if self.flush().await.is_ok() {
                stopping.run_until_cancelled(revisions.changed()).await?.ok()?;
            } else {
                stopping.run_until_cancelled(tokio::time::sleep(RETRY)).await?;
            }
        }
    }

    pub async fn flush(self: &Arc<Self>) -> Result<(), StoreError> {
        // The write keeps the lock itself, since it goes on even if this future is dropped.
        let (this, mut stored) = (self.clone(), self.stored.clone().lock_owned().await);
        let revision = *self.holdings.revisions().borrow();
        if self.holdings.is_saved(revision) {
            return Ok(());
        }
        blocking(move || this.write(&mut stored).map(|()| this.holdings.mark_saved(revision))).await
    }

    fn write(&self, stored: &mut Arc<Record>) -> Result<(), StoreError> {
        let record = self.holdings.record();
        let saved = if record == *stored { Ok(()) } else { self.state.save(&record) };
        if saved.is_ok() {
            *stored = record.clone();
        }
        // The files are tried even if the record fails: a revocation must reach other programs.
        let files = CertFiles::of(&record, &self.holdings);
        let written =
            files.map_or(Ok(false), |files| self.certs.write(&files, || self.hook.remember()));
        if let Ok(changed) = written {
            if changed {
                self.hook.trigger();
            }
            self.delivered.send_modify(|it| {
                *it = Delivered {
                    leaf: record.leaf.clone(),
                    changes: it.changes + u64::from(changed),
                }
            });
        }
        let outcome = saved.and(written.map(drop));
        self.notices.set(Self::NOTICE, outcome.as_ref().err());
        outcome
    }
}
