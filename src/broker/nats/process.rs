//! One run of `nats-server`.

use std::{
    fs::{DirBuilder, File, TryLockError},
    io::ErrorKind,
    net::SocketAddr,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Split},
    process::{Child, ChildStderr, ChildStdin, Command},
    time::{Instant, sleep, timeout},
};

use super::NatsError;
use crate::{
    identity::Text,
    store::{StoreError, blocking},
};

pub(super) const CONFIG_FILE: &str = "server.conf";
const PROGRAM: &str = "nats-server";
const OLDEST: Version = Version([2, 9, 10]);
const INSTALL: &str =
    "install 2.9.10 or later (on Debian: apt install nats-server), or set broker to builtin";

/// The shell becomes the server, and leaves behind a guardian that waits on a pipe. The kernel
/// closes that pipe however the controller ends, and the guardian then stops its process group.
const GUARDED: &str = r#"exec 3<&0; (read -r _ <&3; kill 0) >/dev/null 2>&1 &
exec "$@" </dev/null 3<&-"#;

/// Loading many streams takes a while.
const START_PATIENCE: Duration = Duration::from_secs(300);
const RELOAD_PATIENCE: Duration = Duration::from_secs(60);
const STOP_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) struct Version([u32; 3]);

impl Version {
    /// Of the server on `PATH`, which must be recent enough.
    pub async fn installed() -> Result<Self, NatsError> {
        let mut command = Command::new(PROGRAM);
        let asked = command.arg("--version").stdin(Stdio::null()).kill_on_drop(true).output();
        let output = timeout(STOP_PATIENCE, asked).await.unwrap_or_else(|late| Err(late.into()));
        let output = output.map_err(|error| match error.kind() {
            ErrorKind::NotFound => NatsError(format!("{PROGRAM} is not on PATH; {INSTALL}")),
            _ => NatsError(format!("cannot run {PROGRAM}: {error}; {INSTALL}")),
        })?;
        let said = Text::new(String::from_utf8_lossy(&output.stdout).trim());
        match Self::read(said.as_str()) {
            Some(version) if version >= OLDEST => Ok(version),
            Some(_) => Err(NatsError(format!("{said} is too old; {INSTALL}"))),
            None => Err(NatsError(format!("{PROGRAM} gives its version as \"{said}\"; {INSTALL}"))),
        }
    }

    fn read(text: &str) -> Option<Self> {
        let mut numbers = text.strip_prefix("nats-server: v")?.split(['.', '-']).map(str::parse);
        Some(Self([numbers.next()?.ok()?, numbers.next()?.ok()?, numbers.next()?.ok()?]))
    }

    pub fn can_sync_each_write(self) -> bool {
        self >= Self([2, 10, 0])
    }
}

pub(super) struct Process {
    /// Where clients connect.
    pub address: SocketAddr,
    child: Child,
    log: Split<BufReader<ChildStderr>>,
    last_complaint: Text,
    _lifeline: ChildStdin,
}

impl Process {
    /// Starts a server on the configuration in `folder`, and waits until it is ready.
    pub async fn start(folder: &Path) -> Result<Self, NatsError> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", GUARDED, "meshjoin-guardian", PROGRAM, "--config", CONFIG_FILE]);
        // As its standard output, the lock is held for exactly as long as the server lives.
        command.stdin(Stdio::piped()).stdout(vacant(folder).await?).stderr(Stdio::piped());
        let cannot_run = |error| NatsError(format!("cannot run {PROGRAM} with /bin/sh: {error}"));
        let mut child = command.current_dir(folder).process_group(0).spawn().map_err(cannot_run)?;
        drop(command);
        let pipes = child.stdin.take().zip(child.stderr.take());
        let (_lifeline, log) = pipes.ok_or_else(|| cannot_run(ErrorKind::BrokenPipe.into()))?;
        let (address, log) = (([0; 4], 0).into(), BufReader::new(log).split(b'\n'));
        let mut process = Self { address, child, log, last_complaint: Text::default(), _lifeline };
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
        let line = Text::new(String::from_utf8_lossy(&self.log.next_segment().await.ok()??));
        let line = line.as_str().split_once("] ").map_or(line.as_str(), |(_, rest)| rest);
        tracing::debug!("{PROGRAM}: {line}");
        if !["[INF]", "[WRN]", "[ERR]"].iter().any(|level| line.starts_with(level)) {
            self.last_complaint = Text::new(line);
        }
        Some(line.into())
    }

    /// Has the server read its files again. An error means that it has not.
    pub async fn reload(&mut self) -> Result<(), String> {
        self.signal(Signal::SIGHUP);
        let confirmed = async {
            while let Some(line) = self.next_line().await {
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
    pub async fn until_ended(&mut self) {
        while self.next_line().await.is_some() {}
    }

    /// Returns how it ended.
    pub async fn stop(mut self) -> String {
        self.signal(Signal::SIGTERM);
        if timeout(STOP_PATIENCE, self.until_ended()).await.is_err() {
            self.signal(Signal::SIGKILL);
        }
        let status = self.child.wait().await.map_or_else(|it| it.to_string(), |it| it.to_string());
        match self.last_complaint.as_str() {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_number() {
        let version = |text| Version::read(&format!("nats-server: v{text}")).unwrap();
        assert!(version("2.9.9") < OLDEST && OLDEST < version("2.10.0"));
        assert!(version("2.12.0-RC.1").can_sync_each_write());
        assert!(!version("2.9.25").can_sync_each_write());
        assert_eq!(Version::read("usage: other"), None);
    }
}
