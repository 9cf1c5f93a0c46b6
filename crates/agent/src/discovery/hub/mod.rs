//! The one way from a source of candidates to whoever wants them.
//!
//! Each collection has one [`Publisher`] and any number of [`Subscription`]s.

mod backlog;
mod collection;

use std::{collections::BTreeMap, sync::Arc};

use collection::Collection;
pub use collection::{Health, Publisher, SourceState, StaleGeneration, Subscription};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HubError {
    #[error("two discovery sources are called {0}; give each its own name")]
    SecondPublisher(String),
    #[error("no discovery source is called {0}; add it before subscribing")]
    NoPublisher(String),
}

/// Collections of `T`, keyed by the name of their source. All are added at start.
#[derive(Clone)]
pub struct Hub<T> {
    collections: BTreeMap<Arc<str>, Arc<Collection<T>>>,
}

impl<T> Default for Hub<T> {
    fn default() -> Self {
        Self { collections: BTreeMap::new() }
    }
}

impl<T: Clone + PartialEq> Hub<T> {
    /// Adds a collection and returns the only handle that can write it.
    pub fn publisher(&mut self, source: &str) -> Result<Publisher<T>, HubError> {
        if self.collections.contains_key(source) {
            return Err(HubError::SecondPublisher(source.into()));
        }
        let collection = Collection::new(source.into());
        self.collections.insert(source.into(), collection.clone());
        Ok(Publisher::new(collection))
    }

    pub fn subscribe(&self, source: &str) -> Result<Subscription<T>, HubError> {
        let collection = self.collections.get(source);
        let collection = collection.ok_or_else(|| HubError::NoPublisher(source.into()))?;
        Ok(Subscription::new([collection]))
    }

    pub fn subscribe_all(&self) -> Subscription<T> {
        Subscription::new(self.collections.values())
    }

    pub fn states(&self) -> Vec<SourceState> {
        self.collections.values().map(|it| it.state()).collect()
    }
}
