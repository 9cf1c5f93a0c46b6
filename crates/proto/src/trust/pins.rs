//! In direct trust, the leaves of a controller's members.

use std::{collections::BTreeMap, sync::Arc};

use crate::identity::{Blob, KeyId};

/// Split by the first byte of the key, so that a changed copy shares most of its memory.
#[derive(Clone, Debug, Default)]
pub struct Pins(BTreeMap<u8, Arc<BTreeMap<KeyId, Vec<Blob>>>>);

impl Pins {
    pub fn set(&mut self, key: KeyId, leaves: Vec<Blob>) {
        let part = Arc::make_mut(self.0.entry(key.0[0]).or_default());
        if leaves.is_empty() {
            part.remove(&key);
        } else {
            part.insert(key, leaves);
        }
    }

    pub fn contains(&self, key: KeyId, leaf: &Blob) -> bool {
        self.0
            .get(&key.0[0])
            .and_then(|part| part.get(&key))
            .is_some_and(|leaves| leaves.contains(leaf))
    }

    pub fn iter(&self) -> impl Iterator<Item = (KeyId, &[Blob])> {
        self.0.values().flat_map(|part| part.iter()).map(|(key, leaves)| (*key, &leaves[..]))
    }
}
