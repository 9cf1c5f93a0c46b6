//! What a statement says is revoked, and how that ages out. The ledger bars a key for good.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::Authority;
use crate::{
    identity::{ClockHistory, KeyId, Label, Time, TrustMode},
    trust::{CaConfig, Terms, TrustError, profile::BACKDATE, statement::MAX_REVOKED_NAMES},
    wire::{RevokedKey, RevokedName, RevokedSerial},
};

/// How long a statement lists a key, unless leaves last longer.
pub(in crate::trust) const KEYS_KEPT: Duration = Duration::from_secs(30 * 24 * 3600);
/// Beyond these a statement would be too large to send, and revocation must not fail. So the
/// oldest keys age out early, and a CA with too many serials is replaced.
pub const MAX_KEYS: usize = 100_000;
const MAX_SERIALS: usize = 50_000;

impl Authority {
    pub fn keys_kept(&self) -> Duration {
        KEYS_KEPT.max(self.facts().lifetime())
    }

    /// A clock that has stepped back must not make a new entry pass for aged.
    pub(super) fn not_aged(&self, at: Time) -> Time {
        at.max(self.facts().keys_until + Duration::from_millis(1))
    }

    pub fn revoke_key(&mut self, key: KeyId, is_name_free: bool, now: Time) {
        let at = self.not_aged(now);
        self.list_key(RevokedKey { key, at, is_name_free, operator: None });
    }

    /// The same for an operator that may be stolen, which other machines obey by its name.
    pub(crate) fn revoke_operator(
        &mut self,
        key: KeyId,
        name: &Label,
        is_name_free: bool,
        now: Time,
    ) {
        let at = self.not_aged(now);
        self.list_key(RevokedKey { key, at, is_name_free, operator: Some(RevokedKey::tag(name)) });
    }

    pub(crate) fn list_key(&mut self, entry: RevokedKey) {
        if entry.at > self.facts().keys_until {
            self.edit().facts.keys.push(entry);
        }
    }

    /// For a region's root, or a replica's key.
    pub fn revoke_for_good(&mut self, key: KeyId) {
        if !self.body().revoked.contains(&key) {
            self.edit().body.revoked.insert(key);
        }
    }

    /// Gives a key that version 1 listed for good a date, so that it ages out.
    pub(crate) fn date_key(&mut self, entry: RevokedKey) {
        self.edit().body.revoked.remove(&entry.key);
        self.list_key(entry);
    }

    /// Bars the name's holders from before the last loss.
    pub(crate) fn revoke_name(&mut self, name: &Label, now: Time) -> RevokedName {
        let entry = RevokedName {
            name: name.clone(),
            at: self.not_aged(now),
            era: self.facts().position.era,
        };
        self.list_name(entry.clone());
        entry
    }

    pub(crate) fn list_name(&mut self, entry: RevokedName) {
        let names = &mut self.edit().facts.names;
        names.retain(|it| it.name != entry.name);
        names.push(entry);
    }

    /// Lists these leaves in the CRLs, unless they would have aged out already.
    pub fn revoke_leaves(
        &mut self,
        config: &CaConfig,
        leaves: &[Terms],
        now: Time,
    ) -> Result<(), TrustError> {
        let listed = |it: &Terms| RevokedSerial {
            serial: it.serial,
            ca: it.ca,
            at: now,
            not_after: it.not_after,
        };
        let horizon = self.horizon;
        self.list_serials(
            config,
            leaves.iter().filter(|it| it.not_after >= horizon).map(listed),
            now,
        )
    }

    pub(crate) fn list_serials(
        &mut self,
        config: &CaConfig,
        serials: impl Iterator<Item = RevokedSerial>,
        now: Time,
    ) -> Result<(), TrustError> {
        if config.trust == TrustMode::Direct {
            return Ok(());
        }
        let until = self.facts().serials_until;
        let new: Vec<_> = serials
            .filter(|it| {
                it.not_after >= until
                    && self.is_anchor(it.ca)
                    && !self.statement.lists_serial(it.serial)
            })
            .collect();
        if !new.is_empty() {
            self.edit().facts.serials.extend(new);
        }
        self.limit_serials(config, now)
    }

    pub(crate) fn limit_serials(&mut self, config: &CaConfig, now: Time) -> Result<(), TrustError> {
        if self.facts().serials.len() > MAX_SERIALS {
            self.replace_cas(config, |_| true, now)?;
            self.tidy_revocations();
        }
        Ok(())
    }

    fn is_anchor(&self, number: u64) -> bool {
        self.cas.iter().any(|ca| ca.number == number)
            || self.missed_cas.iter().any(|ca| ca.number == number)
    }

    /// What is dated before this has surely expired, and a lifetime ago.
    pub(crate) fn horizon(&self) -> Time {
        self.horizon
    }

    /// Returns whether anything has changed. It moves in steps, so that a busy region does not
    /// sign a statement for each entry that goes.
    pub(super) fn age_revocations(
        &mut self,
        config: &CaConfig,
        now: Time,
        clock: &ClockHistory,
    ) -> Result<bool, TrustError> {
        let lifetime = self.facts().lifetime().max(config.certificate_lifetime);
        let has_stepped_back = now + BACKDATE < self.horizon;
        if has_stepped_back {
            for ca in self.cas.iter_mut().filter(|_| config.trust == TrustMode::RegionalCa) {
                ca.forgotten_until = ca.forgotten_until.max(Some(self.horizon));
            }
            self.horizon = now - lifetime;
            let facts = &mut self.edit().facts;
            facts.serials_until = facts.serials_until.min(now - lifetime);
        }
        // A CA that is not valid yet by this clock stays, since it is more likely the clock that is wrong.
        if has_stepped_back || self.cas.iter().any(|ca| ca.may_revive(now)) {
            return self.replace_cas(config, |ca| ca.may_revive(now), now).map(|()| true);
        }
        let horizon = clock.cutoff(now, lifetime);
        if horizon < self.horizon + lifetime / 4 {
            return Ok(false);
        }
        self.horizon = horizon;
        let (facts, keys_until) = (self.facts(), clock.cutoff(now, self.keys_kept()));
        let dates = facts.keys.iter().map(|it| it.at).chain(facts.names.iter().map(|it| it.at));
        let dates = dates.chain(facts.doubts.oldest());
        if dates.min().is_some_and(|at| at <= keys_until)
            || facts.serials.iter().any(|it| it.not_after < horizon)
        {
            let facts = &mut self.edit().facts;
            (facts.keys_until, facts.serials_until) =
                (facts.keys_until.max(keys_until), facts.serials_until.max(horizon));
        }
        Ok(true)
    }

    /// Drops what has aged and what is listed twice.
    pub(super) fn tidy_revocations(&mut self) {
        let numbers: Vec<_> = self
            .cas
            .iter()
            .map(|ca| ca.number)
            .chain(self.missed_cas.iter().map(|ca| ca.number))
            .collect();
        let facts = &mut self.edit().facts;
        facts.keys.sort_by_key(|it| it.at);
        facts.names.sort_by_key(|it| it.at);
        let mut seen = HashSet::new();
        facts.serials.retain(|it| {
            it.not_after >= facts.serials_until
                && numbers.contains(&it.ca)
                && seen.insert(it.serial)
        });
        // A key that is forgotten after it was revoked is listed again, and the later entry counts.
        let last: HashMap<_, _> =
            facts.keys.iter().enumerate().map(|(at, it)| (it.key, at)).collect();
        let mut places = 0..;
        facts.keys.retain(|it| places.next() == last.get(&it.key).copied());
        let over_keys = facts.keys.len().checked_sub(MAX_KEYS + 1).map(|at| facts.keys[at].at);
        let over_names =
            facts.names.len().checked_sub(MAX_REVOKED_NAMES + 1).map(|at| facts.names[at].at);
        let early = over_keys.max(over_names).filter(|at| *at > facts.keys_until);
        facts.keys_until = early.unwrap_or(facts.keys_until);
        facts.keys.retain(|it| it.at > facts.keys_until);
        facts.names.retain(|it| it.at > facts.keys_until);
        facts.doubts.age(facts.keys_until);
        // A link goes by the statement, which may never have listed the newest of those.
        if early.is_some_and(|at| at >= self.statement.issued_at) {
            self.recheck_members();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{East, start};

    #[test]
    fn a_ca_goes_once_the_clock_is_back_where_its_forgotten_leaves_were_valid() {
        let (east, hour) = (East::new(), Duration::from_secs(3600));
        let (config, began) = (&east.config.ca, start().time);
        let mut authority = Authority::clone(&east.ledger().authority);
        authority.maintain(config, began + 3 * hour, &ClockHistory::steady_since(began)).unwrap();
        let mut is_kept_at = |now| {
            authority.maintain(config, now, &ClockHistory::default()).unwrap();
            authority.is_anchor(0)
        };
        assert!(is_kept_at(began - 100 * hour));
        assert!(is_kept_at(began + 3 * hour));
        assert!(!is_kept_at(began + hour / 2));
    }
}
