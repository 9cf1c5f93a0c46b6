//! One source's items, with its writing and reading ends.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    sync::{Arc, Weak},
};

use meshjoin_proto::{discovery::Change, identity::Text, word_enum};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::backlog::Backlog;

word_enum! {
    /// How far a source's items can be relied on.
    Health {
        /// Its items are fresh.
        Ok = "ok",
        /// The source is failing, and these are its last items.
        Degraded = "degraded",
        /// The items come from before this process started.
        Stale = "stale",
    }
}

/// One source, as `status` shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceState {
    /// As [`Source::name`](crate::discovery::Source::name) gives it.
    pub name: String,
    /// Whether it has delivered a whole snapshot.
    pub ready: bool,
    /// How far its items can be relied on.
    pub health: Health,
    /// How many candidates it lists.
    pub items: usize,
    /// The number of its last snapshot, or 0 if it numbers none.
    pub generation: u64,
    /// Why it is failing.
    pub error: Option<Text>,
}

/// A snapshot that is older than the one held.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("generation {offered} is older than generation {held}")]
pub struct StaleGeneration {
    /// The snapshot's number.
    pub offered: u64,
    /// The number of the one held.
    pub held: u64,
}

pub(super) struct Collection<T> {
    source: Arc<str>,
    inner: Mutex<Inner<T>>,
}

struct Inner<T> {
    items: BTreeMap<String, T>,
    /// Items from before the source failed, which it has not repeated since.
    unconfirmed: HashSet<String>,
    ready: bool,
    health: Health,
    error: Option<Text>,
    generation: u64,
    readers: Vec<Weak<Reader<T>>>,
}

struct Reader<T> {
    source: Arc<str>,
    backlog: Mutex<Backlog<T>>,
    wake: Arc<Notify>,
}

impl<T: Clone + PartialEq> Collection<T> {
    pub fn new(source: Arc<str>) -> Arc<Self> {
        let inner = Inner {
            items: BTreeMap::new(),
            unconfirmed: HashSet::new(),
            ready: false,
            health: Health::Ok,
            error: None,
            generation: 0,
            readers: Vec::new(),
        };
        Arc::new(Self { source, inner: Mutex::new(inner) })
    }

    pub fn state(&self) -> SourceState {
        let inner = self.inner.lock();
        SourceState {
            name: self.source.to_string(),
            ready: inner.ready,
            health: inner.health,
            items: inner.items.len(),
            generation: inner.generation,
            error: inner.error.clone(),
        }
    }

    fn add_reader(&self, wake: Arc<Notify>) -> Arc<Reader<T>> {
        let mut inner = self.inner.lock();
        let put = |(key, item): (&String, &T)| Change::Put {
            key: key.clone(),
            item: item.clone(),
            initial: true,
        };
        let mut replay: VecDeque<_> = inner.items.iter().map(put).collect();
        replay.extend(inner.ready.then_some(Change::Sync));
        let backlog = Mutex::new(Backlog::new(replay));
        let reader = Arc::new(Reader { source: self.source.clone(), backlog, wake });
        inner.readers.retain(|reader| reader.strong_count() > 0);
        inner.readers.push(Arc::downgrade(&reader));
        reader
    }
}

impl<T: Clone + PartialEq> Inner<T> {
    fn announce(&self, change: &Change<T>) {
        for reader in self.readers.iter().filter_map(Weak::upgrade) {
            reader.backlog.lock().push(change.clone());
            reader.wake.notify_one();
        }
    }

    fn put(&mut self, key: String, item: T) -> bool {
        self.unconfirmed.remove(&key);
        let changed = self.items.get(&key) != Some(&item);
        if changed {
            self.items.insert(key.clone(), item.clone());
            self.announce(&Change::Put { key, item, initial: false });
        }
        changed
    }

    fn remove(&mut self, key: String) -> bool {
        let changed = self.items.remove(&key).is_some();
        if changed {
            self.announce(&Change::Remove { key });
        }
        changed
    }

    fn replace(&mut self, items: BTreeMap<String, T>) {
        let gone = self.items.keys().filter(|key| !items.contains_key(*key));
        let mut changed = !self.ready;
        for key in gone.cloned().collect::<Vec<_>>() {
            changed |= self.remove(key);
        }
        for (key, item) in items {
            changed |= self.put(key, item);
        }
        self.mark_whole();
        if changed {
            self.announce(&Change::Sync);
        }
    }

    fn mark_whole(&mut self) {
        self.unconfirmed.clear();
        (self.ready, self.health, self.error) = (true, Health::Ok, None);
    }
}

/// The writing end of one collection. No call waits for a subscriber.
pub struct Publisher<T>(Arc<Collection<T>>);

impl<T: Clone + PartialEq> Publisher<T> {
    pub(super) fn new(collection: Arc<Collection<T>>) -> Self {
        Self(collection)
    }

    /// The source, as `status` shows it.
    pub fn state(&self) -> SourceState {
        self.0.state()
    }

    /// Adds an item, or replaces the one with that key.
    pub fn put(&self, key: impl Into<String>, item: T) {
        self.0.inner.lock().put(key.into(), item);
    }

    /// Takes out the item with that key, if there is one.
    pub fn remove(&self, key: impl Into<String>) {
        self.0.inner.lock().remove(key.into());
    }

    /// Says that what was put is whole. Items from before a failure that were not repeated go.
    pub fn ready(&self) {
        let mut inner = self.0.inner.lock();
        let mut items = inner.items.clone();
        items.retain(|key, _| !inner.unconfirmed.contains(key));
        inner.replace(items);
    }

    /// Delivers a whole snapshot. Subscribers hear of it only if it is the first, or differs.
    pub fn replace(&self, items: BTreeMap<String, T>) {
        self.0.inner.lock().replace(items);
    }

    /// Like [`Self::replace`], for a numbered snapshot. The same number again changes no item.
    pub fn replace_at(
        &self,
        generation: u64,
        items: BTreeMap<String, T>,
    ) -> Result<(), StaleGeneration> {
        let mut inner = self.0.inner.lock();
        if generation < inner.generation {
            return Err(StaleGeneration { offered: generation, held: inner.generation });
        }
        if generation > inner.generation || !inner.ready {
            inner.generation = generation;
            inner.replace(items);
        }
        inner.mark_whole();
        Ok(())
    }

    /// Marks the items as coming from storage, until the source delivers.
    pub fn mark_stale(&self) {
        let mut inner = self.0.inner.lock();
        inner.health = Health::Stale;
        inner.unconfirmed = inner.items.keys().cloned().collect();
    }

    /// Keeps the items and records why they are not fresh. Returns whether the error is new.
    pub fn fail(&self, error: impl std::fmt::Display) -> bool {
        let error = Text::new(error);
        let mut inner = self.0.inner.lock();
        if inner.health == Health::Ok {
            inner.health = Health::Degraded;
        }
        inner.unconfirmed = inner.items.keys().cloned().collect();
        inner.error.replace(error.clone()) != Some(error)
    }
}

/// The reading end of some collections: the present items, the sync marker, then live changes.
pub struct Subscription<T> {
    collections: Vec<Arc<Collection<T>>>,
    readers: VecDeque<Arc<Reader<T>>>,
    wake: Arc<Notify>,
}

impl<T: Clone + PartialEq> Subscription<T> {
    pub(super) fn new<'a>(collections: impl IntoIterator<Item = &'a Arc<Collection<T>>>) -> Self
    where
        T: 'a,
    {
        let wake = Arc::new(Notify::new());
        let collections: Vec<_> = collections.into_iter().cloned().collect();
        let readers = collections.iter().map(|it| it.add_reader(wake.clone())).collect();
        Self { collections, readers, wake }
    }

    pub fn states(&self) -> impl Iterator<Item = SourceState> {
        self.collections.iter().map(|it| it.state())
    }

    /// A waiting change, with the name of its source.
    pub fn try_next(&mut self) -> Option<(Arc<str>, Change<T>)> {
        for _ in 0..self.readers.len() {
            let reader = &self.readers[0];
            if let Some(change) = reader.backlog.lock().pop() {
                return Some((reader.source.clone(), change));
            }
            self.readers.rotate_left(1);
        }
        None
    }

    /// Waits for a change. Cancelling it loses nothing.
    pub async fn next(&mut self) -> (Arc<str>, Change<T>) {
        loop {
            if let Some(change) = self.try_next() {
                return change;
            }
            self.wake.notified().await;
        }
    }
}
