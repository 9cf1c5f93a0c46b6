//! The changes that one subscriber has yet to read.

use std::collections::{HashSet, VecDeque};

use meshjoin_proto::discovery::Change;

/// How many changes wait one by one before the backlog collapses.
const BUFFER: usize = 256;

pub(super) struct Backlog<T> {
    changes: VecDeque<Change<T>>,
    /// The keys that the subscriber holds. Removals of any others need not be kept, which bounds
    /// the backlog however many keys come and go.
    delivered: HashSet<String>,
    capacity: usize,
}

impl<T> Backlog<T> {
    pub fn new(replay: VecDeque<Change<T>>) -> Self {
        Self { capacity: replay.len() + BUFFER, changes: replay, delivered: HashSet::new() }
    }

    pub fn push(&mut self, change: Change<T>) {
        self.changes.push_back(change);
        if self.changes.len() > self.capacity {
            self.collapse();
        }
    }

    pub fn pop(&mut self) -> Option<Change<T>> {
        let change = self.changes.pop_front()?;
        match &change {
            Change::Put { key, .. } => drop(self.delivered.insert(key.clone())),
            Change::Remove { key } => drop(self.delivered.remove(key)),
            Change::Sync => {}
        }
        Some(change)
    }

    /// Keeps the latest change per key and the newest sync marker, in their order.
    fn collapse(&mut self) {
        let mut seen = HashSet::new();
        for change in std::mem::take(&mut self.changes).into_iter().rev() {
            let is_latest = seen.insert(change.key().map(str::to_owned));
            let is_moot =
                matches!(&change, Change::Remove { key } if !self.delivered.contains(key));
            if is_latest && !is_moot {
                self.changes.push_front(change);
            }
        }
        // Doubling keeps the cost of a push constant on average.
        self.capacity = 2 * self.changes.len() + BUFFER;
    }
}
