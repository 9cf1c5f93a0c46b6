//! The problems that `status` lists. Each is logged when it appears, and not again.

use std::{
    collections::BTreeMap, fmt::Display, panic::AssertUnwindSafe, sync::Arc, time::Duration,
};

use futures_util::FutureExt;
use meshjoin_proto::identity::Text;
use parking_lot::Mutex;
use tokio::{sync::SetOnce, time::Instant};

pub const CRASHED: &str =
    "a part of the node has crashed; restart it, and report the panic in its log";

const MAX_EVENTS: usize = 32;
/// How long something that happened once stays listed.
const EVENT_SHOWN_FOR: Duration = Duration::from_secs(3600);

/// The part of a node that a problem belongs to. Each has one at a time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// A controller that cannot start yet.
    Start,
    Clock,
    Renewal,
    StateDirectory,
    /// One that nothing asks about, by its name in the log.
    Other(String),
}

impl<T: AsRef<str> + ?Sized> From<&T> for Part {
    fn from(name: &T) -> Self {
        Self::Other(name.as_ref().into())
    }
}

impl Display for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Start => "start",
            Self::Clock => "clock",
            Self::Renewal => "renewal",
            Self::StateDirectory => "state directory",
            Self::Other(name) => name,
        })
    }
}

#[derive(Debug, Default)]
pub struct Problems {
    conditions: Mutex<BTreeMap<Part, Text>>,
    /// Each with when it is no longer listed.
    events: Mutex<BTreeMap<Text, Instant>>,
    failure: SetOnce<Text>,
}

impl Problems {
    /// Sets the condition of one part of the node, or with `None` says that it is well.
    pub fn set(&self, part: impl Into<Part>, problem: Option<impl Display>) {
        let (part, mut conditions) = (part.into(), self.conditions.lock());
        match problem.map(Text::new) {
            Some(problem) if conditions.get(&part) != Some(&problem) => {
                tracing::warn!("{problem}");
                conditions.insert(part, problem);
            }
            None if conditions.remove(&part).is_some() => tracing::info!("{part}: back to normal"),
            _ => {}
        }
    }

    pub fn get(&self, part: &Part) -> Option<Text> {
        self.conditions.lock().get(part).cloned()
    }

    /// Lists something that happened, for an hour after the last time.
    pub fn report(&self, event: impl Display) {
        self.report_for(EVENT_SHOWN_FOR, event);
    }

    pub fn report_for(&self, time: Duration, event: impl Display) {
        let (event, mut events) = (Text::new(event), self.events.lock());
        events.retain(|_, until| Instant::now() < *until);
        let has_room = events.len() < MAX_EVENTS || events.contains_key(&event);
        if has_room && events.insert(event.clone(), Instant::now() + time).is_none() {
            tracing::warn!("{event}");
        }
    }

    /// Says that the node cannot go on. Only the first cause is kept.
    pub fn fail(&self, cause: impl Display) {
        if self.failure.set(Text::new(&cause)).is_ok() {
            self.set("failure", Some(cause));
        }
    }

    pub fn failure(&self) -> &SetOnce<Text> {
        &self.failure
    }

    /// Runs a part that the node cannot do without.
    pub async fn essential<T>(self: Arc<Self>, part: impl Future<Output = T>) {
        if AssertUnwindSafe(part).catch_unwind().await.is_err() {
            self.fail(CRASHED);
        }
    }

    pub fn list(&self) -> Vec<String> {
        let (conditions, events) = (self.conditions.lock(), self.events.lock());
        let recent = events.iter().filter(|(_, until)| Instant::now() < **until);
        conditions.values().chain(recent.map(|(text, _)| text)).map(Text::to_string).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_event_is_listed_for_its_time_after_it_last_happened() {
        let (problems, minute) = (Problems::default(), Duration::from_secs(60));
        problems.report("long");
        for _ in 0..2 {
            problems.report_for(2 * minute, "short");
            tokio::time::advance(minute).await;
            assert_eq!(problems.list(), ["long", "short"]);
        }
        tokio::time::advance(minute).await;
        assert_eq!(problems.list(), ["long"]);
    }
}
