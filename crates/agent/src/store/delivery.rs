//! Keeps the state directory and the certificate files in step with what the node holds.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use meshjoin_proto::{identity::Label, state::StoredState, trust::Leaf};
use tokio::sync::{Mutex, watch};

use super::{CertsFormat, ServiceConfig, Services, contents::Trust, coverage::Coverage};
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
    /// Whether the files of some service are still to be written.
    owes_service: bool,
}

/// What is in the files.
#[derive(Clone, Debug, Default)]
pub struct Delivered {
    pub leaf: Option<Leaf>,
    /// How often they have changed since this process started.
    pub changes: u64,
    /// With the folder of each.
    pub services: BTreeMap<Label, (Leaf, PathBuf)>,
}

pub struct Delivery {
    context: Arc<Context>,
    dir: Arc<StateDir>,
    pub certs: CertsDir,
    formats: Vec<CertsFormat>,
    hook: Arc<Hook>,
    pub services: Services,
    /// Its lock lets one write run at a time.
    stored: Arc<Mutex<Written>>,
    pub delivered: watch::Sender<Delivered>,
}

impl Delivery {
    /// `leaf` is the one that is in the files.
    pub fn new(
        context: Arc<Context>,
        dir: Arc<StateDir>,
        hook: Arc<Hook>,
        formats: Vec<CertsFormat>,
        services: &BTreeMap<Label, ServiceConfig>,
        leaf: Option<Leaf>,
    ) -> Self {
        let (certs, services) =
            (hook.certs.clone(), Services::new(hook.clone(), services, context.problems.clone()));
        let record = context.state.get().stored().clone();
        let delivered = watch::Sender::new(Delivered { leaf, ..Delivered::default() });
        let stored =
            Mutex::new(Written { record, coverage: Coverage::default(), owes_service: false })
                .into();
        Self { context, dir, certs, formats, hook, services, stored, delivered }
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
                let is_edited =
                    stored.record.leaf.is_some() && this.hook.is_surprised_by(&this.certs.stamp());
                Some(is_edited || stored.owes_service || this.services.is_edited())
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
        let (mut record, pins) = (state.stored().clone(), state.pins());
        let without_files = &self.context.without_files;
        if record.services.keys().any(|it| without_files.contains(it)) {
            Arc::make_mut(&mut record).services.retain(|name, _| !without_files.contains(name));
        }
        let saved = if record == stored.record { Ok(()) } else { self.dir.save(&record) };
        let saved = saved.and_then(|()| {
            if record.id == stored.record.id { Ok(()) } else { self.dir.save_key(state.key()) }
        });
        if saved.is_ok() {
            stored.record = record.clone();
        }
        // The files are tried even if the record fails: a revocation must reach other programs.

        let (trust, has_hook) =
            (Trust::of(&state), self.hook.is_set() || self.services.hooks().next().is_some());
        let coverage = if has_hook { Coverage::of(&record, pins) } else { Coverage::default() };
        let is_urgent = !coverage.only_adds_to(&stored.coverage);
        let written = match (&trust, state.credential(), state.files_id()) {
            (Some(trust), Some((leaf, key)), Some(owner)) => {
                self.certs
                    .write(owner, &trust.files(leaf, key, &self.formats), || self.hook.remember())
            }
            _ => Ok(false),
        };
        let services = trust
            .map(|it| self.services.write(&record, &it, &self.formats, is_urgent))
            .unwrap_or_default();
        stored.owes_service = services.has_failed;
        let saved =
            saved.and(self.dir.let_users_through(
                services.users_in.iter().any(|it| it.starts_with(self.dir.path())),
            ));
        if let Ok(changed) = written {
            self.hook.expect(self.certs.stamp());
            if changed {
                self.hook.trigger(is_urgent);
            }
            stored.coverage = coverage;
            let (leaf, count, services) = (
                record.leaf.clone(),
                u64::from(changed || services.has_changed),
                self.services.delivered(),
            );
            self.delivered
                .send_modify(|it| *it = Delivered { leaf, changes: it.changes + count, services });
        }
        let outcome = saved.and(written.map(drop));
        self.context.problems.set(Part::StateDirectory, outcome.as_ref().err());
        outcome
    }
}
