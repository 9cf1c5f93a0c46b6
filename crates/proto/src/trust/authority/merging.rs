//! Takes the CAs and recovery keys of lost history into an authority.

use std::collections::{BTreeSet, HashSet};

use super::{
    Authority, Draft, Loss,
    ca::{Ca, MissedCa},
};
use crate::{
    identity::{PublicKey, Time, TrustMode},
    trust::{
        CaConfig, Statement, TrustError, lineage,
        recovery_key::{self, KnownKey},
    },
    wire::{Backing, RankedKey, RecoveryKey, RecoveryKeys},
};

/// Leaves room among a statement's anchors.
const MAX_MISSED: usize = 32;

impl Authority {
    /// Takes in the CAs and recovery keys of a believed statement.
    pub(crate) fn merge_lineage(
        &mut self,
        config: &CaConfig,
        shown: &Statement,
        now: Time,
    ) -> Result<(), TrustError> {
        let (theirs, is_same_restore) =
            (shown.facts(), shown.rank().restore == self.statement.rank().restore);
        self.note_if_misled(shown, now);
        let Draft { body, facts } = self.edit();
        body.generation = body.generation.max(shown.generation).min(u64::MAX / 2);
        let mut missed = BTreeSet::from_iter(facts.missed.drain(..));
        if let Some(first) = theirs.believed_from.filter(|_| theirs.disowns_more_than(facts)) {
            facts.believed_from = Some(first);
            missed.retain(|it| it.rank.restore > first.rank.restore);
        }
        let common = lineage::common(&body.lineage, &shown.lineage);
        let first = facts.believed_from;
        let places: Vec<_> = (0..shown.lineage.len()).collect();
        let start =
            places.partition_point(|at| !lineage::is_believed(&shown.lineage[..=*at], first));
        let ranked = lineage::ranks(&shown.lineage).zip(&shown.lineage).skip(common.max(start));
        missed.extend(ranked.map(|(rank, it)| RankedKey { rank, key: it.key.id() }));
        // Nothing proves these ranks, and the next restore must be above them.
        let highest = shown.rank().number.saturating_add(lineage::MAX_LEN as u64);
        missed.extend(
            theirs
                .missed
                .iter()
                .filter(|it| theirs.believed_from == first && it.rank.number <= highest)
                .filter(|it| it.rank.restore <= shown.rank().restore),
        );
        facts.missed = missed.into_iter().rev().take(lineage::MAX_LEN).rev().collect();
        merge_recovery_keys(&mut facts.recovery, &theirs.recovery, is_same_restore, now);
        if let Some(loss) = &mut self.loss {
            loss.disowned
                .extend(shown.lineage[common.min(start)..start].iter().map(|it| it.key.id()));
        }
        self.back_recovery_key()?;
        let lineage = self.body().lineage.clone();
        self.drop_own_cas(
            config,
            |ca| {
                lineage::up_to(&lineage, ca.key.public())
                    .is_some_and(|it| !lineage::is_believed(it, first))
            },
            now,
        )
    }

    fn note_if_misled(&mut self, shown: &Statement, now: Time) {
        let is_disowning = shown.facts().disowns_more_than(self.facts());
        let Some(loss) = &mut self.loss else { return };
        if is_disowning && loss.has_merged {
            loss.misled_at = Some(now);
        }
        loss.has_merged |= shown.has_news_for(&self.statement);
    }

    /// Keeps the leaves of lost history valid, for as long as one statement's CRLs list all that is revoked.
    pub(crate) fn merge_anchors(
        &mut self,
        config: &CaConfig,
        shown: &Statement,
        now: Time,
    ) -> Result<(), TrustError> {
        let Some(loss) = self.loss.clone().filter(|_| config.trust == TrustMode::RegionalCa) else {
            return Ok(());
        };
        let is_newest = Some(shown.order()) > loss.newest_shown;
        let is_whole = if is_newest {
            !self.statement.has_revocations_for(shown)
        } else {
            !shown.has_revocations_for(&self.statement)
        };
        let longest = shown.facts().lifetime().max(config.certificate_lifetime);
        for ca in self.cas.iter_mut().filter(|ca| ca.unlisted_until.is_some()) {
            ca.longest_leaf = ca.longest_leaf.max(longest);
            ca.unlisted_until = Some(loss.at + ca.longest_leaf);
        }
        self.loss = Some(Loss { newest_shown: loss.newest_shown.max(Some(shown.order())), ..loss });
        if !is_whole || loss.has_revoked {
            return self.drop_cas_with_unlisted_leaves(config, now);
        } else if !is_newest {
            return Ok(());
        }
        // Its CRLs say nothing of a CA on another branch, which may have signed for those that it revokes.
        let (has_revoked, horizon) = (shown.has_revocations_for(&self.statement), self.horizon);
        let is_retired = |ca: &Ca| {
            (lineage::contains(&shown.lineage, ca.key.id())
                || (has_revoked && ca.unlisted_until >= Some(horizon)))
                && shown.cas().all(|(_, key)| key != ca.key.public())
        };
        self.drop_own_cas(config, is_retired, now)?;
        let until = loss.at + longest;
        let is_missed = |((number, key), _): &((u64, PublicKey), _)| {
            until > now && self.believes(key.id()) && self.cas.iter().all(|ca| ca.number != *number)
        };
        let missed = shown.cas().zip(&shown.anchors).filter(is_missed).take(MAX_MISSED);
        self.missed_cas = missed
            .map(|((number, key), anchor)| MissedCa {
                number,
                key,
                strict: shown.strict_of(key).map(|(der, _)| der.clone()).collect(),
                jwt_key: shown
                    .facts()
                    .jwt_keys
                    .iter()
                    .find(|it| it.ca == key.id())
                    .map(|it| it.key),
                anchor: anchor.clone(),
                until,
            })
            .collect();
        self.edit();
        Ok(())
    }

    fn drop_own_cas(
        &mut self,
        config: &CaConfig,
        must_go: impl Fn(&Ca) -> bool,
        now: Time,
    ) -> Result<(), TrustError> {
        if self.cas.iter().any(&must_go) { self.replace_cas(config, must_go, now) } else { Ok(()) }
    }
}

/// A restore takes back what only a CA has claimed, so keys from before it are not merged.
fn merge_recovery_keys(
    own: &mut RecoveryKeys,
    shown: &RecoveryKeys,
    is_same_restore: bool,
    now: Time,
) {
    let common = own.keys.iter().zip(&shown.keys).take_while(|(a, b)| a.key == b.key).count();
    let is_news =
        is_same_restore && common < shown.keys.len() && own.keys.len() <= shown.keys.len();
    if let Some(last) = own.keys.last().cloned().filter(|_| is_news && common == 0) {
        // A first key counts at once, and these may be a thief's. So they are claims, which the own key takes back.
        let room = recovery_key::MAX_KEYS.saturating_sub(own.keys.len() + 1);
        let claims = shown.keys.iter().take(room).chain([&last]).map(|it| RecoveryKey {
            registered_at: now,
            handover: None,
            ..it.clone()
        });
        own.keys.extend(claims.filter(|_| room > 0));
    } else if is_news {
        let since: Vec<_> = own
            .keys
            .drain(common..)
            .filter(|it| shown.keys.iter().all(|other| other.key != it.key))
            .collect();
        for it in &shown.keys[common..] {
            let in_force = KnownKey::first_heard(own).in_force(now);
            let is_handed_over = it.handover.as_ref().is_some_and(|(old, _)| {
                [in_force, own.keys.last().map(|last| last.key)].contains(&Some(*old))
            });
            // A claim may be a thief's, so its wait starts when the region hears of it.
            let claim = RecoveryKey { registered_at: now, handover: None, ..it.clone() };
            own.keys.push(if is_handed_over { it.clone() } else { claim });
        }
        own.keys.extend(since);
        own.keys.truncate(recovery_key::MAX_KEYS);
    }
    let known: HashSet<_> = own.backings.iter().map(|it| (it.ca.id(), it.recovery_key)).collect();
    let is_wanted = |it: &&Backing| {
        !known.contains(&(it.ca.id(), it.recovery_key))
            && own.keys.iter().any(|key| key.key.id() == it.recovery_key)
    };
    // Half of the room is kept for CAs that are still to come.
    let room = (recovery_key::MAX_BACKINGS / 2).saturating_sub(own.backings.len());
    own.backings.extend(shown.backings.iter().filter(is_wanted).take(room).cloned());
}
