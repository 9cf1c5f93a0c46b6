//! Statements whose revocations a later one has dropped early: by aging them, by backdating them, or by disowning their CA.
//!
//! A thief can do all three, and a node cannot tell that from the operator's work. So it keeps the
//! statement for a restored controller.

use std::{collections::HashMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    identity::{KeyId, Time},
    trust::{Statement, authority::KEYS_KEPT},
    wire::RevokedName,
};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// Those of two restores.
const MAX_KEPT: usize = 4;

/// Oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Displaced(Vec<Kept>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Kept {
    statement: Statement,
    until: Time,
}

impl Displaced {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `next` takes the place of `held`.
    pub fn follow(&mut self, held: &Statement, next: &Statement, is_controller: bool, now: Time) {
        let (kept, restore) = (&mut self.0, held.rank().restore);
        let is_restored = next.rank().restore > restore;
        kept.retain(|it| is_restored || now < it.until);
        let is_wanted = if is_restored {
            // An agent has shown it to be admitted. A controller may hear of the restore before it is asked.
            is_controller
        } else {
            // Only the first, or a thief would crowd it out.
            kept.iter().all(|it| it.statement.rank().restore < restore)
        };
        if is_wanted && drops_early(held, next, now) {
            kept.push(Kept { statement: held.clone(), until: now + KEYS_KEPT });
            kept.drain(..kept.len().saturating_sub(MAX_KEPT));
        }
        if is_restored {
            kept.iter_mut().for_each(|it| it.until = now + DAY);
        }
    }

    /// Nothing for a controller that has aged them itself. One that has disowned their CA may have lost them first.
    pub fn for_region_at(&self, present: &Statement) -> impl Iterator<Item = &Statement> {
        self.0.iter().map(|it| &it.statement).filter(|it| {
            it.rank().restore < present.rank().restore
                || present.facts().disowns_more_than(it.facts())
        })
    }
}

fn drops_early(held: &Statement, next: &Statement, now: Time) -> bool {
    let (old, new) = (held.facts(), next.facts());
    // The day is for clocks that differ.
    let aged = now - (KEYS_KEPT - DAY);
    let is_dropped =
        |key, at| at > aged && next.listed_since(key) < Some(at) && !next.revoked.contains(&key);
    // Version 1 listed every key for good, and its upgrade dates them.
    let is_given_up = |key: &KeyId| match held.is_version_1() {
        true => held.issued_at > aged && !next.has_revoked(*key),
        false => !next.revoked.contains(key),
    };
    let names: HashMap<_, _> = new.names.iter().map(|it| (&it.name, it)).collect();
    let is_name_dropped = |it: &RevokedName| {
        it.at > aged && names.get(&it.name).is_none_or(|kept| kept.at < it.at || kept.era < it.era)
    };
    old.keys.iter().any(|it| is_dropped(it.key, it.at))
        || held.revoked.iter().any(is_given_up)
        || old.names.iter().any(is_name_dropped)
        || old.doubts.all_at > new.doubts.all_at.max(Some(aged))
        // An approval may be the thief's.
        || old.doubts.keys.iter().any(|(key, it)| it.at > aged && new.doubts.lacks(*key, *it))
}
