//! The changes to a node's state.

use std::sync::Arc;

use super::{NodeState, Parent, StoredState};
use crate::{
    identity::{Blob, HostPort, Identity, KeyId, Label, Role, SecretId},
    trust::{Bundle, Leaf, Merge, Statement, TrustError},
    wire::{Refusal, Replica, SignedStatement},
};

/// A statement and its witnesses are fewer.
const MAX_OWN_SHOWN: usize = 16;

#[derive(Clone, Debug)]
pub enum StateChange {
    /// From a neighbour, unchecked.
    Statements(Vec<Arc<SignedStatement>>),
    Joined(Box<Joined>),
    /// A parent has issued or pinned this leaf.
    Leaf {
        from: Label,
        leaf: Leaf,
    },
    /// Other places where a parent may be.
    ParentAddresses {
        region: Label,
        addresses: Vec<HostPort>,
    },
    RevokedBy(Label),
    /// A parent has heard of this region, so it is no longer only the remains of a `join`.
    Confirmed,
    /// A controller has opened its ledger, which holds this statement and no former parent.
    Started {
        role: Role,
        name: Label,
        statement: Statement,
    },
    /// The ledger has committed this statement.
    Published(Statement),
    /// A controller's leaf for other programs.
    OwnLeaf(Leaf),
    /// In direct trust: the leaves that each of these keys is now pinned with.
    Pins(Vec<(KeyId, Vec<Blob>)>),
    Replicas(Vec<Replica>),
    /// The parents that a region's replicas have between them.
    SharedParents(Vec<Parent>),
}

/// A verified parent's admission of this node.
#[derive(Clone, Debug)]
pub struct Joined {
    pub(crate) role: Role,
    pub(crate) name: Label,
    pub(crate) parent: Identity,
    pub(crate) address: HostPort,
    pub(crate) advertised: Vec<HostPort>,
    /// After a join with a secret: its id, the parent's statement, and the leaf that it gave.
    pub(crate) grant: Option<(SecretId, Statement, Option<Leaf>)>,
}

/// What [`StateChange::Statements`] could not simply take.
#[derive(Debug, Default)]
pub struct Merged {
    pub refused: Vec<(Label, TrustError)>,
    /// Statements about a controller's own region that are not its present one, for its ledger.
    pub own: Vec<Statement>,
}

impl StateChange {
    /// What a refusal from a verified parent does to the node.
    pub fn after_refusal(parent: &Label, refusal: &Refusal) -> Option<Self> {
        (*refusal == Refusal::Revoked).then(|| Self::RevokedBy(parent.clone()))
    }

    /// Whether it may check many signatures.
    pub fn is_costly(&self) -> bool {
        matches!(self, Self::Statements(_))
    }
}

impl NodeState {
    /// [`Self::stored`] and [`Self::replicas`] stay the same `Arc`s unless they differ.
    pub fn apply(&mut self, change: StateChange) -> Merged {
        match change {
            StateChange::Pins(pins) => {
                pins.into_iter().for_each(|(key, leaves)| self.pins.set(key, leaves))
            }
            StateChange::Replicas(replicas) if replicas == *self.replicas => {}
            StateChange::Replicas(replicas) => self.replicas = replicas.into(),
            change => {
                let mut stored = StoredState::clone(&self.stored);
                let merged = stored.apply(change);
                if stored != *self.stored {
                    self.stored = stored.into();
                }
                return merged;
            }
        }
        Merged::default()
    }
}

impl StoredState {
    fn apply(&mut self, change: StateChange) -> Merged {
        match change {
            StateChange::Statements(statements) => return self.merge(statements),
            StateChange::Joined(joined) => self.enter(*joined),
            StateChange::Leaf { from, leaf } => self.set_leaf_from(&from, leaf),
            StateChange::ParentAddresses { region, addresses } => {
                if let Some(parent) = self.parent_mut(&region) {
                    parent.learn(addresses);
                }
            }
            StateChange::RevokedBy(region) => {
                if let Some(parent) = self.parent_mut(&region) {
                    parent.has_revoked_us = true;
                }
            }
            StateChange::Confirmed => self.is_provisional = false,
            StateChange::Started { role, name, statement } => {
                (self.role, self.name, self.is_leaving_parents) = (Some(role), Some(name), false);
                self.bundle
                    .get_or_insert_with(|| Bundle::new(statement.clone(), true))
                    .publish(statement);
            }
            StateChange::Published(statement) => {
                if let Some(bundle) = &mut self.bundle {
                    bundle.publish(statement);
                }
            }
            StateChange::OwnLeaf(leaf) => self.leaf = Some(leaf),
            StateChange::SharedParents(shared) => self.take_parents(shared),
            StateChange::Pins(_) | StateChange::Replicas(_) => {}
        }
        self.drop_withdrawn_peers();
        Merged::default()
    }

    fn merge(&mut self, statements: Vec<Arc<SignedStatement>>) -> Merged {
        let Some(bundle) = &mut self.bundle else { return Merged::default() };
        let Merge { refused, own } = bundle.merge(statements);
        let verify = |shown| Statement::verify(shown, &bundle.home().statement.lineage).ok();
        Merged { refused, own: own.into_iter().take(MAX_OWN_SHOWN).filter_map(verify).collect() }
    }

    /// Records a parent, with its trust and the leaf that it gave, as one change.
    fn enter(&mut self, Joined { role, name, parent, address, advertised, grant }: Joined) {
        let region = &parent.region;
        if let Some((secret, statement, leaf)) = grant {
            self.role = Some(role);
            self.parents.retain(|other| role == Role::Global && other.region != *region);
            self.parents.push(Parent {
                region: region.clone(),
                root: statement.root(),
                name: parent.name.clone(),
                address: address.clone(),
                advertised: Vec::new(),
                joined_with: Some(secret),
                membership: None,
                has_revoked_us: false,
            });
            match &mut self.bundle {
                Some(bundle) => {
                    bundle.merge(vec![statement.into()]);
                    if role == Role::Agent {
                        bundle.move_home(region);
                    }
                }
                None => self.bundle = Some(Bundle::new(statement, false)),
            }
            match leaf {
                Some(leaf) => self.set_leaf_from(region, leaf),
                // Direct trust: a leaf from before this join is not pinned, so the link makes another.
                None if role == Role::Agent => self.leaf = None,
                None => {}
            }
        }
        if role == Role::Agent {
            self.name = Some(name);
        }
        if let Some(known) = self.parent_mut(region) {
            (known.name, known.address) = (parent.name, address);
            known.learn(advertised);
        }
    }

    fn take_parents(&mut self, shared: Vec<Parent>) {
        let Some(home) = self.home().cloned() else { return };
        // One that has revoked this region stays, to say so, until the region has another.
        self.parents
            .retain(|it| it.is_introduced_by(&home) || (it.has_revoked_us && shared.is_empty()));
        for parent in shared {
            if self.parent(&parent.region).is_none() {
                self.parents.push(parent);
            }
        }
    }

    fn drop_withdrawn_peers(&mut self) {
        if let (Some(bundle), Some(Role::Region | Role::Global)) = (&self.bundle, self.role) {
            self.parents.retain(|peer| !bundle.home().statement.revoked.contains(&peer.root));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{control::members, testing::*};

    #[test]
    fn only_a_real_change_makes_a_new_snapshot_and_old_ones_stay_as_they_were() {
        let (mut east, mut web1, ..) = linked();
        let (before, news) = (web1.state.clone(), |east: &East| {
            StateChange::Statements(vec![east.state.home().unwrap().signed().clone()])
        });
        web1.state.apply(news(&east));
        assert!(Arc::ptr_eq(web1.state.stored(), before.stored()));
        east.decide(|txn, at| members::rotate_ca(txn, at, false)).unwrap();
        web1.state.apply(news(&east));
        assert_eq!([&before, &web1.state].map(|it| it.home().unwrap().lineage.len()), [1, 2]);
    }

    #[test]
    fn a_controller_hands_its_ledger_only_those_own_statements_that_verify() {
        let mut east = East::new();
        let old = east.state.home().unwrap().clone();
        east.decide(|txn, at| members::rotate_ca(txn, at, false)).unwrap();
        let mut forged = SignedStatement::clone(old.signed());
        forged.body.revoked.insert(KeyId([1; 20]));
        assert_eq!(
            east.state
                .apply(StateChange::Statements(vec![forged.into(), old.signed().clone()]))
                .own,
            [old]
        );
    }
}
