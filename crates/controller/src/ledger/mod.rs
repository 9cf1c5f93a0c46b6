//! A controller's ledger, as its other parts use it.
//!
//! One thread owns the database. It commits whatever work is waiting in one synced transaction,
//! brings the node's state into line, and answers nobody before that.

mod notifier;
#[cfg(feature = "postgres")]
mod postgres;
mod sqlite;
mod writer;

pub use notifier::QueueNotifier;
#[cfg(feature = "postgres")]
pub use postgres::{LedgerUrl, Postgres, Server};
pub use sqlite::Sqlite;
pub use writer::Writer;

use std::{net::IpAddr, ops::Deref, sync::Arc, time::Duration};

use meshjoin_agent::{Clock, StateHandle};
use meshjoin_proto::{
    control::{ControllerConfig, Inputs, LedgerView},
    identity::{ClockHistory, ClockStep, ClockWatch, Time},
    ledger::{Committed, Database, Dialect, LedgerCache, LedgerError, Txn, commit},
};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

#[derive(Clone)]
pub struct Ledger(Arc<Handles>);

struct Handles {
    writer: Writer,
    /// Only its addresses change.
    config: RwLock<Arc<ControllerConfig>>,
    /// Written by the ledger's thread alone.
    view: watch::Receiver<Arc<LedgerView>>,
    member_changes: watch::Sender<()>,
    queues: Arc<QueueNotifier>,
    state: StateHandle,
    clock: Clock,
    clock_watch: Arc<Mutex<ClockWatch>>,
    is_shared: bool,
}

impl Ledger {
    /// Takes over a database on which `startup::start` has been committed, with this `cache`.
    pub fn start(
        database: Box<dyn Database + Send>,
        cache: LedgerCache,
        config: Arc<ControllerConfig>,
        state: StateHandle,
        clock: Clock,
    ) -> Result<Self, LedgerError> {
        let first = LedgerView::new(cache, &config)
            .ok_or_else(|| LedgerError::Damaged("it holds no region".into()))?;
        let (views, view) = watch::channel(Arc::new(first));
        let (member_changes, queues) = (watch::Sender::new(()), Arc::<QueueNotifier>::default());
        let own = (config.clone(), state.clone(), member_changes.clone(), queues.clone());
        let observer = move |committed: &mut Committed<()>| {
            let (config, state, member_changes, queues) = &own;
            let next = views.borrow().after(&committed.cache, config);
            next.map(|next| views.send_replace(next.into()));
            state.apply_blocking(committed.state_changes(&state.get()));
            committed.effects.queues.iter().for_each(|queue| queues.notify(queue));
            if committed.effects.members_changed {
                member_changes.send_replace(());
            }
        };
        let is_shared = database.dialect() == Dialect::Postgres;
        let writer = Writer::start(database, observer)
            .map_err(|error| LedgerError::Unavailable(error.to_string()))?;
        Ok(Self(Arc::new(Handles {
            writer,
            config: config.into(),
            view,
            member_changes,
            queues,
            state,
            clock,
            clock_watch: Arc::default(),
            is_shared,
        })))
    }

    /// Commits a decision. If its group fails it is made again alone, so it must change nothing
    /// outside the ledger.
    pub async fn decide<T: Send + 'static>(
        &self,
        mut decision: impl FnMut(&mut Txn, &Inputs) -> Result<T, LedgerError> + Send + 'static,
    ) -> Result<T, LedgerError> {
        let Handles { state, clock, clock_watch, .. } = &*self.0;
        let (config, state, clock, watch) =
            (self.config(), state.clone(), clock.clone(), clock_watch.clone());
        let work = move |txn: &mut Txn| {
            let at = Inputs { config: config.clone(), state: state.get(), now: clock.now() };
            at.decide(txn, &mut watch.lock(), clock.uptime(), &mut decision)
        };
        Ok(self.run(work).await??)
    }

    /// What a decision would be given now.
    pub fn inputs(&self) -> Inputs {
        Inputs { config: self.config(), state: self.0.state.get(), now: self.now() }
    }

    pub fn config(&self) -> Arc<ControllerConfig> {
        self.0.config.read().clone()
    }

    pub(crate) fn set_addresses(&self, addresses: Vec<IpAddr>) {
        Arc::make_mut(&mut self.0.config.write()).ca.addresses = addresses;
    }

    pub fn view(&self) -> Arc<LedgerView> {
        self.0.view.borrow().clone()
    }

    /// With PostgreSQL, it follows the server's.
    pub fn clock(&self) -> &Clock {
        &self.0.clock
    }

    pub fn now(&self) -> Time {
        self.0.clock.now()
    }

    /// Outside a transaction: the history of the clock up to now, that time, and how it follows.
    pub fn read_clock(&self) -> (ClockHistory, Time, ClockStep) {
        let (mut history, mut watch) =
            ((*self.view().cache.clock).clone(), self.0.clock_watch.lock().clone());
        let now = self.now();
        let step = watch.read(&mut history, now, self.0.clock.uptime());
        (history, now, step)
    }

    /// How old something with this date surely is.
    pub fn age_of(&self, date: Time) -> Duration {
        let (history, now, _) = self.read_clock();
        history.age(now, date)
    }

    /// Stores how long the controller has run. A failure is the ledger's, which reports it.
    pub async fn store_clock(&self) {
        if self.fault().is_none() {
            let _ = self.decide(|txn, _| txn.store_clock()).await;
        }
    }

    /// Ticks when a member's row or link changes.
    pub fn member_changes(&self) -> &watch::Sender<()> {
        &self.0.member_changes
    }

    pub(crate) fn queues(&self) -> &QueueNotifier {
        &self.0.queues
    }

    /// Whether other controllers use the same database.
    pub(crate) fn is_shared(&self) -> bool {
        self.0.is_shared
    }
}

impl Deref for Ledger {
    type Target = Writer;

    fn deref(&self) -> &Writer {
        &self.0.writer
    }
}

/// One transaction on a database that no [`Ledger`] owns. It blocks.
pub fn transact<T>(
    database: &mut dyn Database,
    work: impl FnOnce(&mut Txn) -> Result<T, LedgerError>,
) -> Result<T, LedgerError> {
    commit(database, None, work).map(|committed| committed.value)
}
