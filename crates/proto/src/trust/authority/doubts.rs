//! The keys that a CA which may be stolen has revoked, as the statement carries them on.

use std::{collections::BTreeMap, time::Duration};

use super::Authority;
use crate::{
    identity::{KeyId, Time},
    wire::{DoubtedKey, MAX_DOUBTED},
};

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

    /// For the list of history that has disowned CAs. A thief may have dated, approved or crowded out the own entries.
    pub(crate) fn replace_doubted(&mut self, entries: &[DoubtedKey], now: Time) {
        let own = std::mem::take(&mut self.edit().facts.doubted);
        self.list_doubted(entries);
        let listed: BTreeMap<_, _> = entries.iter().map(|it| (it.key, *it)).collect();
        let is_uncovered = |own: &DoubtedKey| {
            listed.get(&own.key).is_none_or(|it| it.is_approved && it.at < own.at)
        };
        let others = own.iter().filter(|it| !it.is_approved && is_uncovered(it));
        self.mark_doubted(&Vec::from_iter(others.map(|it| it.key)), false, now);
    }

    pub(crate) fn list_doubted(&mut self, entries: &[DoubtedKey]) {
        let listed = &mut self.edit().facts.doubted;
        let mut latest: BTreeMap<_, _> = listed.iter().map(|it| (it.key, *it)).collect();
        for entry in entries {
            if latest.get(&entry.key).map_or(latest.len() < MAX_DOUBTED, |it| it.at <= entry.at) {
                latest.insert(entry.key, *entry);
            }
        }
        *listed = latest.into_values().collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        identity::ClockHistory,
        testing::{East, key_ids, start},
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
    fn a_full_list_takes_no_further_key_and_holds_up_no_node() {
        let before = Authority::clone(&East::new().ledger().authority);
        let full = marked(&before, &key_ids(0..MAX_DOUBTED + 1), false);
        assert_eq!(full.facts().doubted.len(), MAX_DOUBTED);
        let other = marked(&before, &key_ids(MAX_DOUBTED..MAX_DOUBTED + 1), false);
        assert!(!has_news(&other, &full));
    }

    #[test]
    fn a_doubt_ages_out_as_a_revoked_key_does() {
        let (east, began, day) = (East::new(), start().time, Duration::from_secs(24 * 3600));
        let doubted = marked(&east.ledger().authority, &key_ids(0..1), false);
        for (days, left) in [(29, 1), (31, 0)] {
            let (mut later, now) = (doubted.clone(), began + days * day);
            later.maintain(&east.config.ca, now, &ClockHistory::steady_since(began)).unwrap();
            later.publish(1, 2, now).unwrap();
            assert_eq!(later.facts().doubted.len(), left);
            assert!(!has_news(&doubted, &later));
        }
    }
}
