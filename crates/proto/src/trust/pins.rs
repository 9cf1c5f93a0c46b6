//! In direct trust, the leaves of a controller's members.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use sha2::{Digest, Sha256};

use crate::identity::{Blob, KeyId};

/// Split by a first byte, so that a changed copy shares most of its memory.
#[derive(Clone, Debug, Default)]
pub struct Pins {
    by_member: BTreeMap<u8, Arc<BTreeMap<KeyId, Vec<Blob>>>>,
    hashes: BTreeMap<u8, Arc<BTreeSet<[u8; 32]>>>,
}

fn hash(leaf: &Blob) -> [u8; 32] {
    Sha256::digest(&**leaf).into()
}

impl Pins {
    pub fn set(&mut self, member: KeyId, leaves: Vec<Blob>) {
        let part = Arc::make_mut(self.by_member.entry(member.0[0]).or_default());
        for old in part.remove(&member).iter().flatten().map(hash) {
            Arc::make_mut(self.hashes.entry(old[0]).or_default()).remove(&old);
        }
        for new in leaves.iter().map(hash) {
            Arc::make_mut(self.hashes.entry(new[0]).or_default()).insert(new);
        }
        if !leaves.is_empty() {
            part.insert(member, leaves);
        }
    }

    pub fn contains(&self, leaf: &Blob) -> bool {
        let hash = hash(leaf);
        self.hashes.get(&hash[0]).is_some_and(|part| part.contains(&hash))
    }

    pub fn iter(&self) -> impl Iterator<Item = (KeyId, &[Blob])> {
        self.by_member
            .values()
            .flat_map(|part| part.iter())
            .map(|(key, leaves)| (*key, &leaves[..]))
    }
}
