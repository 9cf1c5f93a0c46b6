//! The members that a CA which may be stolen has revoked. Nodes drop that CA's statement, so this is
//! all that a later loss can learn them from.

use std::{collections::BTreeMap, time::Duration};

use super::facts::short_hash;
use crate::identity::{KeyId, Label, Time};

/// A thief can revoke any number of keys, and the statement must still fit a frame.
pub const MAX_DOUBTED: usize = 50_000;

/// Of two entries for a key, the later counts. They age as revoked keys do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Doubts {
    /// When there were too many to list. It stands for a doubt of every key.
    pub all_at: Option<Time>,
    /// Members' keys, regions' roots, and [revoked names](Self::key_of_name).
    pub keys: BTreeMap<KeyId, DoubtedKey>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DoubtedKey {
    pub at: Time,
    /// The number of the last restore before `approve`, or `None` while it waits.
    pub approved_in: Option<u64>,
}

impl DoubtedKey {
    pub fn is_approved(&self) -> bool {
        self.approved_in.is_some()
    }
}

impl Doubts {
    /// Stands for whoever had a name that was revoked while the ledger lacked its holder.
    pub(crate) fn key_of_name(name: &Label) -> KeyId {
        KeyId(short_hash(name))
    }

    pub fn of(&self, key: KeyId) -> Option<DoubtedKey> {
        let listed = self.keys.get(&key).filter(|it| Some(it.at) > self.all_at).copied();
        listed.or(self.all_at.map(|at| DoubtedKey { at, approved_in: None }))
    }

    /// Since when this key waits for `approve`.
    pub fn waits_since(&self, key: KeyId) -> Option<Time> {
        self.of(key).filter(|it| !it.is_approved()).map(|it| it.at)
    }

    pub fn is_approved(&self, key: KeyId) -> bool {
        self.of(key).is_some_and(|it| it.is_approved())
    }

    /// Whether this entry is later than what is known of its key.
    pub(crate) fn lacks(&self, key: KeyId, entry: DoubtedKey) -> bool {
        Some(entry.at) > self.of(key).map(|it| it.at)
    }

    /// An approval can be left out, since the member then only waits again. A doubt never is.
    fn takes(&self, key: KeyId, entry: DoubtedKey) -> bool {
        self.lacks(key, entry)
            && (!entry.is_approved()
                || self.keys.len() < MAX_DOUBTED
                || self.keys.contains_key(&key))
    }

    /// Whether [`Self::merge`] would change `other`, whose entries up to `aged_until` are gone.
    pub(crate) fn has_news_for(&self, other: &Self, aged_until: Time) -> bool {
        self.all_at > other.all_at.max(Some(aged_until))
            || self.keys.iter().any(|(key, it)| it.at > aged_until && other.takes(*key, *it))
    }

    pub(crate) fn merge(&mut self, other: &Self, aged_until: Time) {
        self.doubt_all(other.all_at.filter(|at| *at > aged_until));
        // Doubts come first, since their overflow makes room.
        for is_approved in [false, true] {
            for (&key, &entry) in &other.keys {
                if entry.is_approved() == is_approved
                    && entry.at > aged_until
                    && self.takes(key, entry)
                {
                    self.keys.insert(key, entry);
                }
            }
            if self.keys.len() > MAX_DOUBTED {
                self.doubt_all(
                    self.keys.values().filter(|it| !it.is_approved()).map(|it| it.at).max(),
                );
            }
        }
    }

    /// Says that these wait for `approve`, or have had it, whatever was said before.
    pub(crate) fn mark(&mut self, keys: &[KeyId], approved_in: Option<u64>, now: Time) {
        let mut marked = Self::default();
        for &key in keys {
            let at = self.of(key).map_or(now, |it| now.max(it.at + Duration::from_millis(1)));
            marked.keys.insert(key, DoubtedKey { at, approved_in });
        }
        self.merge(&marked, Time::default());
    }

    pub(crate) fn doubt_all(&mut self, at: Option<Time>) {
        if at > self.all_at {
            self.all_at = at;
            self.drop_keys_until(at);
        }
    }

    /// Takes back the dates and restores that only a forger could give.
    pub(crate) fn limit_to(&mut self, latest: Time, restore: u64) {
        self.all_at = self.all_at.min(Some(latest));
        for it in self.keys.values_mut() {
            (it.at, it.approved_in) = (it.at.min(latest), it.approved_in.min(Some(restore)));
        }
        self.drop_keys_until(self.all_at);
    }

    pub(crate) fn oldest(&self) -> Option<Time> {
        self.keys.values().map(|it| it.at).chain(self.all_at).min()
    }

    pub(crate) fn age(&mut self, until: Time) {
        self.all_at = self.all_at.filter(|at| *at > until);
        self.drop_keys_until(Some(until));
    }

    fn drop_keys_until(&mut self, until: Option<Time>) {
        self.keys.retain(|_, it| Some(it.at) > until);
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::testing::key_ids;

    fn at(millis: u64) -> Time {
        Time::from_millis(millis)
    }

    fn marked(keys: &[KeyId], is_approved: bool, millis: u64) -> Doubts {
        let mut doubts = Doubts::default();
        doubts.mark(keys, is_approved.then_some(1), at(millis));
        doubts
    }

    #[test]
    fn one_doubt_too_many_has_every_key_wait_until_it_is_approved() {
        let keys = key_ids(0..MAX_DOUBTED + 2);
        let (extra, other) = (keys[0], keys[1]);
        let mut doubts = marked(&keys[2..], false, 5);
        assert_eq!(doubts.waits_since(other), None);
        doubts.mark(&[extra], None, at(7));
        assert_eq!(doubts, Doubts { all_at: Some(at(7)), keys: BTreeMap::new() });
        doubts.mark(&[other], Some(1), at(7));
        assert_eq!((doubts.waits_since(extra), doubts.waits_since(other)), (Some(at(7)), None));
    }

    #[test]
    fn one_approval_too_many_is_left_out_and_holds_up_no_node() {
        let keys = key_ids(0..MAX_DOUBTED + 1);
        let (full, extra) = (marked(&keys[1..], false, 5), marked(&keys[..1], true, 7));
        let mut merged = full.clone();
        merged.merge(&extra, at(0));
        assert!(merged == full && !extra.has_news_for(&full, at(0)));
    }

    #[test]
    fn a_merge_is_bounded_leaves_no_news_and_lets_nobody_in_without_a_later_approval() {
        let (keys, mut rng) = (key_ids(0..MAX_DOUBTED + 20), StdRng::seed_from_u64(1));
        let (few, many) = keys.split_at(24);
        let nearly_full = marked(many, true, 4);
        for round in 0..200 {
            let mut draw = |mut doubts: Doubts| {
                doubts.all_at = rng.random_bool(0.3).then(|| at(rng.random_range(1..4)));
                for _ in 0..4 {
                    let (at, approved_in) =
                        (at(rng.random_range(1..9)), rng.random_bool(0.5).then_some(1));
                    doubts
                        .keys
                        .insert(few[rng.random_range(0..24)], DoubtedKey { at, approved_in });
                }
                doubts
            };
            let own = draw(if round % 25 == 0 { nearly_full.clone() } else { Doubts::default() });
            let (shown, mut merged) = (draw(Doubts::default()), own.clone());
            merged.merge(&shown, at(0));
            assert_eq!(shown.has_news_for(&own, at(0)), merged != own);
            assert!(merged.keys.len() <= MAX_DOUBTED);
            for side in [&own, &shown] {
                assert!(!side.has_news_for(&merged, at(0)));
                for &key in few {
                    assert!(merged.of(key).map(|it| it.at) >= side.waits_since(key));
                }
            }
        }
    }
}
