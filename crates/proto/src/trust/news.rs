//! Whether one statement of a region says something that another has lost.
//!
//! A node takes no statement that has, and the region's controller merges until that is over. So
//! whatever is compared here, `control::merging` must make up for.

use std::collections::BTreeMap;

use super::{Statement, lineage};
use crate::{
    identity::{KeyId, Label, Time},
    wire::{
        Aging, Delegation, Facts, Introduction, Permit, Relation, RevokedName, RevokedSerial,
        SecretState, Service, StatementBody,
    },
};

impl Statement {
    /// Whether `other` has lost something that this one says, and has no right to.
    pub fn has_news_for(&self, other: &Self) -> bool {
        let (own, theirs) = (self.facts(), other.facts());
        // What a CA that may be stolen has signed is no news.
        lineage::is_believed(&self.lineage, theirs.believed_from)
            && (self.has_revocations_for(other)
                || own.disowns_more_than(theirs)
                || (self.rank().restore == other.rank().restore
                    && own.recovery.keys.len() > theirs.recovery.keys.len())
                || self.has_doubts_for(theirs)
                || self.has_bindings_for(other)
                || !self.services_for(other.facts()).is_empty()
                || !self.permits_for(other, theirs).is_empty()
                || self.has_root_news_for(other)
                || !own.closed_sooner_than(theirs).is_empty()
                || own.secrets.iter().any(|it| is_secret_news(it, theirs)))
    }

    /// Whether `other` lacks a revocation that has not aged out there.
    pub fn has_revocations_for(&self, other: &Self) -> bool {
        let (own, theirs) = (self.facts(), other.facts());
        let is_lost = |key, at: Time| at > theirs.keys_until && !other.has_revoked(key);
        let shared: Vec<_> = self
            .cas()
            .filter(|ca| other.cas().any(|it| it == *ca))
            .map(|(number, _)| number)
            .collect();
        let is_serial_lost = |it: &RevokedSerial| {
            it.not_after >= theirs.serials_until
                && shared.contains(&it.ca)
                && !other.lists_serial(it.serial)
        };
        let eras: BTreeMap<_, _> = theirs.names.iter().map(|it| (&it.name, it.era)).collect();
        let is_name_lost =
            |it: &RevokedName| it.at > theirs.keys_until && eras.get(&it.name) < Some(&it.era);
        // Version 1 kept every key for good.
        let is_lost_for_good = |key: &KeyId| {
            if self.is_version_1() {
                is_lost(*key, self.issued_at)
            } else {
                !other.has_revoked(*key)
            }
        };
        own.keys.iter().any(|it| is_lost(it.key, it.at))
            || self.revoked.iter().any(is_lost_for_good)
            || own.serials.iter().any(is_serial_lost)
            || own.names.iter().any(is_name_lost)
    }

    /// The same with doubts, whoever has signed them.
    pub(crate) fn has_ends_for(&self, other: &Self) -> bool {
        let theirs = other.facts();
        self.has_revocations_for(other)
            || self.facts().doubts.has_news_for(&theirs.doubts, theirs.keys_until)
    }

    /// Whether `other` has lost that keys have aged out here. That is worth telling, but holds up no node.
    pub(super) fn has_aging_for(&self, other: &Self) -> bool {
        let (own, theirs) = (self.facts(), other.facts());
        // A ledger takes in no date that is after its loss.
        let is_same =
            |it: &Aging| it.era == own.position.era && it.until >= own.keys_until.min(it.signed_at);
        own.keys_until > theirs.keys_until
            && lineage::is_believed(&self.lineage, theirs.believed_from)
            && !theirs.agings.iter().any(is_same)
    }

    /// Whether `other` has lost a doubt, or an approval that it has room for.
    pub(crate) fn has_doubts_for(&self, other: &Facts) -> bool {
        // These may be a thief's work, which `other` has replaced.
        !other.disowns_more_than(self.facts())
            && self.facts().doubts.has_news_for(&other.doubts, other.keys_until)
    }

    /// The versions of services that `other` has lost.
    pub(crate) fn services_for(&self, other: &Facts) -> Vec<&Service> {
        let theirs: BTreeMap<_, _> =
            other.naming.services.iter().map(|it| (&it.name, it.since)).collect();
        self.facts()
            .naming
            .services
            .iter()
            .filter(|it| {
                it.since > theirs.get(&it.name).copied().unwrap_or(other.naming.ended_until)
            })
            .collect()
    }

    pub(crate) fn permits_for(&self, other: &StatementBody, facts: &Facts) -> Vec<&Permit> {
        let naming = &facts.naming;
        let theirs: BTreeMap<_, _> =
            naming.permits.iter().map(|it| ((it.root, &it.pattern), it.since)).collect();
        let is_lost = |it: &&Permit| {
            !other.revoked.contains(&it.root)
                && it.since
                    > theirs.get(&(it.root, &it.pattern)).copied().unwrap_or(naming.ended_until)
        };
        self.facts().naming.permits.iter().filter(is_lost).collect()
    }

    fn has_root_news_for(&self, other: &Self) -> bool {
        let Some((own, theirs)) = self
            .facts()
            .root
            .as_ref()
            .zip(other.facts().root.as_ref())
            .filter(|_| self.root_key() == other.root_key())
        else {
            return false;
        };
        let records: BTreeMap<_, _> =
            theirs.delegations.iter().map(|it| (it.id(), it.revoked_at.is_some())).collect();
        let is_lost = |it: &Delegation| {
            it.not_after >= theirs.aged_until
                && records
                    .get(&it.id())
                    .is_none_or(|is_revoked| it.revoked_at.is_some() && !is_revoked)
        };
        own.endorsed_at() > theirs.endorsed_at() || own.delegations.iter().any(is_lost)
    }

    fn has_bindings_for(&self, other: &Self) -> bool {
        let theirs: BTreeMap<_, _> =
            other.facts().bindings.iter().map(|it| (&it.name, it.since)).collect();
        let is_lost = |(name, it): (&Label, &Introduction)| {
            it.relation != Relation::Parent
                && !theirs.contains_key(name)
                && !other.introductions.contains_key(name)
                && !other.has_revoked(it.root)
        };
        self.facts()
            .bindings
            .iter()
            .any(|it| theirs.get(&it.name).is_none_or(|since| *since < it.since))
            || self.introduced().any(is_lost)
    }
}

fn is_secret_news(own: &SecretState, other: &Facts) -> bool {
    let theirs = other.standing_secret(own.tier);
    !own.is_ended
        && theirs.is_none_or(|it| {
            it.since < own.since || (it.tag == own.tag && own.is_suspended && !it.is_suspended)
        })
}
