//! Recent events that are too routine for the audit log, for the status page.

use std::{collections::VecDeque, fmt::Display};

use meshjoin_proto::{
    identity::{Label, Text, Time},
    wire::Happening,
};
use parking_lot::Mutex;

const KEPT: usize = 16;

/// A [`Happening`], and the region that it is about if that is not this node's.
pub type Entry = (Option<Label>, Happening);

/// The newest entries, oldest first, and how many there have been.
#[derive(Default)]
pub struct Journal(Mutex<(VecDeque<Entry>, u64)>);

impl Journal {
    pub fn note(
        &self,
        time: Time,
        kind: &str,
        about: (Option<Label>, Option<Label>),
        cause: impl Display,
    ) {
        let (name, region) = about;
        self.add([(
            region,
            Happening { time, kind: Text::new(kind), name, cause: Text::new(cause) },
        )]);
    }

    pub fn add(&self, new: impl IntoIterator<Item = Entry>) {
        let (entries, count) = &mut *self.0.lock();
        for entry in new.into_iter().take(KEPT) {
            entries.drain(..entries.len().saturating_sub(KEPT - 1));
            entries.push_back(entry);
            *count += 1;
        }
    }

    /// Those after the first `seen`, and how many there have been.
    pub fn after(&self, seen: u64) -> (Vec<Entry>, u64) {
        let (entries, count) = &*self.0.lock();
        let old = (entries.len() as u64).saturating_sub(count - seen);
        (entries.iter().skip(old as usize).cloned().collect(), *count)
    }
}
