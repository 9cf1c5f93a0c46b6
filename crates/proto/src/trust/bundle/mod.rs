//! The regions that a node trusts: its own, and those that a chain of introductions leads to.

pub(super) mod held;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{Statement, TrustError};
use crate::{
    identity::{KeyId, Label, TrustMode},
    wire::{Fingerprint, Relation, SignedStatement},
};

pub use held::Held;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    home: Held,
    others: BTreeMap<Label, Held>,
    /// Whether this node is home's controller, which takes no statement about home from anyone.
    is_author: bool,
    /// Counts changes since this process started.
    #[serde(skip)]
    revision: u64,
    /// Counts the times that a region was dropped.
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

/// How a region is reached from home.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// The neighbour to go through, which may be the region itself.
    pub via: Label,
    pub introducer: Label,
    /// What it is to its introducer.
    pub relation: Relation,
}

#[derive(Default)]
struct Reach {
    routes: HashMap<Label, Route>,
    /// Every name and root that a reached region vouches for, held or not.
    vouched: HashSet<(Label, KeyId)>,
}

impl Bundle {
    pub fn new(home: Statement, is_author: bool) -> Self {
        Self {
            home: Held::new(home, 0),
            others: BTreeMap::new(),
            is_author,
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

    /// Home first.
    pub fn regions(&self) -> impl Iterator<Item = &Held> {
        std::iter::once(&self.home).chain(self.others.values())
    }

    /// Direct trust reaches only neighbours. Controllers hold the rest just to route messages.
    pub fn trusts(&self, region: &Label) -> bool {
        let home = &self.home.statement;
        home.trust == TrustMode::RegionalCa
            || home.region == *region
            || home.introductions.contains_key(region)
    }

    pub fn trusted(&self) -> impl Iterator<Item = &Held> {
        self.regions().filter(|held| self.trusts(&held.statement.region))
    }

    pub fn is_revoked_anywhere(&self, key: KeyId) -> bool {
        self.regions().any(|held| held.has_revoked(key))
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn removals(&self) -> u64 {
        self.removals
    }

    pub fn changed_since(&self, revision: Option<u64>) -> impl Iterator<Item = &Held> {
        self.regions().filter(move |held| revision.is_none_or(|it| held.changed_at > it))
    }

    pub fn fingerprints(&self) -> Vec<(Label, Fingerprint)> {
        self.regions().map(|held| (held.statement.region.clone(), held.fingerprint())).collect()
    }

    /// For the author: replaces home's statement with the one that its ledger now holds.
    pub fn publish(&mut self, statement: Statement) {
        if self.home.statement != statement {
            self.revision += 1;
            self.home = Held::new(statement, self.revision);
            self.prune();
        }
    }

    /// For an agent that roams: makes another region of the bundle its home.
    pub(crate) fn move_home(&mut self, region: &Label) {
        if let Some(new) = self.others.remove(region) {
            let old = std::mem::replace(&mut self.home, new);
            self.others.insert(old.statement.region.clone(), old);
            self.revision += 1;
            self.prune();
        }
    }

    /// Takes what is new in statements from a neighbour, in any order.
    pub fn merge(&mut self, mut offered: Vec<Arc<SignedStatement>>) -> Merge {
        let mut merge = Merge::default();
        loop {
            // Each round can bring the introductions that the next one needs.
            let (before, vouched) = (self.revision, self.prune().vouched);
            offered.retain(|statement| {
                let body = &statement.body;
                let Some(root) = body.lineage.first().map(|it| it.key.id()) else { return false };
                let is_wanted = match self.get(&body.region) {
                    Some(held) => held.statement.root() == root,
                    None => vouched.contains(&(body.region.clone(), root)),
                };
                // One bad statement ends a region's turn, which bounds the checks that a frame can cost.
                let has_failed = merge.refused.iter().any(|(region, _)| *region == body.region);
                if is_wanted
                    && !has_failed
                    && let Err(error) = self.take(statement, &mut merge)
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
        merge: &mut Merge,
    ) -> Result<(), TrustError> {
        let (body, home) = (&offered.body, &self.home.statement);
        let revision = self.revision + 1;
        if body.domain != home.domain || body.trust != home.trust {
            return Err(TrustError::Statement("it is of another domain or trust mode"));
        }
        let held = if body.region != home.region {
            self.others.get_mut(&body.region)
        } else if self.is_author {
            merge.own.extend((offered != home.signed()).then(|| offered.clone()));
            return Ok(());
        } else {
            Some(&mut self.home)
        };
        if let Some(held) = held {
            if !held.update(offered)? {
                return Ok(());
            }
            held.changed_at = revision;
        } else {
            let statement = Statement::verify(offered.clone(), &[])?;
            self.others.insert(body.region.clone(), Held::new(statement, revision));
        }
        self.revision = revision;
        Ok(())
    }

    fn prune(&mut self) -> Reach {
        let (reach, before) = (self.reach(None), self.others.len());
        self.others.retain(|name, _| reach.routes.contains_key(name));
        if self.others.len() != before {
            self.removals += 1;
            self.revision += 1;
        }
        reach
    }

    /// Walks the introductions outward from home, or only through the neighbour `via`.
    fn reach(&self, via: Option<&Label>) -> Reach {
        let mut reach = Reach::default();
        let home = &self.home.statement;
        if home.trust == TrustMode::Direct && !self.is_author {
            return reach;
        }
        // What home or its parent has withdrawn is gone, whoever else still vouches for it.
        let parents = self.home.introductions().filter(|(_, it)| it.relation == Relation::Parent);
        let judges: Vec<_> =
            parents.filter_map(|(name, _)| self.others.get(name)).chain([&self.home]).collect();
        let mut followed = HashSet::new();
        let mut queue = VecDeque::from([(&self.home, None)]);
        while let Some((introducer, first_hop)) = queue.pop_front() {
            for (name, introduction) in introducer.introductions() {
                let is_followed = match first_hop {
                    None => via.is_none_or(|via| via == name),
                    Some(_) => introduction.relation != Relation::Parent,
                };
                if !is_followed || judges.iter().any(|it| it.has_revoked(introduction.root)) {
                    continue;
                }
                reach.vouched.insert((name.clone(), introduction.root));
                let held =
                    self.others.get(name).filter(|it| it.statement.root() == introduction.root);
                let Some(held) = held else { continue };
                let hop: &Label = first_hop.unwrap_or(name);
                reach.routes.entry(name.clone()).or_insert_with(|| Route {
                    via: hop.clone(),
                    introducer: introducer.statement.region.clone(),
                    relation: introduction.relation,
                });
                // Only globals introduce others. What a plain region says about them is ignored.
                if introduction.relation != Relation::Child && followed.insert(name) {
                    queue.push_back((held, Some(hop)));
                }
            }
        }
        reach
    }

    /// The shortest way to each other region.
    pub fn routes(&self) -> HashMap<Label, Route> {
        self.reach(None).routes
    }

    /// The regions that can be reached through one neighbour, itself included.
    pub fn behind(&self, neighbour: &Label) -> HashSet<Label> {
        self.reach(Some(neighbour)).routes.into_keys().collect()
    }

    /// Names that some global binds to another lineage than the one held.
    pub fn disputed_names(&self) -> BTreeSet<Label> {
        let is_disputed = |(name, root): &(Label, KeyId)| {
            self.get(name).is_some_and(|it| it.statement.root() != *root)
        };
        self.reach(None).vouched.into_iter().filter(is_disputed).map(|(name, _)| name).collect()
    }

    /// The globals other than home whose word counts.
    pub(crate) fn other_globals(&self) -> Vec<&Held> {
        let globals =
            self.routes().into_iter().filter(|(_, route)| route.relation != Relation::Child);
        globals.filter_map(|(name, _)| self.others.get(&name)).collect()
    }
}
