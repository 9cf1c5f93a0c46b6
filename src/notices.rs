//! The problems that `status` lists. Each is logged when it appears, and not again.

use std::{collections::BTreeMap, fmt::Display, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::identity::Text;

const MAX_EVENTS: usize = 32;
/// How long something that happened once stays listed.
const EVENT_SHOWN_FOR: Duration = Duration::from_secs(3600);

#[derive(Debug, Default)]
pub struct Notices {
    conditions: Mutex<BTreeMap<String, Text>>,
    events: Mutex<BTreeMap<Text, Instant>>,
}

impl Notices {
    /// Sets the condition of one part of the node, or with `None` says that it is well.
    pub fn set(&self, part: &str, problem: Option<impl Display>) {
        let mut conditions = self.conditions.lock();
        match problem.map(Text::new) {
            Some(problem) if conditions.get(part) != Some(&problem) => {
                tracing::warn!("{problem}");
                conditions.insert(part.into(), problem);
            }
            None if conditions.remove(part).is_some() => tracing::info!("{part}: back to normal"),
            _ => {}
        }
    }

    pub fn get(&self, part: &str) -> Option<Text> {
        self.conditions.lock().get(part).cloned()
    }

    /// Lists something that happened, for an hour after the last time.
    pub fn report(&self, event: impl Display) {
        let (event, mut events) = (Text::new(event), self.events.lock());
        events.retain(|_, at| at.elapsed() < EVENT_SHOWN_FOR);
        let has_room = events.len() < MAX_EVENTS || events.contains_key(&event);
        if has_room && events.insert(event.clone(), Instant::now()).is_none() {
            tracing::warn!("{event}");
        }
    }

    pub fn list(&self) -> Vec<String> {
        let (conditions, events) = (self.conditions.lock(), self.events.lock());
        let recent = events.iter().filter(|(_, at)| at.elapsed() < EVENT_SHOWN_FOR);
        conditions.values().chain(recent.map(|(text, _)| text)).map(Text::to_string).collect()
    }
}
