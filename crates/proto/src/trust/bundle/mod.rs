//! The regions that a node trusts: its own, and those that a chain of introductions leads to.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use held::Revision;
use serde::{Deserialize, Serialize};

use super::{Statement, TrustError};
use crate::{
    identity::{KeyId, Label, PublicKey, Time, TrustMode},
    trust::recovery_key::KnownKey,
    wire::{Fingerprint, SignedStatement, Succession},
};

mod anchors;
mod displaced;
mod held;
mod reach;
mod steps;

pub use anchors::Chain;
pub use held::Held;
pub use reach::Route;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    home: Held,
    others: BTreeMap<Label, Held>,
    /// Regions that are not trusted, but may be again. Their lineage must not step back meanwhile.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    dropped: BTreeMap<Label, Held>,
    /// Which other global has withdrawn whom, as far as that counts here.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    withdrawals: BTreeSet<(Label, Label)>,
    /// Whether this node is home's controller, which takes no statement about home from anyone.
    is_author: bool,
    /// This agent was told that it is out, so it would hear of no revocation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_cut_off: bool,
    /// Counts changes since this process started.
    #[serde(skip)]
    revision: u64,
    /// Counts the times that a region was dropped or taken back.
    #[serde(skip)]
    removals: u64,
}

/// What a merge could not simply take.
#[derive(Debug, Default)]
pub struct Merge {
    pub refused: Vec<(Label, TrustError)>,
    /// Unchecked statements about the author's own region that are not its present one.
    pub own: Vec<Arc<SignedStatement>>,
}

impl Bundle {
    pub fn new(home: Statement, is_author: bool) -> Self {
        let (others, dropped, withdrawals) = Default::default();
        Self {
            home: Held::new(home, 0),
            others,
            dropped,
            withdrawals,
            is_author,
            is_cut_off: false,
            revision: 0,
            removals: 0,
        }
    }

    pub fn home(&self) -> &Held {
        &self.home
    }

    pub fn get(&self, region: &Label) -> Option<&Held> {
        self.others.get(region).or((*region == self.home.statement.region).then_some(&self.home))
    }

    /// What is known of the region with this name and root, even if it is no longer trusted.
    pub fn last_known(&self, region: &Label, root: KeyId) -> Option<&Held> {
        self.any(region).filter(|it| it.statement.root() == root)
    }

    fn any(&self, region: &Label) -> Option<&Held> {
        self.get(region).or_else(|| self.dropped.get(region))
    }

    /// Home first.
    pub fn regions(&self) -> impl Iterator<Item = &Held> {
        std::iter::once(&self.home).chain(self.others.values())
    }

    /// What neighbours are told: also the statements of dropped globals whose withdrawals count.
    pub fn shared(&self) -> impl Iterator<Item = &Held> {
        let counts =
            |(name, _): &(&Label, &Held)| self.withdrawals.iter().any(|(by, _)| by == *name);
        self.regions().chain(self.dropped.iter().filter(counts).map(|(_, held)| held))
    }

    /// Direct trust reaches only neighbours. Controllers hold the rest just to route messages.
    pub fn trusts(&self, region: &Label) -> bool {
        let home = &self.home.statement;
        let is_in_reach = home.trust == TrustMode::RegionalCa
            || home.region == *region
            || home.introductions.contains_key(region);
        is_in_reach && !self.is_cut_off && self.get(region).is_some_and(|it| !it.is_stolen())
    }

    pub fn trusted(&self) -> impl Iterator<Item = &Held> {
        self.regions().filter(|held| self.trusts(&held.statement.region))
    }

    pub fn is_revoked_anywhere(&self, key: KeyId) -> bool {
        self.regions().any(|held| held.statement.has_revoked(key))
    }

    /// Whether another global's withdrawal of this region counts here.
    pub fn is_withdrawn(&self, region: &Label) -> bool {
        self.withdrawals.iter().any(|(_, of)| of == region)
    }

    /// The globals that have withdrawn each other, both of which are dropped.
    pub fn mutual_withdrawals(&self) -> impl Iterator<Item = &(Label, Label)> {
        self.withdrawals
            .iter()
            .filter(|(by, of)| by < of && self.withdrawals.contains(&(of.clone(), by.clone())))
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn removals(&self) -> u64 {
        self.removals
    }

    pub fn changed_since(&self, revision: Option<u64>) -> impl Iterator<Item = &Held> {
        self.shared().filter(move |held| revision.is_none_or(|it| held.changed_at > it))
    }

    pub fn fingerprints(&self) -> Vec<(Label, Fingerprint)> {
        self.shared()
            .map(|held| (held.statement.region.clone(), held.statement.fingerprint()))
            .collect()
    }

    fn next_revision(&self) -> Revision {
        Revision { number: self.revision + 1, is_relayed: self.is_author }
    }

    /// For the author: replaces home's statement with the one that its ledger now holds.
    pub fn publish(&mut self, statement: Statement) {
        if self.home.statement != statement {
            let recovery_key = KnownKey::first_heard(&statement.facts().recovery);
            self.home.replace(statement, self.next_revision(), Time::default());
            self.home.recovery_key = recovery_key;
            self.revision += 1;
            self.prune();
        }
    }

    /// For an agent that roams: makes another region of the bundle its home.
    pub(crate) fn move_home(&mut self, region: &Label) {
        if let Some(new) = self.others.remove(region).or_else(|| self.dropped.remove(region)) {
            let old = std::mem::replace(&mut self.home, new);
            self.others.insert(old.statement.region.clone(), old);
            self.revision += 1;
            self.prune();
        }
    }

    pub(crate) fn set_cut_off(&mut self, is_cut_off: bool) {
        self.revision +=
            u64::from(std::mem::replace(&mut self.is_cut_off, is_cut_off) != is_cut_off);
    }

    fn any_mut(&mut self, region: &Label) -> Option<&mut Held> {
        if *region == self.home.statement.region {
            Some(&mut self.home)
        } else {
            self.others.get_mut(region).or(self.dropped.get_mut(region))
        }
    }

    /// See [`Held::missed_claim`].
    pub(crate) fn note_claim(&mut self, region: &Label, key: PublicKey, now: Time) {
        if let Some(held) = self.any_mut(region) {
            held.recovery_key = held.recovery_key.with_claim(key, now);
        }
    }

    /// Notes a verified restore, after which no earlier controller of that region is a parent.
    pub(crate) fn outrank(&mut self, region: &Label, restore: Succession) {
        let held = self.any_mut(region);
        if let Some(held) =
            held.filter(|held| restore.recovery.is_some_and(|it| it.number > held.last_restore()))
        {
            // It also ends a claim that was waiting.
            held.recovery_key = KnownKey { key: restore.recovery.map(|it| it.by), claim: None };
            held.outranked_by = Some(restore);
            self.revision += 1;
        }
    }

    /// Takes what is new in statements from a neighbour, in any order.
    pub fn merge(&mut self, mut offered: Vec<Arc<SignedStatement>>, now: Time) -> Merge {
        let mut merge = Merge::default();
        loop {
            // Each round can bring the introductions that the next one needs.
            let (before, vouched) = (self.revision, self.prune());
            offered.retain(|statement| {
                let body = &statement.body;
                let Some(root) = body.lineage.first().map(|it| it.key.id()) else { return false };
                let is_wanted = self.last_known(&body.region, root).is_some()
                    || (self.get(&body.region).is_none()
                        && vouched.contains(&(body.region.clone(), root)));
                // One bad statement ends a region's turn, which bounds the checks that a frame can cost.
                let has_failed = merge.refused.iter().any(|(region, _)| *region == body.region);
                if is_wanted
                    && !has_failed
                    && let Err(error) = self.take(statement, root, &mut merge, now)
                {
                    merge.refused.push((body.region.clone(), error));
                }
                !is_wanted
            });
            if self.revision == before {
                return merge;
            }
        }
    }

    fn take(
        &mut self,
        offered: &Arc<SignedStatement>,
        root: KeyId,
        merge: &mut Merge,
        now: Time,
    ) -> Result<(), TrustError> {
        let (body, home, revision) = (&offered.body, &self.home.statement, self.next_revision());
        if body.domain != home.domain || body.trust != home.trust {
            return Err(TrustError::Statement("it is of another domain or trust mode"));
        }

        let held = if body.region != home.region {
            self.others.get_mut(&body.region).or(self.dropped.get_mut(&body.region))
        } else if self.is_author {
            merge.own.extend((offered != home.signed()).then(|| offered.clone()));
            return Ok(());
        } else {
            Some(&mut self.home)
        };
        if let Some(held) = held.filter(|it| it.statement.root() == root) {
            if !held.update(offered, revision, now)? {
                return Ok(());
            }
        } else {
            let statement = Statement::verify(offered.clone(), &[])?;
            self.dropped.remove(&body.region);
            self.others.insert(body.region.clone(), Held::new(statement, revision.number));
        }
        self.revision = revision.number;
        Ok(())
    }
}
