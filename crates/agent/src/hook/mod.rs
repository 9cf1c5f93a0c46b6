//! Runs `on_change` once the certificate files have changed.

mod program;

use std::{path::PathBuf, sync::Arc, time::Duration};

use meshjoin_proto::{Backoff, identity::Label};
pub use program::{Ending, Runner, command_without};
use tokio::{
    sync::{Mutex, watch},
    time::{sleep, timeout},
};

use self::program::ProgramError;
use crate::{
    problems::Problems,
    store::{CertsDir, Stamp, StateDir, blocking},
};

/// Changes that come this close together, as at a first join, get one run.
const SETTLE: Duration = Duration::from_millis(100);

/// Counts of changes to the files. They start at one if an earlier process left a run undone.
#[derive(Clone, Copy)]
struct Changes {
    all: u64,
    /// Those that did more than add trust.
    urgent: u64,
}

#[derive(Default)]
struct Expected {
    /// The files as the node or the program left them.
    files: Stamp,
    /// Whether they changed during the last run.
    were_edited: bool,
}

/// A run of `on_change` that did not succeed.
#[derive(Debug, thiserror::Error)]
#[error("{setting} ({program}) {fault}; it will be run again")]
pub struct HookError {
    setting: String,
    program: String,
    fault: ProgramError,
}

impl HookError {
    /// Whether a problem that some node lists is one of these.
    pub fn is_in(problem: &str) -> bool {
        problem
            .split_once(" (")
            .is_some_and(|(setting, _)| setting.ends_with("on_change") && !setting.contains(' '))
    }
}

pub struct Hook {
    command: Vec<String>,
    interval: Duration,
    pub(crate) certs: CertsDir,
    /// If it is not the node's own.
    service: Option<Label>,
    expected: parking_lot::Mutex<Expected>,
    runner: Runner,
    state: Arc<StateDir>,
    problems: Arc<Problems>,
    changes: watch::Sender<Changes>,
    /// The count that the last good run covered. Its lock lets one run at a time.
    done: Mutex<u64>,
}

impl Hook {
    pub fn new(
        command: Vec<String>,
        interval: Duration,
        certs: CertsDir,
        runner: Runner,
        state: Arc<StateDir>,
        problems: Arc<Problems>,
    ) -> Self {
        let owed = state.hook_is_due(None).into();
        Self {
            command,
            interval,
            certs,
            service: None,
            expected: Default::default(),
            runner,
            state,
            problems,
            changes: watch::Sender::new(Changes { all: owed, urgent: owed }),
            done: Mutex::new(0),
        }
    }

    /// One like this for the files of a service.
    pub(crate) fn for_service(&self, name: &Label, path: PathBuf, command: Vec<String>) -> Self {
        let (certs, owed) = (
            CertsDir { path, ..self.certs.clone() },
            (!command.is_empty() && self.state.hook_is_due(Some(name))).into(),
        );
        let hook = Self::new(
            command,
            self.interval,
            certs,
            self.runner.clone(),
            self.state.clone(),
            self.problems.clone(),
        );
        Self {
            service: Some(name.clone()),
            changes: watch::Sender::new(Changes { all: owed, urgent: owed }),
            ..hook
        }
    }

    pub(crate) fn is_set(&self) -> bool {
        !self.command.is_empty()
    }

    /// Notes on disk that a run is owed, so that a crash or a failure does not lose it. It blocks.
    pub fn remember(&self) {
        if self.is_set()
            && let Err(error) = self.state.set_hook_due(self.service.as_ref(), true)
        {
            tracing::debug!("{error}");
        }
    }

    pub fn expect(&self, files: Stamp) {
        self.expected.lock().files = files;
    }

    /// A change during one run may be anybody's, and is undone. During two in a row it is the
    /// program's own, such as a `chmod`, and undoing that would run it again without end.
    fn after_run(&self, files: Stamp) {
        let mut expected = self.expected.lock();
        let is_edited = files != expected.files;
        if std::mem::replace(&mut expected.were_edited, is_edited) {
            expected.files = files;
        }
    }

    /// Whether something other than the node and the program has been at the files.
    pub(crate) fn is_surprised_by(&self, files: &Stamp) -> bool {
        let is_running = self.done.try_lock().is_err();
        !is_running && self.expected.lock().files != *files
    }

    pub(crate) fn trigger(&self, is_urgent: bool) {
        self.changes.send_modify(|it| {
            *it = Changes { all: it.all + 1, urgent: it.urgent + u64::from(is_urgent) }
        });
    }

    pub async fn keep_running(self: Arc<Self>) {
        let mut changes = self.changes.subscribe();
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        while self.is_set() {
            sleep(SETTLE).await;
            let seen = *changes.borrow_and_update();
            let pause = if self.run_if_due().await.is_ok() {
                backoff.reset();
                let _ = changes.changed().await;
                self.interval
            } else {
                backoff.next_delay()
            };
            let _ = timeout(pause, changes.wait_for(|it| it.urgent > seen.urgent)).await;
        }
    }

    pub async fn run_if_due(&self) -> Result<(), HookError> {
        let mut done = self.done.lock().await;
        let count = self.changes.borrow().all;
        let Some(program) = self.command.first().filter(|_| count != *done) else { return Ok(()) };
        let outcome = self.runner.run(&self.command, &self.certs.path, self.service.as_ref()).await;
        let certs = self.certs.clone();
        self.after_run(blocking(move || certs.stamp()).await);
        let setting = self
            .service
            .as_ref()
            .map_or("on_change".into(), |name| format!("service.{name}.on_change"));
        let outcome = outcome.map_err(|fault| HookError {
            setting: setting.clone(),
            program: program.clone(),
            fault,
        });
        self.problems.set(&setting, outcome.as_ref().err());
        outcome?;
        *done = count;
        if self.changes.borrow().all == count {
            let (state, service) = (self.state.clone(), self.service.clone());
            let _ = blocking(move || state.set_hook_due(service.as_ref(), false)).await;
        }
        Ok(())
    }
}
