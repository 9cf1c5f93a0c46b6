//! The loop that every polled source shares, and so the one place that keeps their guarantees.

use std::{
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures_util::future::BoxFuture;
use meshjoin_proto::{discovery::Candidate, identity::Text};

use super::{outage::Outage, roster::Roster, stored::StoredRoster};
use crate::{
    discovery::{Source, SourceError, hub::Publisher},
    store,
};

/// How long a source has to answer before its stored roster is used.
const HEAD_START: Duration = Duration::from_secs(1);

/// Somewhere that a whole roster can be read from.
pub trait Fetch: Send + 'static {
    const NAME: &str;

    /// The settings that decide what is read. A roster stored under others is not used.
    fn setting(&self) -> String;

    /// How long to wait after the latest fetch.
    fn interval(&self) -> Duration;

    /// The wait that the origin itself asked for at the latest fetch. No setting shortens it.
    fn demanded_wait(&self) -> Duration {
        Duration::ZERO
    }

    /// The same fault must give the same text each time, or it is logged each time.
    fn fetch(&mut self) -> impl Future<Output = Result<Arc<Roster>, SourceError>> + Send;
}

pub struct Poller<F> {
    origin: F,
    /// Overrides the origin's own.
    interval: Option<Duration>,
    folder: PathBuf,
}

impl<F: Fetch> Poller<F> {
    pub fn boxed(origin: F, interval: Option<Duration>, folder: &Path) -> Box<dyn Source> {
        Box::new(Self { origin, interval, folder: folder.into() })
    }

    async fn poll(&mut self, publisher: &Publisher<Candidate>) -> Result<(), SourceError> {
        let (stored, last) = StoredRoster::open(&self.folder, F::NAME, self.origin.setting()).await;
        let state = publisher.state();
        let generation = stored.generation().max(state.generation);
        let mut delivery = Delivery { publisher, stored, generation, roster: None };
        // After a restart by the supervisor, the hub holds something at least as fresh.
        let mut last = last.filter(|_| !state.ready);
        let mut outage = Outage::default();
        loop {
            let outcome = match last.take() {
                Some(last) => delivery.restore_unless(self.origin.fetch(), last).await,
                None => self.origin.fetch().await,
            };
            match outcome {
                Ok(roster) => {
                    delivery.deliver(roster).await?;
                    if outage.end() {
                        tracing::warn!("discovery source {} works again", F::NAME);
                    }
                }
                Err(error) => {
                    let error = Text::new(error);
                    publisher.fail(&error);
                    if outage.record(&error) {
                        tracing::warn!("discovery source {} is failing: {error}", F::NAME);
                    }
                }
            }
            let interval = self.interval.unwrap_or_else(|| self.origin.interval());
            tokio::time::sleep(interval.max(self.origin.demanded_wait())).await;
        }
    }
}

impl<F: Fetch> Source for Poller<F> {
    fn name(&self) -> &str {
        F::NAME
    }

    fn run<'a>(
        &'a mut self,
        publisher: &'a Publisher<Candidate>,
    ) -> BoxFuture<'a, Result<(), SourceError>> {
        Box::pin(self.poll(publisher))
    }
}

/// Numbers rosters, and keeps the hub and the disk at the latest.
struct Delivery<'a> {
    publisher: &'a Publisher<Candidate>,
    stored: StoredRoster,
    generation: u64,
    /// What the hub holds.
    roster: Option<Arc<Roster>>,
}

impl Delivery<'_> {
    /// Falls back on `last` if the first fetch fails or is slow. Using it at once could join a
    /// parent that the roster has since dropped, or given an identity to check.
    async fn restore_unless(
        &mut self,
        fetch: impl Future<Output = Result<Arc<Roster>, SourceError>>,
        last: Arc<Roster>,
    ) -> Result<Arc<Roster>, SourceError> {
        let mut fetch = pin!(fetch);
        let early = tokio::time::timeout(HEAD_START, &mut fetch).await;
        if !matches!(early, Ok(Ok(_))) {
            self.restore(last).await?;
        }
        match early {
            Ok(outcome) => outcome,
            Err(_) => fetch.await,
        }
    }

    async fn restore(&mut self, roster: Arc<Roster>) -> Result<(), SourceError> {
        let items = self.hold(roster).await.unwrap_or_default();
        self.publisher.replace_at(self.generation, items)?;
        self.publisher.mark_stale();
        Ok(())
    }

    async fn deliver(&mut self, roster: Arc<Roster>) -> Result<(), SourceError> {
        let changed = self.hold(roster.clone()).await;
        if changed.is_some() {
            self.generation = self.generation.checked_add(1).ok_or(EXHAUSTED)?;
        }
        // Disk first, so that a crash cannot give a published number to another roster.
        self.stored.save(self.generation, &roster).await;
        // The same generation again changes no item, and only marks the source healthy.
        Ok(self.publisher.replace_at(self.generation, changed.unwrap_or_default())?)
    }

    /// Returns a copy for the hub if the roster differs from the one held before.
    async fn hold(&mut self, roster: Arc<Roster>) -> Option<Roster> {
        let before = self.roster.replace(roster.clone());
        if before.as_ref().is_some_and(|it| Arc::ptr_eq(it, &roster)) {
            return None;
        }
        store::blocking(move || (before.as_ref() != Some(&roster)).then(|| (*roster).clone())).await
    }
}

const EXHAUSTED: &str =
    "its stored generation cannot grow; remove the state directory's `rosters` and restart";
