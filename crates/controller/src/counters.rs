//! Counts in memory, so that a crowd of strangers costs no disk writes and few log lines.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    time::Duration,
};

use meshjoin_proto::{control::Counts, identity::KeyId};
use parking_lot::Mutex;
use tokio::time::Instant;

const SUMMARY_INTERVAL: Duration = Duration::from_secs(60);
/// A refusal that repeats is recorded once in this time.
const REPEAT_INTERVAL: Duration = Duration::from_secs(600);
const MAX_RECORDED_PER_INTERVAL: usize = 1024;

#[derive(Default)]
pub struct Counters(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    counts: Counts,
    /// By reason: how many since the last summary, and the last address.
    strangers: BTreeMap<&'static str, (u64, IpAddr)>,
    summarised_at: Option<Instant>,
    recorded: HashMap<(KeyId, &'static str), Instant>,
}

impl Counters {
    pub fn counts(&self) -> Counts {
        self.0.lock().counts.clone()
    }

    pub(crate) fn count(&self, add: impl FnOnce(&mut Counts)) {
        add(&mut self.0.lock().counts);
    }

    pub(crate) fn stranger(&self, reason: &'static str, address: IpAddr) {
        tracing::debug!("refused a stranger at {address}: {reason}");
        let mut inner = self.0.lock();
        *inner.counts.refusals.entry(reason).or_default() += 1;
        let entry = inner.strangers.entry(reason).or_insert((0, address));
        *entry = (entry.0 + 1, address);
    }

    /// Counts the refusal of a known key. Returns whether it is worth recording by itself.
    pub(crate) fn refusal(&self, key: KeyId, reason: &'static str) -> bool {
        let mut inner = self.0.lock();
        *inner.counts.refusals.entry(reason).or_default() += 1;
        let is_new = inner.recorded.len() < MAX_RECORDED_PER_INTERVAL
            && !inner.recorded.contains_key(&(key, reason));
        if is_new {
            inner.recorded.insert((key, reason), Instant::now());
        }
        is_new
    }

    /// The strangers since the last summary, if one is due.
    pub(crate) fn summary(&self) -> Option<String> {
        let mut inner = self.0.lock();
        inner.recorded.retain(|_, at| at.elapsed() < REPEAT_INTERVAL);
        if inner.strangers.is_empty()
            || inner.summarised_at.is_some_and(|at| at.elapsed() < SUMMARY_INTERVAL)
        {
            return None;
        }
        inner.summarised_at = Some(Instant::now());
        let part = |(reason, (count, last)): (&str, (u64, IpAddr))| {
            format!("{count} for {}, last from {last}", reason.replace('_', " "))
        };
        let parts: Vec<_> = std::mem::take(&mut inner.strangers).into_iter().map(part).collect();
        Some(format!("strangers refused: {}", parts.join("; ")))
    }
}
