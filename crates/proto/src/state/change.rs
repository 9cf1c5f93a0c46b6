//! The changes to a node's state.

use std::sync::Arc;

use super::{NodeState, Parent, ServiceCredential, StoredState};
use crate::{
    identity::{
        Blob, HostPort, Identity, KeyId, Label, PrivateKey, PublicKey, Role, SecretId, Time,
    },
    trust::{Bundle, Credential, Leaf, Merge, Statement, TrustError},
    wire::{Refusal, Replica, SignedStatement, Succession, Voucher},
};

/// A neighbour sends two at most.
const MAX_OWN_SHOWN: usize = 16;

#[derive(Clone, Debug)]
pub enum StateChange {
    /// From a neighbour, unchecked, and when they came.
    Statements(Vec<Arc<SignedStatement>>, Time),
    /// The controller of a region has shown that it comes of this restore.
    Outranked {
        region: Label,
        restore: Succession,
    },
    /// It comes of a restore by a key that was named while this node was away, which it has heard now.
    Claimed {
        region: Label,
        key: PublicKey,
        at: Time,
    },
    Joined(Box<Joined>),
    /// A parent has issued or pinned this leaf.
    Leaf {
        from: Label,
        credential: Credential,
        voucher: Option<Voucher>,
    },
    /// Other places where a parent may be.
    ParentAddresses {
        region: Label,
        addresses: Vec<HostPort>,
    },
    RevokedBy(Label),
    /// A parent holds this node for approval, so it is no longer revoked there.
    AwaitedBy(Label),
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
    OwnLeaf(Credential),
    AddressedLeaf(Leaf),
    Service(ServiceCredential),
    /// It has come with a service's leaf.
    Voucher {
        from: Label,
        voucher: Option<Voucher>,
    },
    /// A controller's new key, made after this fresh start of its region.
    Key {
        key: PrivateKey,
        fresh_start: KeyId,
    },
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
    pub(crate) at: Time,
    pub(crate) grant: Option<Granted>,
}

/// What comes of a join with a secret.
#[derive(Clone, Debug)]
pub(crate) struct Granted {
    pub secret: SecretId,
    pub statement: Statement,
    pub credential: Option<Credential>,
    pub voucher: Option<Voucher>,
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
        match refusal {
            Refusal::Revoked => Some(Self::RevokedBy(parent.clone())),
            Refusal::Pending(_) => Some(Self::AwaitedBy(parent.clone())),
            _ => None,
        }
    }

    /// Whether it may check many signatures.
    pub fn is_costly(&self) -> bool {
        matches!(self, Self::Statements(..))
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
                if let StateChange::Key { key, .. } = &change {
                    self.key = key.clone();
                }
                let mut stored = StoredState::clone(&self.stored);
                let merged = stored.apply(change);
                stored.drop_former_services();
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
            StateChange::Statements(statements, now) => return self.merge(statements, now),
            StateChange::Outranked { region, restore } => {
                _ = self.bundle.as_mut().map(|it| it.outrank(&region, restore))
            }
            StateChange::Claimed { region, key, at } => {
                _ = self.bundle.as_mut().map(|it| it.note_claim(&region, key, at))
            }
            StateChange::Key { key, fresh_start } => self.replace_key(key, fresh_start),
            StateChange::Joined(joined) => self.enter(*joined),
            StateChange::Leaf { from, credential, voucher } => {
                self.take_issued(&from, Some(credential), voucher)
            }
            StateChange::ParentAddresses { region, addresses } => {
                if let Some(parent) = self.parent_mut(&region) {
                    parent.learn(addresses);
                }
            }
            StateChange::RevokedBy(region) => self.set_dismissed(&region, true),
            StateChange::AwaitedBy(region) => {
                _ = self.parent_mut(&region).map(|it| it.has_revoked_us = false)
            }
            StateChange::Confirmed => self.is_provisional = false,
            StateChange::Started { role, name, statement } => {
                (self.role, self.name, self.is_leaving_parents) = (Some(role), Some(name), false);
                if self.bundle.is_none() {
                    self.fresh_start = Some(statement.fresh_start().id());
                    self.bundle = Some(Bundle::new(statement.clone(), true));
                }
                self.publish(statement);
            }
            StateChange::Published(statement) => self.publish(statement),
            StateChange::OwnLeaf(Credential { leaf, key }) => {
                (self.leaf, self.leaf_key) = (Some(leaf), Some(key))
            }
            StateChange::AddressedLeaf(leaf) => self.addressed_leaf = Some(leaf),
            StateChange::Service(new) => {
                _ = self.services.insert(new.credential.leaf.identity.name.clone(), new)
            }
            StateChange::Voucher { from, voucher } => self.take_issued(&from, None, voucher),
            StateChange::SharedParents(shared) => self.take_parents(shared),
            StateChange::Pins(_) | StateChange::Replicas(_) => {}
        }
        Merged::default()
    }

    fn merge(&mut self, statements: Vec<Arc<SignedStatement>>, now: Time) -> Merged {
        let Some(bundle) = &mut self.bundle else { return Merged::default() };
        let Merge { refused, own } = bundle.merge(statements, now);
        let verify = |shown| Statement::verify(shown, &bundle.home().statement.lineage).ok();
        Merged { refused, own: own.into_iter().take(MAX_OWN_SHOWN).filter_map(verify).collect() }
    }

    /// Records a parent, with its trust and the leaf that it gave, as one change.
    fn enter(&mut self, Joined { role, name, parent, address, advertised, at, grant }: Joined) {
        let region = &parent.region;
        if let Some(Granted { secret, statement, credential, voucher }) = grant {
            self.role = Some(role);
            self.parents.retain(|other| role == Role::Global && other.region != *region);
            let new =
                Parent::new(region.clone(), statement.root(), parent.name.clone(), address.clone());
            self.parents.push(Parent { joined_with: Some(secret), ..new });
            match &mut self.bundle {
                Some(bundle) => {
                    // First, since that statement may take its region out of the former home's reach.
                    if role == Role::Agent {
                        bundle.move_home(region);
                    }
                    bundle.merge(vec![statement.into()], at);
                }
                None => self.bundle = Some(Bundle::new(statement, false)),
            }
            // Direct trust: a leaf from before this join is not pinned, so the link makes another.
            if role == Role::Agent {
                (self.leaf, self.leaf_key) = (None, None);
            }
            self.take_issued(region, credential, voucher);
        }
        if role == Role::Agent {
            self.name = Some(name);
        }
        self.set_dismissed(region, false);
        if let Some(known) = self.parent_mut(region) {
            (known.name, known.address) = (parent.name, address);
            known.learn(advertised);
        }
    }

    fn set_dismissed(&mut self, region: &Label, is_dismissed: bool) {
        let Some(parent) = self.parent_mut(region) else { return };
        parent.has_revoked_us = is_dismissed;
        if let (Some(bundle), Some(Role::Agent)) = (&mut self.bundle, self.role) {
            bundle.set_cut_off(is_dismissed);
        }
    }

    /// A controller's parents follow its statement, which may have them from lost history.
    fn publish(&mut self, home: Statement) {
        let Some(bundle) = &mut self.bundle else { return };
        let before = bundle.home().statement.clone();
        bundle.publish(home.clone());
        let has_moved = self.role == Some(Role::Region) && home.parent().is_some();
        self.parents.retain_mut(|it| {
            it.has_revoked_us &= !it.is_introduced_by(&home) || it.is_introduced_by(&before);
            // One that has dismissed this region stays, to say so and to be asked again.
            it.is_introduced_by(&home)
                || (it.has_revoked_us && !has_moved && !home.revoked.contains(&it.root))
        });
        for (region, introduction) in home.introduced().filter(|_| !self.is_leaving_parents) {
            if let Some((name, address)) =
                home.facts().binding(region).and_then(|it| it.dialled.clone())
                && self.parent(region).is_none()
            {
                self.parents.push(Parent::new(region.clone(), introduction.root, name, address));
            }
        }
    }

    fn take_parents(&mut self, shared: Vec<Parent>) {
        for parent in shared {
            let is_current = self.home().is_some_and(|home| parent.is_introduced_by(home));
            match self.parent_mut(&parent.region) {
                Some(own) if own.joined_with.is_none() => {
                    own.joined_with = parent.joined_with;
                    own.learn(parent.advertised);
                }
                None if is_current => self.parents.push(parent),
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{control::rotation, testing::*};

    #[test]
    fn only_a_real_change_makes_a_new_snapshot_and_old_ones_stay_as_they_were() {
        let (mut east, mut web1, ..) = linked();
        let (before, news) = (web1.state.clone(), |east: &East| {
            StateChange::Statements(vec![east.state.home().unwrap().signed().clone()], start().time)
        });
        web1.state.apply(news(&east));
        assert!(Arc::ptr_eq(web1.state.stored(), before.stored()));
        east.decide(rotation::rotate).unwrap();
        web1.state.apply(news(&east));
        assert_eq!([&before, &web1.state].map(|it| it.home().unwrap().lineage.len()), [1, 2]);
    }

    #[test]
    fn a_controller_hands_its_ledger_only_those_own_statements_that_verify() {
        let mut east = East::new();
        let old = east.state.home().unwrap().clone();
        east.decide(rotation::rotate).unwrap();
        let mut forged = SignedStatement::clone(old.signed());
        forged.body.revoked.insert(KeyId([1; 20]));
        assert_eq!(
            east.state
                .apply(StateChange::Statements(
                    vec![forged.into(), old.signed().clone()],
                    start().time
                ))
                .own,
            [old]
        );
    }
}
