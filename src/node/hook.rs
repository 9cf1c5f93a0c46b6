//! Runs `on_change` once the certificate files have changed.

use std::{path::PathBuf, process::Stdio, sync::Arc, time::Duration};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{
    process::Command,
    sync::{Mutex, watch},
    time::{sleep, timeout},
};

use crate::{
    config::CATALOGUE,
    discovery::Backoff,
    notices::Notices,
    store::{StateDir, blocking},
};

const TIME_LIMIT: Duration = Duration::from_secs(30);
/// Changes that come this close together, as at a first join, get one run.
const SETTLE: Duration = Duration::from_millis(100);

pub(super) struct Hook {
    command: Vec<String>,
    certs_dir: PathBuf,
    state: Arc<StateDir>,
    notices: Arc<Notices>,
    /// Counts the changes to the files, and starts at one if an earlier process left a run undone.
    changes: watch::Sender<u64>,
    /// The count that the last good run covered. Its lock lets one run at a time.
    done: Mutex<u64>,
}

impl Hook {
    pub fn new(
        command: Vec<String>,
        certs_dir: PathBuf,
        state: Arc<StateDir>,
        notices: Arc<Notices>,
    ) -> Self {
        let changes = watch::Sender::new(state.hook_is_due().into());
        Self { command, certs_dir, state, notices, changes, done: Mutex::new(0) }
    }

    /// Notes on disk that a run is owed, so that a crash or a failure does not lose it. It blocks.
    pub fn remember(&self) {
        if !self.command.is_empty()
            && let Err(error) = self.state.set_hook_due(true)
        {
            tracing::debug!("{error}");
        }
    }

    pub fn trigger(&self) {
        self.changes.send_modify(|count| *count += 1);
    }

    pub async fn keep_running(self: Arc<Self>) {
        let mut changes = self.changes.subscribe();
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        while !self.command.is_empty() {
            sleep(SETTLE).await;
            changes.mark_unchanged();
            if self.run_if_due().await.is_ok() {
                backoff.reset();
                let _ = changes.changed().await;
            } else {
                let _ = timeout(backoff.next_delay(), changes.changed()).await;
            }
        }
    }

    pub async fn run_if_due(&self) -> Result<(), String> {
        let mut done = self.done.lock().await;
        let (count, Some((program, arguments))) =
            (*self.changes.borrow(), self.command.split_first())
        else {
            return Ok(());
        };
        if count == *done {
            return Ok(());
        }
        let outcome = self
            .run(program, arguments)
            .await
            .map_err(|fault| format!("on_change ({program}) {fault}; it will be run again"));
        self.notices.set("on_change", outcome.as_ref().err());
        outcome?;
        *done = count;
        if *self.changes.borrow() == count {
            let state = self.state.clone();
            let _ = blocking(move || state.set_hook_due(false)).await;
        }
        Ok(())
    }

    async fn run(&self, program: &str, arguments: &[String]) -> Result<(), String> {
        let mut command = Command::new(program);
        // Its output goes to the log, since standard output may be JSON.
        command.args(arguments).stdin(Stdio::null()).stdout(std::io::stderr());
        command.env("MESHJOIN_CERTS_DIR", &self.certs_dir).process_group(0).kill_on_drop(true);
        for secret in CATALOGUE.iter().filter(|it| it.may_hold_secret()) {
            command.env_remove(secret.variable());
        }
        let advice = "it takes a program and its arguments as a list, and no shell";
        let mut child =
            command.spawn().map_err(|error| format!("cannot be started: {error}; {advice}"))?;
        let group = child.id().and_then(|id| id.try_into().ok()).map(Pid::from_raw);
        match timeout(TIME_LIMIT, child.wait()).await {
            Ok(Ok(status)) if status.success() => Ok(()),
            Ok(Ok(status)) => Err(format!("failed with {status}; its output is in the log")),
            Ok(Err(error)) => Err(format!("could not be waited for: {error}")),
            Err(_) => {
                let _ = group.map(|group| killpg(group, Signal::SIGKILL));
                Err("was stopped after 30s; make it return sooner".into())
            }
        }
    }
}
