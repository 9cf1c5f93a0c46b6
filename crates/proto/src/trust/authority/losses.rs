//! What an authority does about history that its ledger has lost, and whose word it takes for that.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Authority, ca::Ca};
use crate::{
    identity::{KeyId, PrivateKey, Time, TrustMode},
    trust::{CaConfig, Statement, TrustError, lineage, recovery_key::KnownKey},
    wire::{Facts, Rank, RankedKey, RecoveryKeys, Succession},
};

/// The last time that the ledger was restored, or found that it had stepped back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub era: u64,
    pub at: Time,
    /// A member last vouched for before this may have been revoked in a way that has aged out.
    pub doubts_before: Time,
    /// How far the ledger itself had aged keys out by then.
    pub(super) keys_until: Time,
    /// The oldest CA that can have signed anything which the ledger lacks.
    pub(super) first_ca: u64,
    /// The order of the statement whose anchors are kept.
    pub(super) newest_shown: Option<(Rank, u64)>,
    /// A member was revoked since, so no CA with unlisted leaves may come back.
    pub(super) has_revoked: bool,
    /// Missed CAs that a successor has disowned. What they say of their own forebears contests nothing.
    pub(super) disowned: BTreeSet<KeyId>,
    /// A statement has had news for it since.
    pub(super) has_merged: bool,
    /// When it heard of a disowning that such a statement knew nothing of.
    pub(super) misled_at: Option<Time>,
}

/// While members report what they hold, before anyone is admitted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CatchUp {
    /// Nobody is expected, and nothing yet says that anybody is missing.
    pub admits_newcomers: bool,
}

/// Why a controller no longer leads its region. Nodes that it turns away show these words too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Stop {
    /// The restore with this number leads it.
    #[error(
        "another controller was restored for this region and leads it now, so this one has stopped admitting; shut it down or, if it should lead, stop it and run `meshjoin restore` on its machine"
    )]
    Superseded(u64),
    /// Nodes know a CA with this number, and it does not.
    #[error(
        "nodes know a CA of this region that this controller lacks, so it has stopped admitting. Its ledger has stepped back, or a copy of it has run elsewhere; stop it and run `meshjoin restore` on its machine, with --stolen if that copy is not yours"
    )]
    LacksCa(u64),
    /// It was restored with a recovery key that has been replaced.
    #[error(
        "the key file that this controller was restored with has been replaced, so nodes refuse it; stop it and run `meshjoin restore` on its machine, with a backup that was taken with the new one"
    )]
    KeyReplaced,
    /// Two lines of CAs each say that the other is stolen.
    #[error(
        "two lines of this region's CAs each say that the other was stolen, so this controller has stopped admitting; stop it and run `meshjoin restore --stolen` on its machine"
    )]
    Contested,
}

/// What to make of a statement of this region that someone has shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shown {
    Believed,
    /// Its CA may be in other hands.
    Doubted,
    Stop(Stop),
}

impl Authority {
    pub fn loss(&self) -> Option<&Loss> {
        self.loss.as_ref()
    }

    pub fn era(&self) -> u64 {
        self.facts().position.era
    }

    pub fn catch_up(&self) -> Option<CatchUp> {
        self.catch_up
    }

    pub(crate) fn set_catch_up(&mut self, catch_up: Option<CatchUp>) {
        self.catch_up = catch_up;
    }

    pub fn stop(&self) -> Option<Stop> {
        self.stop
    }

    /// `rival` is the other controller's statement, if that was shown.
    pub(crate) fn set_stop(&mut self, stop: Stop, rival: Option<&Statement>) {
        let Facts { keys, names, serials, .. } = self.facts();
        self.rival_lacks_revocations |= match stop {
            // Its backup may have been of any age, whatever it has learnt since.
            Stop::Superseded(_) => {
                keys.len() + names.len() + serials.len() + self.body().revoked.len() > 0
            }
            _ => rival.is_some_and(|it| self.statement.has_revocations_for(it)),
        };
        self.stop = Some(stop);
        self.recheck_members();
    }

    pub(crate) fn rival_lacks_revocations(&self) -> bool {
        self.rival_lacks_revocations
    }

    /// Whether the CAs from before the last loss have left for a revocation's sake.
    pub fn has_dropped_cas(&self) -> bool {
        self.statement.trust == TrustMode::RegionalCa
            && self.loss.as_ref().is_some_and(|it| it.has_revoked)
    }

    pub(crate) fn note_rival(&mut self, now: Time) {
        self.rival_seen_at = Some(now);
    }

    pub fn has_met_rival(&self, now: Time, within: Duration) -> bool {
        self.rival_seen_at.is_some_and(|at| at.distance(now) < within)
    }

    pub(crate) fn note_rotation(&mut self, is_witnessed: bool, now: Time) {
        self.unwitnessed_at = Some(now).filter(|_| !is_witnessed);
    }

    /// A loss noted since `before` came ahead of its unwitnessed rotation, so it casts no doubt on what that has made.
    pub(crate) fn backdate_loss(&mut self, before: &Self) {
        let is_new = self.era() > before.era();
        if let Some((loss, at)) = self.loss.as_mut().zip(before.unwitnessed_at).filter(|_| is_new) {
            loss.at = at;
            self.cas.clone_from(&before.cas);
        }
    }

    /// Whether this doubted statement may be its own, from before a step back that it had no way to notice.
    pub(crate) fn may_have_missed_loss(&self, shown: &Statement, now: Time) -> bool {
        self.unwitnessed_at.is_some_and(|at| now.distance(at) < self.keys_kept())
            && shown.rank().restore == self.statement.rank().restore
    }

    /// Whether it has lately taken in what may be a thief's work. Nodes enforce that by now, so only
    /// `restore --stolen` can undo it.
    pub fn was_misled(&self, now: Time) -> bool {
        self.loss.as_ref().and_then(|it| it.misled_at).is_some_and(|at| now < at + self.keys_kept())
    }

    /// The highest CA number that this controller has heard of, which a restore must be above.
    pub fn highest_number(&self) -> u64 {
        let heard = match self.stop {
            Some(Stop::Superseded(number) | Stop::LacksCa(number)) => number,
            _ => 0,
        };
        self.facts()
            .missed
            .iter()
            .map(|it| it.rank.number)
            .fold(self.newest_ca().max(heard), u64::max)
    }

    /// Notes that history is lost, of which something was signed in `era`.
    pub(crate) fn begin_era(&mut self, era: u64, is_long: bool, now: Time) {
        let era = now.seconds().max(era.max(self.era()).saturating_add(1));
        let before = self.loss.as_ref().map(|it| it.doubts_before).unwrap_or_default();
        let doubts_before = if is_long { before.max(now - self.keys_kept()) } else { before };
        let disowned = self.loss.as_ref().map(|it| it.disowned.clone()).unwrap_or_default();
        self.loss = Some(Loss {
            disowned,
            era,
            at: now,
            doubts_before,
            keys_until: self.facts().keys_until,
            first_ca: self.first_believed_ca(),
            newest_shown: None,
            has_revoked: false,
            has_merged: false,
            misled_at: self.loss.as_ref().and_then(|it| it.misled_at),
        });
        for ca in &mut self.cas {
            ca.unlisted_until = Some(now + ca.longest_leaf);
        }
        (self.edit().facts.position.era, self.unwitnessed_at) = (era, None);
        self.recheck_members();
    }

    /// Lets a restore believe the CAs from this one on, which its backup knew.
    pub(crate) fn believe_from(&mut self, ca: u64) {
        self.loss.iter_mut().for_each(|it| it.first_ca = it.first_ca.min(ca));
    }

    /// Makes a new CA lead the region, on the word of the recovery key, and above `highest`.
    pub fn recover(
        &mut self,
        config: &CaConfig,
        key: &PrivateKey,
        is_stolen: bool,
        highest: u64,
        now: Time,
    ) -> Result<(), TrustError> {
        let (recovery, own) = (&self.facts().recovery, key.public());
        let is_current = recovery.keys.last().is_some_and(|it| it.key == own)
            || KnownKey::first_heard(recovery).in_force(now) == Some(own);
        let at = recovery
            .keys
            .iter()
            .rposition(|it| it.key == own)
            .filter(|_| is_current)
            .ok_or(TrustError::NotRecoveryKey)?;
        // That takes back whatever only a CA has claimed since.
        self.edit().facts.recovery.keys.truncate(at + 1);
        let number = now.seconds().max(highest.max(self.highest_number()).saturating_add(1));
        (self.stop, self.rival_seen_at, self.rival_lacks_revocations) = (None, None, false);
        let ca = Ca::new(
            config,
            PrivateKey::generate()?,
            number,
            now,
            now + config.certificate_lifetime,
        )?;
        let entry =
            lineage::recover(self.statement.identity(), key, ca.key.public(), number, is_stolen)?;
        self.cas.retain(|ca| ca.is_usable(now));
        self.missed_cas.clear();
        self.push_ca(ca, entry, now)?;
        if is_stolen {
            self.loss.iter_mut().for_each(|it| it.misled_at = None);
            self.disown_older_cas(config, now)?;
            self.drop_disowned_cas();
        } else if self.issuing_ca(now).is_none() {
            self.issue_from_newest(now);
        }
        Ok(())
    }

    /// Goes with a revocation: a CA that may have signed a leaf which no CRL can list leaves the bundles.
    pub(crate) fn drop_cas_with_unlisted_leaves(
        &mut self,
        config: &CaConfig,
        now: Time,
    ) -> Result<(), TrustError> {
        let Some(loss) = &mut self.loss else { return Ok(()) };
        loss.has_revoked = true;
        let horizon = self.horizon;
        self.replace_cas(config, |ca| ca.unlisted_until.is_some_and(|until| until >= horizon), now)
    }

    fn first_believed_ca(&self) -> u64 {
        let oldest = self.cas.first().map_or(0, |ca| ca.number);
        self.loss.as_ref().map_or(oldest, |it| it.first_ca.min(oldest))
    }

    /// Whether this CA's vouchers count.
    pub fn believes(&self, ca: KeyId) -> bool {
        let (lineage, facts) = (&self.body().lineage, self.facts());
        match lineage.iter().rposition(|it| it.key.id() == ca).map(|at| &lineage[..=at]) {
            Some(line) => {
                lineage::rank(line).number >= self.first_believed_ca()
                    && lineage::is_believed(line, facts.believed_from)
            }
            None => facts.missed.iter().any(|it| it.key == ca),
        }
    }

    /// Whether a statement that is not believed may yet hold what the operator did in lost history.
    /// If not, only a thief would show it.
    pub(crate) fn may_have_lost(&self, shown: &Statement, now: Time) -> bool {
        let restore = lineage::last_restore(&self.body().lineage).and_then(|it| it.recovery);
        restore.is_some_and(|it| it.is_stolen && shown.rank().restore < it.number)
            || self.loss.as_ref().is_some_and(|it| now.distance(it.at) < self.keys_kept())
    }

    /// Whether this doubted statement is from a restore under a key file that has been replaced since,
    /// and a node that holds it takes no later one, for what that lacks.
    pub(crate) fn is_held_up_by(&self, shown: &Statement) -> bool {
        let (own, keys) = (&self.statement, &self.facts().recovery.keys);
        let restore =
            lineage::last_restore(&shown.lineage[lineage::common(&own.lineage, &shown.lineage)..]);
        restore.and_then(|it| it.recovery).is_some_and(|it| {
            it.number < own.rank().restore && keys.iter().any(|known| known.key == it.by)
        }) && shown.has_news_for(own)
    }

    /// Ends belief in all that came before the last restore, as `--stolen` would have.
    pub(crate) fn disown_cas_before_restore(
        &mut self,
        config: &CaConfig,
        now: Time,
    ) -> Result<(), TrustError> {
        if let Some(restore) = self.body().lineage.iter().rposition(|it| it.recovery.is_some()) {
            self.disown_cas_before(restore, config, now)?;
            self.drop_disowned_cas();
        }
        Ok(())
    }

    /// Whether a restore by this key would outrank this controller on its members.
    pub fn is_outranked_by(&self, entry: &Succession, recovery: &RecoveryKeys, now: Time) -> bool {
        let (own, known) = (&self.statement, KnownKey::first_heard(&self.facts().recovery));
        lineage::signed_recovery(own.identity(), entry).is_some_and(|it| {
            it.number >= own.rank().restore
                && !lineage::contains(&self.body().lineage, entry.key.id())
                && known.allows(it.by, recovery, now) == Some(true)
        })
    }

    /// `shown` must have this region's root.
    pub fn judge(&self, shown: &Statement, now: Time) -> Shown {
        let (own, facts, theirs) = (&self.body().lineage, self.facts(), shown.facts());
        let (rank, common) = (lineage::rank(own), lineage::common(own, &shown.lineage));
        let (known, newest) =
            (KnownKey::first_heard(&facts.recovery), self.cas.last().map(|ca| ca.key.id()));
        let foreign_restore = lineage::last_restore(&shown.lineage[common..]);
        if let Some(entry) = foreign_restore.filter(|_| shown.rank().restore >= rank.restore) {
            let is_backed = |newest| {
                known.key.is_none()
                    && lineage::leads_from(
                        shown.identity(),
                        newest,
                        &shown.lineage,
                        &theirs.recovery,
                    )
            };
            let wins =
                self.is_outranked_by(entry, &theirs.recovery, now) || newest.is_some_and(is_backed);
            return if wins {
                Shown::Stop(Stop::Superseded(shown.rank().number))
            } else {
                Shown::Doubted
            };
        }
        let restored_by = lineage::last_restore(own).and_then(|it| it.recovery).map(|it| it.by);
        let heir = theirs.recovery.keys.iter().fold(restored_by, |key, it| {
            if it.handover.as_ref().is_some_and(|(old, _)| Some(*old) == key) {
                Some(it.key)
            } else {
                key
            }
        });
        let is_replaced =
            heir.is_some_and(|heir| facts.recovery.keys.iter().all(|it| it.key != heir));
        if shown.rank().restore < rank.restore && restored_by == known.key && is_replaced {
            return Shown::Stop(Stop::KeyReplaced);
        }
        // An earlier restore, or successors of a CA that was live when history was lost.
        let is_genuine = match foreign_restore.and_then(|it| it.recovery) {
            Some(restore) => {
                Some(restore.by) == known.in_force(now) || Some(restore.by) == restored_by
            }
            None => lineage::rank(&own[..common]).number >= self.first_believed_ca(),
        };
        if !is_genuine {
            Shown::Doubted
        } else if !lineage::is_believed(&shown.lineage, facts.believed_from) {
            let is_adopted = |first: RankedKey| !lineage::contains(own, first.key);
            let contests = |(first, other): (RankedKey, RankedKey)| {
                is_adopted(first)
                    && other.rank.restore == first.rank.restore
                    && lineage::contains(&shown.lineage[common..], other.key)
                    && !self.loss.as_ref().is_some_and(|it| it.disowned.contains(&other.key))
            };
            if facts.believed_from.zip(theirs.believed_from).is_some_and(contests) {
                Shown::Stop(Stop::Contested)
            } else {
                Shown::Doubted
            }
        } else if common < shown.lineage.len() && shown.rank().restore == rank.restore {
            Shown::Stop(Stop::LacksCa(shown.rank().number))
        } else {
            Shown::Believed
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{East, start};

    #[test]
    fn a_restore_may_have_lacked_any_revocation_and_a_branch_only_what_it_does_not_show() {
        let (east, now, key) = (East::new(), start().time, KeyId([1; 20]));
        let before = Authority::clone(&east.ledger().authority);
        let (mut agent_out, mut region_out) = (before.clone(), before.clone());
        agent_out.revoke_key(key, false, now);
        region_out.revoke_for_good(key);
        let lacks = |own: &Authority, stop, rival: &Authority| {
            let mut own = own.clone();
            own.set_stop(stop, Some(rival.statement()));
            own.rival_lacks_revocations()
        };
        assert!(!lacks(&before, Stop::Superseded(1), &before));
        for mut own in [agent_out, region_out] {
            own.publish(0, 1, now).unwrap();
            assert!(lacks(&own, Stop::Superseded(1), &own));
            assert!(lacks(&own, Stop::LacksCa(1), &before));
            assert!(!lacks(&own, Stop::LacksCa(1), &own));
        }
    }
}
