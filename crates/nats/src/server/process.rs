//! One run of `nats-server`.

use std::{
    fs::{DirBuilder, File, TryLockError},
    io::ErrorKind,
    net::SocketAddr,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use meshjoin_agent::store::{StoreError, blocking};
use meshjoin_proto::identity::Text;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Split},
    process::{Child, ChildStderr},
    time::{Instant, sleep, timeout},
};

use super::{
    NatsError,
    control::Control,
    program::{self, Lifeline, PROGRAM, Program},
};

pub(super) const CONFIG_FILE: &str = "server.conf";
/// How the file store's log lines word a failed write.
const WRITE_FAULTS: [&str; 5] = [
    "no space left on device",
    "disk quota exceeded",
    "input/output error",
    "read-only file system",
    "critical write error",
];

/// Loading many streams takes a while.
const START_PATIENCE: Duration = Duration::from_secs(300);
const RELOAD_PATIENCE: Duration = Duration::from_secs(60);
const STOP_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Process {
    /// Where clients connect.
    pub address: SocketAddr,
    child: Child,
    log: Split<BufReader<ChildStderr>>,
    last_complaint: Text,
    control: Arc<Control>,
    has_store: bool,
    _lifeline: Lifeline,
}

impl Process {
    /// Starts a server on the configuration in `folder`, and waits until it is ready.
    pub async fn start(
        program: &Program,
        folder: &Path,
        control: Arc<Control>,
        has_store: bool,
    ) -> Result<Self, NatsError> {
        let mut command = program.command();
        command.args(["--config", CONFIG_FILE]).current_dir(folder);
        // As its standard output, the lock is held for exactly as long as the server lives.
        command.stdout(vacant(folder).await?).stderr(Stdio::piped());
        let cannot_run = |error| NatsError(format!("cannot run {PROGRAM}: {error}"));
        let (mut child, _lifeline) = program::spawn(command).await.map_err(cannot_run)?;
        let log = child.stderr.take().ok_or_else(|| cannot_run(ErrorKind::BrokenPipe.into()))?;
        let (address, log) = (([0; 4], 0).into(), BufReader::new(log).split(b'\n'));
        let last_complaint = Text::default();
        let mut process =
            Self { address, child, log, last_complaint, control, has_store, _lifeline };
        let ready = timeout(START_PATIENCE, process.until_ready()).await;
        if ready == Ok(Some(())) {
            return Ok(process);
        }
        let (cause, config) = (process.stop().await, folder.join(CONFIG_FILE));
        Err(NatsError(format!(
            "{PROGRAM} did not start ({cause}); its configuration is {}",
            config.display()
        )))
    }

    async fn until_ready(&mut self) -> Option<()> {
        loop {
            let line = self.next_line().await?;
            if let Some(address) = line.strip_prefix("[INF] Listening for client connections on ") {
                self.address = address.parse().ok()?;
            } else if line == "[INF] Server is ready" {
                return Some(());
            }
        }
    }

    /// Without the process id that it starts with. `None` once the server has ended.
    async fn next_line(&mut self) -> Option<String> {
        let mut fault = self.control.fault.subscribe();
        let line = tokio::select! {
            biased;
            () = async { drop(fault.wait_for(Option::is_some).await) } => None,
            line = self.log.next_segment() => Some(line),
        };
        let Some(line) = line else {
            // A clean stop would write its wrong state to disk, if it did not hang.
            self.signal(Signal::SIGKILL);
            return None;
        };
        let line = Text::new(String::from_utf8_lossy(&line.ok()??));
        let line = line.as_str().split_once("] ").map_or(line.as_str(), |(_, rest)| rest);
        tracing::debug!("{PROGRAM}: {line}");
        if !["[INF]", "[WRN]", "[ERR]"].iter().any(|level| line.starts_with(level)) {
            self.last_complaint = Text::new(line);
        }
        Some(line.into())
    }

    /// Once it is ready. What it says about a damaged stream before that is no reason to stop it.
    async fn next_checked_line(&mut self) -> Option<String> {
        let line = self.next_line().await?;
        if self.has_store && is_write_fault(&line) {
            self.control.condemn(&line);
        }
        Some(line)
    }

    /// Has the server read its files again. An error means that it has not.
    pub(crate) async fn reload(&mut self) -> Result<(), String> {
        self.signal(Signal::SIGHUP);
        let confirmed = async {
            while let Some(line) = self.next_checked_line().await {
                if line.starts_with("[INF] Reloaded server configuration") {
                    return Ok(());
                } else if line.starts_with("[ERR] Failed to reload server configuration") {
                    return Err(line);
                }
            }
            Err("it ended".into())
        };
        timeout(RELOAD_PATIENCE, confirmed).await.unwrap_or(Err("it does not answer".into()))
    }

    /// It also reads the log, without which the server would block. Cancelling it loses nothing.
    pub(crate) async fn until_ended(&mut self) {
        while self.next_checked_line().await.is_some() {}
    }

    /// Returns how it ended.
    pub async fn stop(mut self) -> String {
        self.signal(Signal::SIGTERM);
        if timeout(STOP_PATIENCE, self.until_ended()).await.is_err() {
            self.signal(Signal::SIGKILL);
        }
        let status = self.child.wait().await.map_or_else(|it| it.to_string(), |it| it.to_string());
        let fault = self.control.fault.send_replace(None);
        match fault.unwrap_or(self.last_complaint).as_str() {
            "" => status,
            complaint => format!("{status}: {complaint}"),
        }
    }

    /// The id is the server's until it has been waited for.
    fn signal(&self, signal: Signal) {
        if let Some(id) = self.child.id() {
            let _ = kill(Pid::from_raw(id as i32), signal);
        }
    }
}

/// Only the store's own lines count. Many others, JetStream's included, quote what a client said.
fn is_write_fault(line: &str) -> bool {
    let text = line.strip_prefix("[ERR] ").or(line.strip_prefix("[WRN] ")).unwrap_or_default();
    if let Some((_, event)) =
        text.strip_prefix("JetStream stream '").and_then(|it| it.split_once("' "))
    {
        event.starts_with("critical write error: ")
    } else if text.starts_with("Filestore [") {
        WRITE_FAULTS.iter().any(|fault| text.to_lowercase().contains(fault))
    } else {
        text.starts_with("JetStream failed to store a msg on stream '")
    }
}

/// Creates a server's folder, and locks it. The server of a killed controller may still be ending.
pub(super) async fn vacant(folder: &Path) -> Result<File, NatsError> {
    let deadline = Instant::now() + 3 * STOP_PATIENCE;
    loop {
        let path = folder.to_owned();
        match blocking(move || try_lock(path)).await? {
            Some(lock) => return Ok(lock),
            None if Instant::now() < deadline => sleep(Duration::from_millis(20)).await,
            None => {
                let folder = folder.display();
                return Err(NatsError(format!("another {PROGRAM} still uses {folder}; stop it")));
            }
        }
    }
}

fn try_lock(folder: PathBuf) -> Result<Option<File>, StoreError> {
    let open = || {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let file = File::create(folder.join("lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    };
    open().map_err(StoreError::io("lock", &folder))
}
