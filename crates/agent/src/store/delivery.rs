//! Keeps the state directory and the certificate files in step with what the node holds.

use std::{sync::Arc, time::Duration};

use meshjoin_proto::{state::StoredState, trust::Leaf};
use tokio::sync::{Mutex, watch};

use super::{certs::CertFiles, coverage::Coverage};
use crate::{
    Context, Part,
    hook::Hook,
    store::{CertsDir, StateDir, StoreError, blocking},
};

const RETRY: Duration = Duration::from_secs(1);
/// How often the files are looked at, in case something else has changed them.
const LOOK: Duration = Duration::from_secs(2);

/// What was last written.
struct Written {
    record: Arc<StoredState>,
    /// Only if there is a hook to tell.
    coverage: Coverage,
}

/// What is in the files.
#[derive(Clone, Debug, Default)]
pub struct Delivered {
    pub leaf: Option<Leaf>,
    /// How often they have changed since this process started.
    pub changes: u64,
}

pub struct Delivery {
    context: Arc<Context>,
    dir: Arc<StateDir>,
    pub certs: CertsDir,
    hook: Arc<Hook>,
    /// Its lock lets one write run at a time.
    stored: Arc<Mutex<Written>>,
    pub delivered: watch::Sender<Delivered>,
}

impl Delivery {
    pub fn new(
        context: Arc<Context>,
        dir: Arc<StateDir>,
        certs: CertsDir,
        hook: Arc<Hook>,
    ) -> Self {
        let record = context.state.get().stored().clone();
        let delivered = watch::Sender::new(Delivered { leaf: record.leaf.clone(), changes: 0 });
        let stored = Mutex::new(Written { record, coverage: Coverage::default() }).into();
        Self { context, dir, certs, hook, stored, delivered }
    }

    /// Changes that come during a write are written together in the next.
    pub async fn keep_current(self: Arc<Self>) -> Option<()> {
        let stopping = &self.context.stopping;
        let mut revisions = self.context.state.revision.subscribe();
        loop {
            revisions.mark_unchanged();
            if self.flush().await.is_ok() {
                stopping.run_until_cancelled(revisions.changed()).await?.ok()?;
            } else {
                stopping.run_until_cancelled(tokio::time::sleep(RETRY)).await?;
            }
        }
    }

    /// Has files that were removed or edited written again. A node whose directory or ledger has
    /// been removed would confirm what no restart finds, so that ends it.
    pub async fn mend(self: Arc<Self>, has_ledger: impl Fn() -> bool) -> Option<()> {
        let stopping = &self.context.stopping;
        loop {
            stopping.run_until_cancelled(tokio::time::sleep(LOOK)).await?;
            let (this, has_ledger, stored) =
                (self.clone(), has_ledger(), self.stored.clone().lock_owned().await);
            let look = move || {
                if let Some(path) = this.dir.lost_file(has_ledger) {
                    let path = path.display();
                    this.context.problems.fail(format!("{path} was removed while the node ran; start the node again, which says if more is needed"));
                    return None;
                }
                if let Err(error) =
                    this.dir.put_back(this.context.state.get().key(), &stored.record)
                {
                    this.context.problems.report(error);
                }
                Some(stored.record.leaf.is_some() && this.hook.is_surprised_by(&this.certs.stamp()))
            };
            if blocking(look).await? {
                self.context.state.recheck_files();
            }
        }
    }

    pub async fn flush(self: &Arc<Self>) -> Result<(), StoreError> {
        // The write keeps the lock itself, since it goes on even if this future is dropped.
        let (this, mut stored) = (self.clone(), self.stored.clone().lock_owned().await);
        let revision = *self.context.state.revision.borrow();
        if *self.context.state.saved.borrow() >= revision {
            return Ok(());
        }
        blocking(move || {
            this.write(&mut stored).map(|()| _ = this.context.state.saved.send_replace(revision))
        })
        .await
    }

    fn write(&self, stored: &mut Written) -> Result<(), StoreError> {
        // Nothing goes into a directory that has been removed, or is another node's by now.
        if let Some(path) = self.dir.lost_file(false) {
            return Err(StoreError::Missing(path));
        }
        let state = self.context.state.get();
        let (record, pins) = (state.stored().clone(), state.pins());
        let saved = if record == stored.record { Ok(()) } else { self.dir.save(&record) };
        let saved = saved.and_then(|()| {
            if record.id == stored.record.id { Ok(()) } else { self.dir.save_key(state.key()) }
        });
        if saved.is_ok() {
            stored.record = record.clone();
        }
        // The files are tried even if the record fails: a revocation must reach other programs.

        let files = CertFiles::of(&state);
        let coverage =
            if self.hook.is_set() { Coverage::of(&record, pins) } else { Coverage::default() };

        let written =
            files.map_or(Ok(false), |files| self.certs.write(&files, || self.hook.remember()));
        if let Ok(changed) = written {
            self.hook.expect(self.certs.stamp());
            if changed {
                self.hook.trigger(!coverage.only_adds_to(&stored.coverage));
            }
            stored.coverage = coverage;
            self.delivered.send_modify(|it| {
                *it = Delivered {
                    leaf: record.leaf.clone(),
                    changes: it.changes + u64::from(changed),
                }
            });
        }
        let outcome = saved.and(written.map(drop));
        self.context.problems.set(Part::StateDirectory, outcome.as_ref().err());
        outcome
    }
}
