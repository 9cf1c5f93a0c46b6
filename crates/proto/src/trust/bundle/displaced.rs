//! A statement whose revocations a later one has dropped early, by aging them or by disowning its CA.
//!
//! A thief can do both, and a node cannot tell that from the operator's work. So it keeps the
//! statement for a restored controller.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    identity::{Label, Time},
    trust::{Statement, authority::KEYS_KEPT},
};

const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Displaced {
    statement: Statement,
    until: Time,
}

impl Displaced {
    /// What to keep once `next` has taken the place of `held`. The first stays, or a thief would only have to do it twice.
    pub fn after(
        kept: Option<Self>,
        (held, next): (&Statement, &Statement),
        is_controller: bool,
        now: Time,
    ) -> Option<Self> {
        let is_restored = next.rank().restore > held.rank().restore;
        // An agent has shown it to be admitted. A controller may hear of the restore before it is asked.
        let dropped = || {
            ((is_controller || !is_restored) && drops_early(held, next, now))
                .then(|| Self { statement: held.clone(), until: now + KEYS_KEPT })
        };
        let kept = match kept.filter(|it| is_restored || now < it.until) {
            // That one was for the last restore, which carries it on.
            Some(it) if is_restored && it.statement.rank().restore < held.rank().restore => {
                dropped().unwrap_or(it)
            }
            kept => kept.or_else(dropped)?,
        };
        Some(if is_restored { Self { until: now + DAY, ..kept } } else { kept })
    }

    /// Nothing for a controller that has aged them itself. One that has disowned their CA may have lost them first.
    pub fn for_region_at(&self, present: &Statement) -> Option<&Statement> {
        Some(&self.statement).filter(|it| {
            it.rank().restore < present.rank().restore
                || present.facts().disowns_more_than(it.facts())
        })
    }
}

fn drops_early(held: &Statement, next: &Statement, now: Time) -> bool {
    let (old, new) = (held.facts(), next.facts());
    // The day is for clocks that differ.
    let aged = now - (KEYS_KEPT - DAY);
    let is_name_kept = |name: &Label| new.names.iter().any(|it| it.name == *name);
    (new.keys_until > old.keys_until.max(aged) || new.disowns_more_than(old))
        && (old.keys.iter().any(|it| it.at > aged && !next.has_revoked(it.key))
            || held.revoked.iter().any(|key| !next.has_revoked(*key))
            || old.names.iter().any(|it| it.at > aged && !is_name_kept(&it.name))
            || old.doubts.all_at > new.doubts.all_at.max(Some(aged))
            || old.doubts.keys.iter().any(|(key, it)| {
                it.at > aged && !it.is_approved() && new.doubts.waits_since(*key).is_none()
            }))
}
