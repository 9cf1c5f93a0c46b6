//! Lets a simulation skip checking the signatures that it has made itself, which is half of its
//! time. They are valid, so no answer changes. A node never turns this on.

use std::{cell::RefCell, collections::HashSet};

use sha2::{Digest, Sha256};

use super::PublicKey;

thread_local! {
    static MADE: RefCell<Option<HashSet<[u8; 32]>>> = const { RefCell::new(None) };
}

/// Has this thread remember each signature that it makes from now on, and forget earlier ones.
pub fn remember() {
    MADE.set(Some(HashSet::new()));
}

pub(super) fn note(key: &PublicKey, message: &[u8], signature: &[u8]) {
    MADE.with_borrow_mut(|made| made.as_mut().map(|it| it.insert(digest(key, message, signature))));
}

pub(super) fn contains(key: &PublicKey, message: &[u8], signature: &[u8]) -> bool {
    MADE.with_borrow(|made| {
        made.as_ref().is_some_and(|it| it.contains(&digest(key, message, signature)))
    })
}

fn digest(key: &PublicKey, message: &[u8], signature: &[u8]) -> [u8; 32] {
    let start = Sha256::new().chain_update(key.point()).chain_update(message.len().to_le_bytes());
    start.chain_update(message).chain_update(signature).finalize().into()
}
