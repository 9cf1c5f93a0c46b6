//! The keys that a CA which may be stolen has revoked, as the statement carries them on.

use std::{collections::BTreeMap, time::Duration};

use super::Authority;
use crate::{
    identity::{KeyId, Time},
    wire::DoubtedKey,
};

/// A thief can revoke any number of keys, and the statement must still fit a frame.
pub(crate) const MAX_DOUBTED: usize = 10_000;

impl Authority {
    /// Says that these wait for `approve`, or have had it.
    pub(crate) fn mark_doubted(&mut self, keys: &[KeyId], is_approved: bool, now: Time) {
        let dates: BTreeMap<_, _> = self.facts().doubted.iter().map(|it| (it.key, it.at)).collect();
        let entry = |&key: &KeyId| {
            let after = dates.get(&key).map(|at| *at + Duration::from_millis(1));
            DoubtedKey { key, at: self.not_aged(now).max(after.unwrap_or_default()), is_approved }
        };
        self.list_doubted(&Vec::from_iter(keys.iter().map(entry)));
    }

    pub(crate) fn list_doubted(&mut self, entries: &[DoubtedKey]) {
        let listed = &mut self.edit().facts.doubted;
        let mut latest: BTreeMap<_, _> = listed.iter().map(|it| (it.key, *it)).collect();
        for entry in entries {
            if latest.get(&entry.key).map_or(latest.len() < MAX_DOUBTED, |it| it.at < entry.at) {
                latest.insert(entry.key, *entry);
            }
        }
        *listed = latest.into_values().collect();
    }
}
