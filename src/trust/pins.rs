//! In direct trust, the leaves of a controller's members.

use std::collections::BTreeMap;

use crate::identity::{Blob, KeyId};

#[derive(Debug, Default)]
pub struct Pins(BTreeMap<KeyId, Vec<Blob>>);

impl Pins {
    pub fn set(&mut self, key: KeyId, leaves: Vec<Blob>) {
        if leaves.is_empty() {
            self.0.remove(&key);
        } else {
            self.0.insert(key, leaves);
        }
    }

    pub fn contains(&self, key: KeyId, leaf: &Blob) -> bool {
        self.0.get(&key).is_some_and(|leaves| leaves.contains(leaf))
    }

    pub fn iter(&self) -> impl Iterator<Item = (KeyId, &[Blob])> {
        self.0.iter().map(|(key, leaves)| (*key, &leaves[..]))
    }
}
