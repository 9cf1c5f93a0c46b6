//! The key that may restore a region, and how another takes its place.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};

use super::{TrustError, lineage};
use crate::{
    identity::{KeyId, PrivateKey, PublicKey, SecretKey, Time},
    wire::{Backing, RecoveryKey, RecoveryKeys, RegionIdentity},
};

/// How long a key that only the CA has named waits, so that the holder of the old one can object.
pub const CLAIM_DELAY: Duration = Duration::from_secs(30 * 24 * 3600);
/// Bounds the work of checking them.
pub const MAX_KEYS: usize = 256;
pub(super) const MAX_BACKINGS: usize = 2 * lineage::MAX_LEN;

/// The region's key that a backup's secret yields.
pub fn derive(secret: &SecretKey, root: KeyId) -> Result<PrivateKey, TrustError> {
    Ok(PrivateKey::from_scalar(&secret.derive(&root.0, "meshjoin/2 recovery key"))?)
}

/// The entry for `new`, to which `old` hands over if that is at hand.
pub fn register(
    of: RegionIdentity,
    new: &PrivateKey,
    old: Option<&PrivateKey>,
    now: Time,
) -> Result<RecoveryKey, TrustError> {
    let key = new.public();
    let hand_over =
        |old: &PrivateKey| old.sign(&of.handover(key, now)).map(|it| (old.public(), it));
    Ok(RecoveryKey {
        key,
        registered_at: now,
        consent: new.sign(&of.consent())?,
        handover: old.map(hand_over).transpose()?,
    })
}

pub fn back(
    of: RegionIdentity,
    ca: &PrivateKey,
    recovery_key: KeyId,
) -> Result<Backing, TrustError> {
    Ok(Backing { ca: ca.public(), recovery_key, signature: ca.sign(&of.backing(recovery_key))? })
}

/// Checks the keys' own signatures. A backing is checked where it is relied on.
pub(super) fn verify(of: RegionIdentity, recovery: &RecoveryKeys) -> Result<(), TrustError> {
    let is_signed = |it: &RecoveryKey| {
        let handover = || of.handover(it.key, it.registered_at);
        it.key.signed(&of.consent(), &it.consent)
            && it
                .handover
                .as_ref()
                .is_none_or(|(old, signature)| old.signed(&handover(), signature))
    };
    let is_valid = recovery.keys.len() <= MAX_KEYS
        && recovery.backings.len() <= MAX_BACKINGS
        && recovery.keys.iter().all(is_signed);
    is_valid
        .then_some(())
        .ok_or(TrustError::Statement("its recovery keys are too many, or not signed"))
}

/// Adds every key that one of `keys` has handed over to, directly or not.
pub(super) fn add_successors(keys: &mut BTreeSet<KeyId>, recovery: &RecoveryKeys) {
    for it in &recovery.keys {
        if it.handover.as_ref().is_some_and(|(old, _)| keys.contains(&old.id())) {
            keys.insert(it.key.id());
        }
    }
}

/// Whom one node lets restore one region. It follows from what that node has heard, and when.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KnownKey {
    pub key: Option<PublicKey>,
    pub claim: Option<Claim>,
}

/// A key that only the CA has named.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    first: PublicKey,
    /// `first`, or one that it has handed over to.
    key: PublicKey,
    pub counts_from: Time,
}

impl KnownKey {
    /// For a node that knew nothing of the region, and so has only the region's own dates.
    pub fn first_heard(recovery: &RecoveryKeys) -> Self {
        Self::default().follow_as_heard(recovery, |it| it.registered_at)
    }

    /// What the node knows once it has taken a statement with these keys.
    pub(super) fn follow(self, recovery: &RecoveryKeys, now: Time) -> Self {
        self.follow_as_heard(recovery, |_| now)
    }

    /// A key's own date may be a thief's, so it can only lengthen a wait.
    fn follow_as_heard(
        self,
        recovery: &RecoveryKeys,
        heard: impl Fn(&RecoveryKey) -> Time,
    ) -> Self {
        let known = recovery.keys.iter().rposition(|it| Some(it.key) == self.key);
        let mut next = Self { claim: None, ..self };
        for it in &recovery.keys[known.map_or(0, |at| at + 1)..] {
            let old = it.handover.as_ref().map(|(old, _)| *old);
            if next.key.is_none() || next.key == old {
                next = Self { key: Some(it.key), claim: None };
            } else if let Some(claim) = next.claim.as_mut().filter(|claim| Some(claim.key) == old) {
                claim.key = it.key;
            } else {
                let before = self.claim.filter(|claim| claim.first == it.key);
                let counts_from = before
                    .map_or(heard(it).max(it.registered_at) + CLAIM_DELAY, |it| it.counts_from);
                let claim = Claim { first: it.key, key: it.key, counts_from };
                next = Self {
                    key: next.in_force(heard(it).min(counts_from - CLAIM_DELAY)),
                    claim: Some(claim),
                };
            }
        }
        next
    }

    /// Starts the wait for a key that the node has not heard of in any statement.
    pub(super) fn with_claim(self, key: PublicKey, now: Time) -> Self {
        Self {
            key: self.in_force(now),
            claim: Some(Claim { first: key, key, counts_from: now + CLAIM_DELAY }),
        }
    }

    pub(super) fn awaits(&self, key: PublicKey) -> bool {
        self.claim.is_some_and(|it| it.key == key)
    }

    /// Asked anew each time, so that a clock that was ahead for a moment settles nothing.
    pub fn in_force(&self, now: Time) -> Option<PublicKey> {
        self.claim.filter(|it| now >= it.counts_from).map(|it| it.key).or(self.key)
    }

    /// Whether a restore by this key counts. `None` if the node knows no key.
    pub(super) fn allows(&self, by: PublicKey, recovery: &RecoveryKeys, now: Time) -> Option<bool> {
        let mut keys = BTreeSet::from([self.in_force(now)?.id()]);
        add_successors(&mut keys, recovery);
        Some(keys.contains(&by.id()))
    }
}
