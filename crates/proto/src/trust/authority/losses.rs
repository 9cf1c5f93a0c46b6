//! What an authority does about history that its ledger has lost, and whose word it takes for that.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    Authority, Draft,
    ca::{Ca, MissedCa},
};
use crate::{
    identity::{KeyId, PrivateKey, PublicKey, Time, TrustMode},
    trust::{
        CaConfig, Statement, TrustError, lineage,
        recovery_key::{self, KnownKey},
    },
    wire::{Backing, Rank, RankedKey, RecoveryKey, RecoveryKeys, Succession},
};

/// Leaves room among a statement's anchors.
const MAX_MISSED: usize = 32;

/// The last time that the ledger was restored, or found that it had stepped back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub era: u64,
    pub at: Time,
    /// A member last vouched for before this may have been revoked in a way that has aged out.
    pub doubts_before: Time,
    /// The oldest CA that can have signed anything which the ledger lacks.
    first_ca: u64,
    /// The order of the statement whose anchors are kept.
    newest_shown: Option<(Rank, u64)>,
    /// A member was revoked since, so no CA with unlisted leaves may come back.
    has_revoked: bool,
    /// Missed CAs that a successor has disowned. What they say of their own forebears contests nothing.
    disowned: BTreeSet<KeyId>,
}

/// While members report what they hold, before anyone is admitted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CatchUp {
    /// Nobody is expected, and nothing yet says that anybody is missing.
    pub admits_newcomers: bool,
}

/// Why a controller no longer leads its region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Stop {
    /// The restore with this number leads it.
    #[error(
        "another controller was restored for this region and leads it now, so this one has stopped admitting; shut it down or, if it should lead, stop it and run `meshjoin restore` here"
    )]
    Superseded(u64),
    /// Nodes know a CA with this number, and it does not.
    #[error(
        "nodes know a CA of this region that this controller lacks, so it has stopped admitting. Its ledger has stepped back, or a copy of it has run elsewhere; stop it and run `meshjoin restore` here, with --stolen if that copy is not yours"
    )]
    LacksCa(u64),
    /// It was restored with a recovery key that has been replaced.
    #[error(
        "the key file that this controller was restored with has been replaced, so nodes refuse it; stop it and run `meshjoin restore` here, with a backup that was taken with the new one"
    )]
    KeyReplaced,
    /// Two lines of CAs each say that the other is stolen.
    #[error(
        "two lines of this region's CAs each say that the other was stolen, so this controller has stopped admitting; stop it and run `meshjoin restore --stolen` here"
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

    pub(crate) fn set_stop(&mut self, stop: Stop) {
        self.stop = Some(stop);
        self.recheck_members();
    }

    pub(crate) fn note_rival(&mut self, now: Time) {
        self.rival_seen_at = Some(now);
    }

    pub fn has_met_rival(&self, now: Time, within: Duration) -> bool {
        self.rival_seen_at.is_some_and(|at| at.distance(now) < within)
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
            first_ca: self.first_believed_ca(),
            newest_shown: None,
            has_revoked: false,
        });
        for ca in &mut self.cas {
            ca.unlisted_until = Some(now + ca.longest_leaf);
        }
        self.edit().facts.position.era = era;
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
        (self.stop, self.rival_seen_at) = (None, None);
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

    /// Takes in the CAs and recovery keys of a believed statement.
    pub(crate) fn merge_lineage(
        &mut self,
        config: &CaConfig,
        shown: &Statement,
        now: Time,
    ) -> Result<(), TrustError> {
        let (theirs, is_same_restore) =
            (shown.facts(), shown.rank().restore == self.statement.rank().restore);
        let Draft { body, facts } = self.edit();
        body.generation = body.generation.max(shown.generation).min(u64::MAX / 2);
        let mut missed = BTreeSet::from_iter(facts.missed.drain(..));
        if let Some(first) =
            theirs.believed_from.filter(|it| Some(it.rank) > facts.believed_from.map(|it| it.rank))
        {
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
                .filter(|it| theirs.believed_from == first && it.rank.number <= highest),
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
        // A region that was very busy has aged keys out sooner.
        let aged = Some(shown.facts().keys_until.min(loss.at))
            .filter(|_| loss.doubts_before > Time::default());
        let doubts_before = loss.doubts_before.max(aged.unwrap_or_default());
        self.loss = Some(Loss {
            newest_shown: loss.newest_shown.max(Some(shown.order())),
            doubts_before,
            ..loss
        });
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
