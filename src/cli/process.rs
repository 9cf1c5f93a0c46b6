//! What concerns the whole process: its runtime, log, signals, limits and user.

use std::{io::IsTerminal, os::unix::fs::MetadataExt};

use nix::{
    sys::resource::{Resource, getrlimit, setrlimit},
    unistd::{self, Gid, Uid, User},
};
use tokio::{
    runtime::Builder,
    signal::unix::{SignalKind, signal},
};
use tracing_subscriber::EnvFilter;

use super::{Environment, Outcome};
use crate::{admin::Failure, config::Config, node::offline::group_id};

fn unable(what: &str) -> impl FnOnce(std::io::Error) -> Failure {
    move |error| Failure::new(1, format!("cannot {what}: {error}"))
}

/// On one thread, which is all that an agent or a command needs.
pub fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    block_on_with(Builder::new_current_thread(), work)
}

pub fn block_on_with<T>(
    mut runtime: Builder,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let runtime = runtime.enable_all().build().map_err(unable("start"))?;
    let outcome = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Takes over SIGTERM and SIGINT now, and returns the wait for either.
pub fn stop_signal() -> Result<impl Future<Output = ()>, Failure> {
    let mut terminate = signal(SignalKind::terminate()).map_err(unable("handle signals"))?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(unable("handle signals"))?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub struct LogSettings {
    filter: Option<EnvFilter>,
    is_json: bool,
}

impl LogSettings {
    pub fn of(environment: &Environment) -> Result<Self, Failure> {
        let filter = environment.settings.one("log", |text| {
            // A misspelt level would be read as a module's name, and silence the log.
            let is_meant = |part: &str| {
                part.contains('=')
                    || part.starts_with("meshjoin")
                    || part.parse::<tracing::level_filters::LevelFilter>().is_ok()
            };
            let filter = EnvFilter::try_new(text).ok().filter(|_| text.split(',').all(is_meant));
            filter.ok_or_else(|| {
                "use error, warn, info, debug or trace, or a filter like warn,meshjoin=debug".into()
            })
        })?;
        let is_json =
            environment.settings.one("log_format", |text| match &*text.to_ascii_lowercase() {
                "text" => Ok(false),
                "json" => Ok(true),
                _ => Err("use one of: text, json".into()),
            })?;
        Ok(Self { filter, is_json: is_json.unwrap_or(false) })
    }

    pub fn install(self, default_filter: &str) {
        let filter = self.filter.unwrap_or_else(|| EnvFilter::new(default_filter));
        let logger = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(std::io::stderr)
            .log_internal_errors(false);
        if self.is_json {
            logger.json().flatten_event(true).init();
        } else {
            logger.with_target(false).with_ansi(std::io::stderr().is_terminal()).init();
        }
    }
}

/// A controller needs a file for every link.
pub fn raise_open_file_limit() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

/// Makes root the state directory's owner, so that what it writes there stays usable by the
/// service, and so that a link planted there cannot steer root's writes elsewhere.
pub fn become_owner(config: &Config) -> Outcome {
    let owner = std::fs::metadata(&config.state_dir)
        .ok()
        .filter(|it| it.uid() != 0 && unistd::geteuid().is_root());
    let Some(owner) = owner else { return Ok(()) };
    let (uid, user) =
        (Uid::from_raw(owner.uid()), User::from_uid(owner.uid().into()).ok().flatten());
    let gid = user.as_ref().map_or(Gid::from_raw(owner.gid()), |user| user.gid);
    let name = user.and_then(|user| std::ffi::CString::new(user.name).ok());
    let mut groups =
        name.and_then(|name| unistd::getgrouplist(&name, gid).ok()).unwrap_or_default();
    groups.extend(config.certs_group.as_deref().map(group_id).transpose()?.map(Gid::from_raw));
    let changed = unistd::setgroups(&groups)
        .and_then(|()| unistd::setgid(gid))
        .and_then(|()| unistd::setuid(uid));
    changed.map_err(|error| unable("become the owner of the state directory")(error.into()))
}
