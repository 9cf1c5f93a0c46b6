//! The log on standard error. A reader that stalls costs lines, and holds up no work.

use std::{
    backtrace::Backtrace,
    collections::VecDeque,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use super::Environment;
use crate::admin::Failure;

const MAX_WAITING_BYTES: usize = 1024 * 1024;
/// How long an exit waits for a reader that takes nothing.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

/// `None` until the log is installed.
static QUEUE: Mutex<Option<Queue>> = Mutex::new(None);
static CHANGED: Condvar = Condvar::new();

#[derive(Default)]
struct Queue {
    lines: VecDeque<Vec<u8>>,
    /// Includes the line that is being written.
    bytes: usize,
    dropped: u64,
}

pub struct LogSettings {
    filter: Option<Targets>,
    is_json: bool,
}

impl LogSettings {
    pub fn of(environment: &Environment) -> Result<Self, Failure> {
        let filter = environment.settings.optional("log", |text| {
            parse_filter(text).ok_or_else(|| {
                "use error, warn, info, debug or trace, or a filter like warn,meshjoin=debug".into()
            })
        })?;
        let is_json = environment.settings.optional("log_format", |text| {
            match &*text.to_ascii_lowercase() {
                "text" => Ok(false),
                "json" => Ok(true),
                _ => Err("use one of: text, json".into()),
            }
        })?;
        Ok(Self { filter, is_json: is_json.unwrap_or(false) })
    }

    pub fn install(self, default_filter: &str) {
        *QUEUE.lock() = Some(Queue::default());
        std::thread::spawn(drain);
        // The usual hook writes to standard error itself.
        std::panic::set_hook(Box::new(|panic| {
            write(format!("{panic}\n{}\n", Backtrace::capture()).as_bytes());
            flush();
        }));
        let filter = self.filter.or_else(|| default_filter.parse().ok()).unwrap_or_default();
        // A problem with `on_change` points to its output in the log.
        let filter = filter.with_target("meshjoin_agent::hook::program", Level::INFO);
        let logger = tracing_subscriber::fmt()
            .with_max_level(Level::TRACE)
            .with_writer(|| Writer)
            .log_internal_errors(false);
        if self.is_json {
            logger.json().flatten_event(true).finish().with(filter).init();
        } else {
            logger
                .with_target(false)
                .with_ansi(io::stderr().is_terminal())
                .finish()
                .with(filter)
                .init();
        }
    }
}

/// The library would take a misspelt level for a target, and an empty part for `error`. Either would silence the log.
fn parse_filter(text: &str) -> Option<Targets> {
    let is_level = |word: &str| !word.is_empty() && word.parse::<LevelFilter>().is_ok();
    let is_target = |word: &str| {
        !word.is_empty()
            && word
                .chars()
                .all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || "_:".contains(it))
    };
    let is_meant = |part: &&str| match part.split_once('=') {
        Some((target, level)) => is_target(target) && is_level(level),
        None => is_level(part) || (part.starts_with("meshjoin") && is_target(part)),
    };
    let parts = Vec::from_iter(text.split(',').map(str::trim).filter(|it| !it.is_empty()));
    (!parts.is_empty() && parts.iter().all(is_meant)).then(|| parts.join(",").parse().ok())?
}

struct Writer;

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        write(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whole lines for standard error.
pub fn write(line: &[u8]) {
    match &mut *QUEUE.lock() {
        None => drop(io::stderr().write_all(line)),
        Some(queue) if queue.bytes + line.len() > MAX_WAITING_BYTES => queue.dropped += 1,
        Some(queue) => {
            queue.bytes += line.len();
            queue.lines.push_back(line.into());
            CHANGED.notify_all();
        }
    }
}

fn drain() {
    loop {
        let mut queue = QUEUE.lock();
        let Some(line) = queue.as_mut().and_then(|it| it.lines.pop_front()) else {
            CHANGED.wait(&mut queue);
            continue;
        };
        drop(queue);
        let _ = io::stderr().write_all(&line);
        let dropped = QUEUE.lock().as_mut().map_or(0, |queue| {
            queue.bytes -= line.len();
            if queue.bytes < MAX_WAITING_BYTES / 2 { std::mem::take(&mut queue.dropped) } else { 0 }
        });
        CHANGED.notify_all();
        if dropped > 0 {
            tracing::error!("{dropped} log lines were dropped while standard error was not read");
        }
    }
}

pub fn is_dropping() -> bool {
    QUEUE.lock().as_ref().is_some_and(|it| it.dropped > 0)
}

/// Waits for the queued lines, as long as the reader keeps taking them.
pub fn flush() {
    let mut queue = QUEUE.lock();
    while queue.as_ref().is_some_and(|it| it.bytes > 0)
        && !CHANGED.wait_for(&mut queue, FLUSH_PATIENCE).timed_out()
    {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_with_stray_commas_and_spaces_reads_like_a_clean_one() {
        assert_eq!(parse_filter("info,"), "info".parse().ok());
        assert_eq!(parse_filter(",WARN, meshjoin=debug"), "warn,meshjoin=debug".parse().ok());
    }

    #[test]
    fn a_filter_that_would_silence_the_log_by_mistake_is_refused() {
        for text in [
            "verbose",
            ",",
            "meshjoin=",
            "MESHJOIN=debug",
            "meshjoin[a]=debug",
            "warn meshjoin=debug",
        ] {
            assert_eq!(parse_filter(text), None, "{text}");
        }
    }
}
