//! One source under supervision, with what it delivers and logs.

use std::{cell::RefCell, io, path::Path, sync::Once, time::Duration};

use meshjoin::{Candidate, Health, Source, SourceState, Sources};
use meshjoin_agent::discovery::{
    hub::{Hub, Subscription},
    sources, supervise,
};
use meshjoin_proto::discovery::Change;
use tokio::{task::JoinHandle, time::Instant};

pub const POLL: Duration = Duration::from_millis(10);
/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// Waits for a state that announces itself by no event.
pub async fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "never saw {what}; warnings: {:#?}", warnings());
        tokio::time::sleep(POLL / 2).await;
    }
}

pub struct Running {
    pub hub: Hub<Candidate>,
    changes: Subscription<Candidate>,
    task: JoinHandle<()>,
}

impl Running {
    /// Starts the one source that `settings` turn on, polling quickly.
    pub fn start(settings: Sources, state_dir: &Path) -> Self {
        Self::at_own_pace(Sources { roster_poll: Some(POLL), ..settings }, state_dir)
    }

    pub fn at_own_pace(settings: Sources, state_dir: &Path) -> Self {
        let mut sources = sources::from_settings(&[], &settings, None, &state_dir.join("rosters"));
        assert_eq!(sources.len(), 1);
        Self::supervise(sources.remove(0))
    }

    pub fn supervise(source: Box<dyn Source>) -> Self {
        capture_warnings();
        let mut hub = Hub::default();
        let publisher = hub.publisher(source.name()).unwrap();
        Self { changes: hub.subscribe_all(), hub, task: tokio::spawn(supervise(source, publisher)) }
    }

    pub fn state(&self) -> SourceState {
        self.hub.states().remove(0)
    }

    /// The present items, as keys and addresses.
    pub fn items(&self) -> Vec<(String, String)> {
        let mut replay = self.hub.subscribe_all();
        let item = |(_, change): (_, Change<Candidate>)| match change {
            Change::Put { key, item, .. } => Some((key, item.address.to_string())),
            _ => None,
        };
        std::iter::from_fn(|| replay.try_next()).filter_map(item).collect()
    }

    pub fn addresses(&self) -> Vec<String> {
        self.items().into_iter().map(|(_, address)| address).collect()
    }

    /// The changes up to the next sync marker.
    pub async fn snapshot(&mut self) -> Vec<Change<Candidate>> {
        let mut changes = Vec::new();
        loop {
            let Ok((_, change)) = tokio::time::timeout(PATIENCE, self.changes.next()).await else {
                panic!("no snapshot came: {:?}", self.state());
            };
            if change == Change::Sync {
                return changes;
            }
            changes.push(change);
        }
    }

    #[track_caller]
    pub fn assert_quiet(&mut self) {
        assert_eq!(self.changes.try_next(), None);
    }

    /// Waits for an error that holds `words`, and returns it.
    pub async fn error(&self, words: &str) -> String {
        let error = || self.state().error.map(|it| it.to_string()).filter(|it| it.contains(words));
        until(words, error).await
    }

    pub async fn healthy(&self) {
        let is_healthy = |state: SourceState| state.ready && state.health == Health::Ok;
        until("good health", || is_healthy(self.state()).then_some(())).await;
    }

    pub async fn stop(mut self) {
        self.task.abort();
        assert!((&mut self.task).await.unwrap_err().is_cancelled());
    }
}

thread_local! {
    /// Each test has a thread, and its runtime runs on that thread.
    static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

struct ThreadLog;

impl io::Write for ThreadLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn capture_warnings() {
    use tracing_subscriber::{filter::Targets, prelude::*};

    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let logger = tracing_subscriber::fmt().with_ansi(false);
        let own = Targets::new().with_target("meshjoin", tracing::Level::WARN);
        logger.with_writer(|| ThreadLog).finish().with(own).init();
    });
}

/// What this test has logged so far.
pub fn warnings() -> Vec<String> {
    LOG.with_borrow(|log| String::from_utf8_lossy(log).lines().map(String::from).collect())
}
