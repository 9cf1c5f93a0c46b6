//! Running a program of the operator's: without secrets, within a time, and leaving nothing behind.

use std::{
    ffi::OsStr,
    io,
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use meshjoin_proto::identity::{Label, Text};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::unix::pipe,
    process::{Child, Command},
    sync::oneshot,
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const MAX_LINE: u64 = 1024;

/// `secrets` are the variables that may hold a secret of the node's, in upper case.
pub fn command_without(secrets: &[String], program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, value) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        let is_setting = secrets.contains(&upper);
        let has_password = upper.ends_with("_PROXY") && value.as_encoded_bytes().contains(&b'@');
        // With the last, it could speak to the service manager in the node's name.
        if is_setting || has_password || upper == "NOTIFY_SOCKET" {
            command.env_remove(name);
        }
    }
    command
}

/// What became of a program.
#[derive(Serialize, Deserialize)]
pub enum Ending {
    NotStarted(String),
    /// With this wait status.
    Exited(i32),
}

/// Each completes a sentence that starts with the program.
#[derive(Debug, thiserror::Error)]
pub(super) enum ProgramError {
    #[error("failed with {0}; its output is in the log")]
    Failed(ExitStatus),
    #[error("cannot be started: {0}; it takes a program and its arguments as a list, and no shell")]
    NotStarted(String),
    #[error("was stopped before it returned, for which it has 30s")]
    Stopped,
}

#[derive(Clone)]
pub struct Runner {
    /// See [`command_without`].
    pub secret_variables: Vec<String>,
    /// A command that runs the program, prints its [`Ending`], and stops whatever that started once
    /// its own input closes. Without one, the program's process group ends with the program.
    pub guard: Option<Vec<String>>,
    pub tasks: TaskTracker,
    pub stopping: CancellationToken,
}

impl Runner {
    pub(super) async fn run(
        &self,
        words: &[String],
        certs_dir: &Path,
        service: Option<&Label>,
    ) -> Result<(), ProgramError> {
        let ending = match self.start(words, certs_dir, service) {
            Ok(ending) => ending.await.ok().flatten(),
            Err(error) => Some(Ending::NotStarted(error.to_string())),
        };
        match ending {
            Some(Ending::Exited(0)) => Ok(()),
            Some(Ending::Exited(status)) => Err(ProgramError::Failed(ExitStatus::from_raw(status))),
            Some(Ending::NotStarted(error)) => Err(ProgramError::NotStarted(error)),
            None => Err(ProgramError::Stopped),
        }
    }

    fn start(
        &self,
        words: &[String],
        certs_dir: &Path,
        service: Option<&Label>,
    ) -> io::Result<oneshot::Receiver<Option<Ending>>> {
        let mut words = self.guard.iter().flatten().chain(words);
        let mut command =
            command_without(&self.secret_variables, words.next().ok_or(io::ErrorKind::NotFound)?);
        let (output, input) = io::pipe()?;
        match self.guard {
            Some(_) => command.stdin(Stdio::piped()).stdout(Stdio::piped()),
            None => command.stdin(Stdio::null()).stdout(input.try_clone()?),
        };
        let output = pipe::Receiver::from_owned_fd(output.into())?;
        command.args(words).stderr(input).env("MESHJOIN_CERTS_DIR", certs_dir).process_group(0);
        command.envs(service.map(|it| ("MESHJOIN_SERVICE", it.as_str())));
        let (child, (tell, ending)) = (command.spawn()?, oneshot::channel());
        let (stopping, ended) = (self.stopping.clone(), CancellationToken::new());
        self.tasks.spawn(log_lines(output, ended.clone()));
        self.tasks.spawn(async move {
            let _ended = ended.drop_guard();
            attend(child, tell, stopping).await
        });
        Ok(ending)
    }
}

async fn attend(
    mut child: Child,
    tell: oneshot::Sender<Option<Ending>>,
    stopping: CancellationToken,
) {
    let (group, lifeline, report) = (child.id(), child.stdin.take(), child.stdout.take());
    let ending = async {
        let Some(report) = report else {
            return child.wait().await.ok().map(|it| Ending::Exited(it.into_raw()));
        };
        let line = BufReader::new(report.take(MAX_LINE)).lines().next_line().await.ok()??;
        serde_json::from_str(&line).ok()
    };
    let ending = stopping.run_until_cancelled(timeout(TIME_LIMIT, ending)).await;
    let ending = ending.and_then(Result::ok).flatten();
    let has_returned = ending.is_some();
    let _ = tell.send(ending);
    if lifeline.is_none() {
        let _ = group.map(|group| killpg(Pid::from_raw(group as i32), Signal::SIGKILL));
    } else if has_returned {
        // What it left running may serve a purpose, for as long as the node does.
        stopping.run_until_cancelled(child.wait()).await;
    }
    drop(lifeline);
    let _ = child.wait().await;
}

/// Through the log, since standard error itself may be stalled and standard output may be JSON.
async fn log_lines(output: pipe::Receiver, ended: CancellationToken) {
    let (mut output, mut line) = (BufReader::new(output), Vec::new());
    let read = async {
        while (&mut output)
            .take(MAX_LINE)
            .read_until(b'\n', &mut line)
            .await
            .is_ok_and(|len| len > 0)
        {
            tracing::info!("on_change: {}", Text::new(String::from_utf8_lossy(&line).trim_end()));
            line.clear();
        }
    };
    // A process that could not be stopped may keep the pipe open.
    let give_up = async {
        ended.cancelled().await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    tokio::select! { () = read => {}, () = give_up => {} }
}
