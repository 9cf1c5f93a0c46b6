//! Which regions count: where the introductions lead, and whose withdrawals hold.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Bundle, Held, steps::Steps};
use crate::{
    identity::{KeyId, Label, TrustMode},
    trust::{Statement, bundle::VecDeque},
    wire::{Introduction, Relation},
};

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

/// Who has withdrawn whom.
type Withdrawals = BTreeSet<(Label, Label)>;

impl Bundle {
    /// Sorts the regions into those that count, those that may again, and those to forget.
    /// Returns the names and roots that are vouched for.
    pub(super) fn prune(&mut self) -> HashSet<(Label, KeyId)> {
        let withdrawals = self.withdrawals_in_force();
        let (reach, home) = (self.reach(None, &withdrawals), &self.home.statement);
        // What is held of one that waits for `approve` may be all that is left of its history.
        let waiting: HashSet<_> = self
            .regions()
            .flat_map(|it| &it.statement.facts().bindings)
            .filter(|it| it.is_held)
            .map(|it| it.name.clone())
            .collect();
        let is_kept = |name: &Label, held: &Held| {
            let root = held.statement.root();
            let was_neighbour = home.facts().binding(name).is_some()
                && !home.introductions.contains_key(name)
                && !home.has_revoked(root);
            reach.vouched.contains(&(name.clone(), root))
                || waiting.contains(name)
                || (self.is_author && was_neighbour)
                || withdrawals.iter().any(|(by, _)| by == name)
        };
        let out: Vec<_> =
            self.others.extract_if(.., |name, _| !reach.routes.contains_key(name)).collect();
        let back: Vec<_> =
            self.dropped.extract_if(.., |name, _| reach.routes.contains_key(name)).collect();
        let has_changed = !out.is_empty() || !back.is_empty() || withdrawals != self.withdrawals;
        self.dropped.extend(out);
        self.dropped.retain(|name, held| is_kept(name, held));
        if has_changed {
            (self.removals, self.revision) = (self.removals + 1, self.revision + 1);
        }
        for (name, mut held) in back {
            (held.changed_at, held.steps) = (self.revision, Steps::starting_at(self.revision));
            self.others.insert(name, held);
        }
        self.withdrawals = withdrawals;
        reach.vouched
    }

    /// One that counted goes on counting for as long as it is made. A new one counts only from a
    /// global that is not dropped, so two that come at once against each other both do.
    fn withdrawals_in_force(&self) -> Withdrawals {
        let (all, parent) = (self.reach(None, &Withdrawals::new()), self.home.statement.parent());
        let statement = |name: &Label| self.any(name).map(|it| &it.statement);
        let mut made = Withdrawals::new();
        for (by, _) in all.routes.iter().filter(|(_, route)| route.relation != Relation::Child) {
            let Some(judge) = statement(by).filter(|it| !it.revoked.is_empty()) else { continue };
            let is_withdrawn = |of: &&Label| {
                let may =
                    |it: &Statement| Some(*of) != parent && it.parent().is_none_or(|own| own == by);
                *of != by
                    && statement(of).is_some_and(|it| judge.revoked.contains(&it.root()) && may(it))
            };
            made.extend(all.routes.keys().filter(is_withdrawn).map(|of| (by.clone(), of.clone())));
        }
        let kept: Withdrawals = made.intersection(&self.withdrawals).cloned().collect();
        if kept.len() < made.len() {
            let counting = self.reach(None, &kept).routes;
            made.retain(|it| kept.contains(it) || counting.contains_key(&it.0));
        }
        made
    }

    /// Walks the introductions outward from home, or only through the neighbour `via`.
    fn reach(&self, via: Option<&Label>, withdrawals: &Withdrawals) -> Reach {
        let (mut reach, home) = (Reach::default(), &self.home.statement);
        if home.trust == TrustMode::Direct && !self.is_author {
            return reach;
        }
        // What home or its parent has withdrawn is gone, whoever else still vouches for it.
        let parent =
            home.parent().and_then(|name| self.last_known(name, home.introductions[name].root));
        let judges: Vec<_> = parent.map(|it| &it.statement).into_iter().chain([home]).collect();
        let mut followed = HashSet::new();
        let mut queue = VecDeque::from([(home, None)]);
        while let Some((introducer, first_hop)) = queue.pop_front() {
            for (name, &Introduction { root, relation }) in introducer.introduced() {
                let is_followed = match first_hop {
                    None => via.is_none_or(|via| via == name),
                    Some(_) => relation != Relation::Parent,
                };
                if !is_followed || judges.iter().any(|it| it.revoked.contains(&root)) {
                    continue;
                }
                reach.vouched.insert((name.clone(), root));
                let held = self.last_known(name, root).filter(|_| *name != home.region);
                let Some(Held { statement, .. }) = held else { continue };
                let has_moved = relation == Relation::Child
                    && statement.parent().is_some_and(|it| *it != introducer.region);
                if has_moved || withdrawals.iter().any(|(_, of)| of == name) {
                    continue;
                }
                let hop: &Label = first_hop.unwrap_or(name);
                reach.routes.entry(name.clone()).or_insert_with(|| Route {
                    via: hop.clone(),
                    introducer: introducer.region.clone(),
                    relation,
                });
                // Only globals introduce others. What a plain region says about them is ignored.
                if relation != Relation::Child && followed.insert(name) {
                    queue.push_back((statement, Some(hop)));
                }
            }
        }
        reach
    }

    /// The shortest way to each other region.
    pub fn routes(&self) -> HashMap<Label, Route> {
        self.reach(None, &self.withdrawals).routes
    }

    /// The regions that can be reached through one neighbour, itself included.
    pub fn behind(&self, neighbour: &Label) -> HashSet<Label> {
        self.reach(Some(neighbour), &self.withdrawals).routes.into_keys().collect()
    }

    /// Names that some global binds to another lineage than the one held.
    pub fn disputed_names(&self) -> BTreeSet<Label> {
        let is_disputed = |(name, root): &(Label, KeyId)| {
            self.get(name).is_some_and(|it| it.statement.root() != *root)
        };
        let vouched = self.reach(None, &self.withdrawals).vouched;
        vouched.into_iter().filter(is_disputed).map(|(name, _)| name).collect()
    }

    /// The globals other than home whose word counts.
    pub(crate) fn other_globals(&self) -> Vec<&Held> {
        let globals =
            self.routes().into_iter().filter(|(_, route)| route.relation != Relation::Child);
        globals.filter_map(|(name, _)| self.others.get(&name)).collect()
    }
}
