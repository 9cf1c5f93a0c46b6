//! A running node's record, shared by its parts.
//!
//! A change takes effect in memory at once, so that a full disk cannot delay a revocation.
//! Whoever needs it on disk waits for [`Holdings::saved`].

use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::watch;

use super::Record;
use crate::{
    identity::{Blob, KeyId, PrivateKey},
    trust::Pins,
};

#[derive(Debug)]
pub struct Holdings {
    pub key: PrivateKey,
    record: watch::Sender<Arc<Record>>,
    pins: RwLock<Pins>,
    /// Counts changes to the record and the pins.
    revision: watch::Sender<u64>,
    saved: watch::Sender<u64>,
}

impl Holdings {
    pub fn new(key: PrivateKey, record: Record) -> Self {
        Self {
            key,
            record: watch::Sender::new(Arc::new(record)),
            pins: RwLock::default(),
            revision: watch::Sender::new(1),
            saved: watch::Sender::new(0),
        }
    }

    pub fn record(&self) -> Arc<Record> {
        self.record.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<Record>> {
        self.record.subscribe()
    }

    /// Applies `change`, and wakes the watchers only if it made a difference.
    pub fn update<T>(&self, change: impl FnOnce(&mut Record) -> T) -> T {
        let mut result = None;
        self.record.send_if_modified(|current| {
            let mut record = Record::clone(current);
            result = Some(change(&mut record));
            let differs = record != **current;
            if differs {
                *current = Arc::new(record);
                self.revision.send_modify(|revision| *revision += 1);
            }
            differs
        });
        result.expect("send_if_modified calls its closure")
    }

    pub fn pins(&self) -> RwLockReadGuard<'_, Pins> {
        self.pins.read()
    }

    pub fn pin(&self, key: KeyId, leaves: Vec<Blob>) {
        self.pins.write().set(key, leaves);
        self.touch();
    }

    /// Has the files checked again.
    pub fn touch(&self) {
        self.revision.send_modify(|revision| *revision += 1);
    }

    pub fn revisions(&self) -> watch::Receiver<u64> {
        self.revision.subscribe()
    }

    pub fn is_saved(&self, revision: u64) -> bool {
        *self.saved.borrow() >= revision
    }

    pub fn mark_saved(&self, revision: u64) {
        self.saved.send_replace(revision);
    }

    /// Waits until every change so far is in the state directory and the certificate files.
    pub async fn saved(&self) {
        let wanted = *self.revision.borrow();
        let _ = self.saved.subscribe().wait_for(|saved| *saved >= wanted).await;
    }
}
