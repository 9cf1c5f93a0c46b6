//! Finds `nats-server`, and runs it so that it learns no secret and cannot outlive this process.

use std::{
    env, io,
    path::{self, PathBuf},
    process::Stdio,
    sync::mpsc,
    thread,
    time::Duration,
};

use meshjoin_agent::store::blocking;
use meshjoin_proto::identity::Text;
use nix::unistd::{AccessFlags, access};
use process_guard::CommandExt;
use tokio::{
    process::{Child, Command},
    runtime::Handle,
    sync::oneshot,
    time::timeout,
};

use super::NatsError;

pub(super) const PROGRAM: &str = "nats-server";
/// Debian installs it in one of these, and leaves them out of a normal user's `PATH`.
const BEYOND_PATH: [&str; 2] = ["/usr/local/sbin", "/usr/sbin"];
/// All that it gets of this process's environment: what a wrapper script needs, and Go's limits.
const PASSED_ON: [&str; 4] = ["PATH", "GOGC", "GOMAXPROCS", "GOMEMLIMIT"];
const OLDEST: Version = Version([2, 9, 10]);
const INSTALL: &str =
    "install 2.9.10 or later (on Debian: apt install nats-server), or set broker to builtin";
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) struct Version([u32; 3]);

impl Version {
    fn read(text: &str) -> Option<Self> {
        let mut numbers = text.strip_prefix("nats-server: v")?.split(['.', '-']).map(str::parse);
        Some(Self([numbers.next()?.ok()?, numbers.next()?.ok()?, numbers.next()?.ok()?]))
    }

    pub(crate) fn can_sync_each_write(self) -> bool {
        self >= Self([2, 10, 0])
    }

    /// Otherwise a leaf node waits a second for the other side's greeting.
    pub(crate) fn can_wait_for_greeting(self) -> bool {
        self >= Self([2, 10, 26])
    }

    /// Otherwise a leaf node waits a second for its TCP connection.
    pub(crate) fn can_wait_for_connection(self) -> bool {
        self >= Self([2, 14, 5])
    }
}

#[derive(Clone)]
pub(super) struct Program {
    path: PathBuf,
    pub version: Version,
}

impl Program {
    /// The installed server, which must be recent enough.
    pub(crate) async fn installed() -> Result<Self, NatsError> {
        let path = blocking(find).await.ok_or_else(|| {
            NatsError(format!("{PROGRAM} is not on PATH or in /usr/sbin; {INSTALL}"))
        })?;
        let (program, shown) = (Self { path: path.clone(), version: OLDEST }, path.display());
        let mut command = program.command();
        command.arg("--version").stdout(Stdio::piped()).stderr(Stdio::null());
        let asked = async {
            let (child, _lifeline) = spawn(command).await?;
            child.wait_with_output().await
        };
        let output = timeout(PATIENCE, asked).await.unwrap_or_else(|late| Err(late.into()));
        let output =
            output.map_err(|error| NatsError(format!("cannot run {shown}: {error}; {INSTALL}")))?;
        let said = Text::new(String::from_utf8_lossy(&output.stdout).trim());
        match Version::read(said.as_str()) {
            Some(version) if version >= OLDEST => Ok(Self { version, ..program }),
            Some(_) => Err(NatsError(format!("{said} is too old; {INSTALL}"))),
            None => Err(NatsError(format!("{shown} gives its version as \"{said}\"; {INSTALL}"))),
        }
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        let passed_on = PASSED_ON.iter().filter_map(|name| Some((name, env::var_os(name)?)));
        // In its own group, it does not get the terminal's signals before this process does.
        command.env_clear().envs(passed_on).stdin(Stdio::null()).process_group(0);
        command
    }
}

/// Absolute, since a server runs in its own folder.
fn find() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin".into());
    let folders = env::split_paths(&path).chain(BEYOND_PATH.map(PathBuf::from));
    let mut files = folders.filter_map(|folder| path::absolute(folder.join(PROGRAM)).ok());
    files.find(|file| file.is_file() && access(file, AccessFlags::X_OK).is_ok())
}

/// The kernel kills the child once this is dropped, or this process ends in any way.
pub(super) struct Lifeline {
    _held: mpsc::Sender<()>,
}

pub(super) async fn spawn(mut command: Command) -> io::Result<(Child, Lifeline)> {
    command.as_std_mut().parent_death_signal("SIGKILL".parse().map_err(io::Error::other)?);
    let ((_held, released), (reply, child)) = (mpsc::channel(), oneshot::channel());
    let runtime = Handle::current();
    // That signal comes when the thread that started the child ends, so it gets one of its own.
    thread::Builder::new().name("nats-parent".into()).spawn(move || {
        let _runtime = runtime.enter();
        let spawned = command.spawn();
        drop(command);
        let _ = reply.send(spawned);
        let _ = released.recv();
    })?;
    Ok((child.await.map_err(io::Error::other)??, Lifeline { _held }))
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
