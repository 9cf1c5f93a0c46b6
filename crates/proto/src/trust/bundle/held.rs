//! All that a node holds about one region.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{displaced::Displaced, steps::Steps};
use crate::{
    identity::{PublicKey, Time},
    trust::{Statement, TrustError, authority::KEYS_KEPT, lineage, recovery_key::KnownKey},
    wire::{RecoveryKeys, SignedStatement, StatementBody, Succession},
};

/// A region's statement, and what the node has learnt about who may sign the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub statement: Statement,
    #[serde(default)]
    pub recovery_key: KnownKey,
    /// A restore whose controller the node has met, and whose statement it has yet to get.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outranked_by: Option<Succession>,
    /// An older statement with something that the region has lost, on its way there.
    #[serde(default, alias = "witnesses", skip_serializing_if = "Vec::is_empty")]
    in_transit: Vec<Statement>,
    #[serde(default, skip_serializing_if = "Displaced::is_empty")]
    displaced: Displaced,
    /// It was of version 1 when this node, of a later one, first heard of it.
    /// Anyone who introduces a region could arrange that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) came_outdated: bool,
    /// The bundle's revision when this last changed.
    #[serde(skip)]
    pub(super) changed_at: u64,
    #[serde(skip)]
    pub(super) steps: Steps,
}

/// The bundle's next revision, and whether its node passes statements on.
#[derive(Clone, Copy)]
pub(super) struct Revision {
    pub number: u64,
    pub is_relayed: bool,
}

impl Held {
    pub(super) fn new(statement: Statement, changed_at: u64) -> Self {
        let recovery_key = KnownKey::first_heard(&statement.facts().recovery);
        Self {
            came_outdated: statement.is_version_1(),
            statement,
            recovery_key,
            outranked_by: None,
            in_transit: Vec::new(),
            displaced: Displaced::default(),
            changed_at,
            steps: Steps::starting_at(changed_at),
        }
    }

    pub fn in_transit(&self) -> &[Statement] {
        &self.in_transit
    }

    /// Older statements, whose revocations the region's restored controller should hear of.
    pub fn displaced(&self) -> impl Iterator<Item = &Statement> {
        self.displaced.for_region_at(&self.statement)
    }

    /// Whether `offered` is of this region, and comes after the statement that is held.
    pub fn is_older_than(&self, offered: &SignedStatement) -> bool {
        let StatementBody { lineage, generation, .. } = &offered.body;
        lineage.first() == self.statement.lineage.first()
            && (lineage::rank(lineage), *generation) > self.statement.order()
    }

    /// Whether a restore has said that the CAs in the statement may be stolen.
    pub(super) fn is_stolen(&self) -> bool {
        self.outranked_by.as_ref().and_then(|it| it.recovery).is_some_and(|it| it.is_stolen)
    }

    /// The number of the last restore that the node has heard of.
    pub fn last_restore(&self) -> u64 {
        let heard = self.outranked_by.as_ref().and_then(|it| it.recovery);
        heard.map_or(self.statement.rank().restore, |it| it.number)
    }

    /// Whether the newest CA of a verified lineage with this root may lead the region.
    pub fn check_succession(
        &self,
        lineage: &[Succession],
        recovery: &RecoveryKeys,
        now: Time,
    ) -> Result<(), TrustError> {
        let held = &self.statement;
        match lineage::last_restore(lineage).and_then(|it| it.recovery) {
            _ if lineage::rank(lineage).restore < self.last_restore() => Err(TrustError::Fork),
            Some(restore) if restore.number > held.rank().restore => {
                let is_backed = || {
                    lineage::leads_from(held.identity(), held.newest_key().id(), lineage, recovery)
                };
                let is_allowed =
                    self.recovery_key.allows(restore.by, recovery, now).unwrap_or_else(is_backed);
                is_allowed.then_some(()).ok_or(TrustError::NotRecoveryKey)
            }
            _ if lineage::common(lineage, &held.lineage) == held.lineage.len() => Ok(()),
            _ => Err(TrustError::Fork),
        }
    }

    /// The key of a restore that is refused here, if the region's CA has named it while this node was
    /// away. That is as much as `--lost-key` needs, and waits as long.
    pub(crate) fn missed_claim(
        &self,
        lineage: &[Succession],
        recovery: &RecoveryKeys,
        now: Time,
    ) -> Option<PublicKey> {
        let (held, by) = (&self.statement, lineage::last_restore(lineage)?.recovery?.by);
        let is_new = !self.recovery_key.awaits(by)
            && held.facts().recovery.keys.iter().all(|it| it.key != by);
        (is_new
            && now.is_plausible()
            && self.outranked_by.is_none()
            && lineage::leads_from(held.identity(), held.newest_key().id(), lineage, recovery))
        .then_some(by)
    }

    /// Takes what is new in a statement with this region's name and root. Returns whether any was.
    pub(super) fn update(
        &mut self,
        offered: &Arc<SignedStatement>,
        revision: Revision,
        now: Time,
    ) -> Result<bool, TrustError> {
        if self.in_transit.iter().chain([&self.statement]).any(|it| it.signed() == offered) {
            return Ok(false);
        }
        let (offered, held) =
            (Statement::verify(offered.clone(), &self.statement.lineage)?, &self.statement);
        if offered.order() > held.order() {
            // Its anchors would bind only DNS names.
            if offered.is_version_1() && !held.is_version_1() {
                let fault = "it is of version 1, and follows one of a later version";
                return Err(TrustError::Statement(fault));
            }
            let (lineage, recovery) = (&offered.lineage, &offered.facts().recovery);
            match self.check_succession(lineage, recovery, now) {
                Err(TrustError::NotRecoveryKey)
                    if let Some(key) = self.missed_claim(lineage, recovery, now) =>
                {
                    self.recovery_key = self.recovery_key.with_claim(key, now);
                    return Ok(true);
                }
                checked => checked?,
            }
            // Its CRLs would let a revoked member in. The held one goes back to the region instead.
            if held.has_news_for(&offered) {
                return Ok(false);
            }
            self.displaced.follow(held, &offered, revision.is_relayed, now);
            // The region's next statement may come before this has left.
            let unsent = self.in_transit.iter().filter(|it| now < it.issued_at + KEYS_KEPT);
            let witness = (unsent.chain([held]))
                .find(|it| revision.is_relayed && it.has_aging_for(&offered))
                .cloned();
            self.replace(offered, revision, now);
            self.in_transit.extend(witness);
        } else if revision.is_relayed
            && !self.in_transit.iter().any(|it| it.has_news_for(held))
            && offered.has_news_for(held)
            && self.is_recent(&offered)
        {
            (self.in_transit, self.changed_at) = (vec![offered], revision.number);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// An older CA of the same line may be in a thief's hands, and is not worth the room.
    fn is_recent(&self, older: &Statement) -> bool {
        older.rank().restore < self.statement.rank().restore
            || older.newest_key() == self.statement.newest_key()
    }

    pub(super) fn replace(&mut self, next: Statement, revision: Revision, now: Time) {
        if revision.is_relayed {
            self.steps.add(&self.statement, &next, revision.number);
        }
        let known = self.recovery_key.follow(&next.facts().recovery, now);
        // A clock that is not set would shorten a claim's wait, so that starts with a later statement.
        let claim =
            known.claim.filter(|it| now.is_plausible() || self.recovery_key.claim == Some(*it));
        self.recovery_key = KnownKey { claim, ..known };
        self.outranked_by
            .take_if(|it| it.recovery.is_some_and(|it| it.number <= next.rank().restore));
        // Whoever still has news refuses the next statement, and so sends it again.
        (self.statement, self.in_transit, self.changed_at) = (next, Vec::new(), revision.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        testing::{East, key_ids, start},
        trust::{Authority, MAX_KEYS},
    };

    #[test]
    fn a_statement_that_has_aged_more_is_relayed_until_its_region_has_heard_or_one_has_news() {
        let (now, revision) = (start().time, Revision { number: 1, is_relayed: true });
        let before = Authority::clone(&East::new().ledger().authority);
        let next = |authority: &mut Authority| {
            authority.touch();
            authority.publish(1, 1, now).unwrap();
            authority.statement().clone()
        };
        let (mut busy, mut other, mut reverted) = (before.clone(), before.clone(), before);
        key_ids(0..MAX_KEYS + 1).into_iter().for_each(|key| busy.revoke_key(key, true, now));
        other.revoke_for_good(key_ids(0..1)[0]);
        let (busy, other) = (next(&mut busy), next(&mut other));
        let mut held = Held::new(busy.clone(), 0);
        reverted.begin_era(0, false, now);
        next(&mut reverted);
        for _ in 0..2 {
            assert!(held.update(next(&mut reverted).signed(), revision, now).unwrap());
            assert!(held.in_transit == [busy.clone()]);
        }

        let mut told = held.clone();
        told.update(other.signed(), revision, now).unwrap();
        assert!(told.in_transit == [other]);
        reverted.merge_agings(&busy);
        held.update(next(&mut reverted).signed(), revision, now).unwrap();
        assert!(held.in_transit.is_empty());
    }
}
