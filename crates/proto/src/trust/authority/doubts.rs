//! The keys that a CA which may be stolen has revoked, as the statement carries them on.

use super::Authority;
use crate::{
    identity::{KeyId, Time},
    trust::Statement,
    wire::{Doubts, Facts},
};

impl Authority {
    /// Says that these wait for `approve`, or have had it.
    pub(crate) fn mark_doubted(&mut self, keys: &[KeyId], is_approved: bool, now: Time) {
        let (at, restore) = (self.not_aged(now), self.statement.rank().restore);
        self.edit().facts.doubts.mark(keys, is_approved.then_some(restore), at);
    }

    pub(crate) fn doubt_all(&mut self, now: Time) {
        let at = self.not_aged(now);
        self.edit().facts.doubts.doubt_all(Some(at));
    }

    /// Takes in those of a believed statement. `before` has merged nothing of it.
    pub(crate) fn merge_doubts(&mut self, before: &Facts, shown: &Statement, now: Time) {
        let (Facts { doubts, keys_until, .. }, theirs) = (&mut self.edit().facts, shown.facts());
        // On the side that believes more CAs, a thief may have dated or approved the entries.
        let own = theirs.disowns_more_than(before).then(|| std::mem::take(doubts));
        if !before.disowns_more_than(theirs) {
            let mut theirs = theirs.doubts.clone();
            theirs.limit_to(Time::from_millis(u64::MAX), shown.rank().restore);
            doubts.merge(&theirs, *keys_until);
        }
        // Even so a doubt stands. So does one that a flood of revocations has aged early here.
        [&theirs.doubts].into_iter().chain(&own).for_each(|it| self.keep_waiting(it, now));
    }

    /// Goes with disowning CAs. A date that their thief has set far ahead would outweigh all later entries.
    pub(super) fn limit_doubts(&mut self, now: Time) {
        let latest = self.not_aged(now);
        self.edit().facts.doubts.limit_to(latest, u64::MAX);
    }

    /// Gives a new date to the recent doubts in `other` that are neither listed nor overtaken.
    fn keep_waiting(&mut self, other: &Doubts, now: Time) {
        let aged = now - self.keys_kept();
        if let Some(at) = other.all_at.filter(|at| *at > aged) {
            self.doubt_all(at.min(now));
        }
        let doubts = &self.facts().doubts;
        let left_out = other.keys.iter().filter(|&(&key, &it)| {
            !it.is_approved()
                && it.at > aged
                && doubts.waits_since(key).is_none()
                && doubts.lacks(key, it)
        });
        let keys: Vec<_> = left_out.map(|(key, _)| *key).collect();
        self.mark_doubted(&keys, false, now);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{
        identity::ClockHistory,
        testing::{East, key_ids, start},
        wire::MAX_DOUBTED,
    };

    fn marked(before: &Authority, keys: &[KeyId], is_approved: bool) -> Authority {
        let mut authority = before.clone();
        authority.mark_doubted(keys, is_approved, start().time);
        authority.publish(1, 1, start().time).unwrap();
        authority
    }

    fn has_news(one: &Authority, other: &Authority) -> bool {
        one.statement().has_news_for(other.statement())
    }

    #[test]
    fn a_doubt_and_then_its_approval_are_news_until_they_are_merged() {
        let before = Authority::clone(&East::new().ledger().authority);
        let doubted = marked(&before, &key_ids(0..1), false);
        let approved = marked(&doubted, &key_ids(0..1), true);
        assert!(has_news(&doubted, &before) && has_news(&approved, &doubted));
        assert!(!has_news(&doubted, &approved));
    }

    #[test]
    fn doubts_age_out_as_revoked_keys_do() {
        let (east, began, day) = (East::new(), start().time, Duration::from_secs(24 * 3600));
        for count in [1, MAX_DOUBTED + 1] {
            let doubted = marked(&east.ledger().authority, &key_ids(0..count), false);
            for (days, is_kept) in [(29, true), (31, false)] {
                let (mut later, now) = (doubted.clone(), began + days * day);
                later.maintain(&east.config.ca, now, &ClockHistory::steady_since(began)).unwrap();
                later.publish(1, 2, now).unwrap();
                assert_eq!(later.facts().doubts.waits_since(key_ids(0..1)[0]).is_some(), is_kept);
                assert!(!has_news(&doubted, &later));
            }
        }
    }
}
