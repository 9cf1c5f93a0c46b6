//! What a node knows, and every way in which that can change.

mod change;
mod services;
mod stored;

use std::{ops::Deref, sync::Arc};

pub(crate) use change::Granted;
pub use change::{Joined, Merged, StateChange};
pub use services::ServiceCredential;
pub use stored::{NewKey, Parent, StoredState};

use crate::{
    identity::PrivateKey,
    trust::{Leaf, Pins, Statement},
    wire::Replica,
};

/// A snapshot, cheap to clone. Its one owner makes the next with [`Self::apply`].
#[derive(Clone, Debug)]
pub struct NodeState {
    key: PrivateKey,
    stored: Arc<StoredState>,
    pins: Pins,
    replicas: Arc<Vec<Replica>>,
}

impl NodeState {
    pub fn new(stored: StoredState, key: PrivateKey) -> Self {
        Self { key, stored: stored.into(), pins: Pins::default(), replicas: Arc::default() }
    }

    /// The member key. It proves membership to the parent, and no other program gets it.
    pub fn key(&self) -> &PrivateKey {
        &self.key
    }

    /// The leaf in `cert.pem` with its key. In version 1 that was the member key.
    pub fn credential(&self) -> Option<(&Leaf, &PrivateKey)> {
        Some((self.leaf.as_ref()?, self.leaf_key.as_ref().map_or(&self.key, |it| &it.0)))
    }

    /// The same for a controller's NATS server, whose clients may go by its addresses.
    pub fn addressed_credential(&self) -> Option<(&Leaf, &PrivateKey)> {
        let (leaf, key) = self.credential()?;
        Some((self.addressed_leaf.as_ref().filter(|it| it.key == leaf.key).unwrap_or(leaf), key))
    }

    /// The key that replaces a controller's, if its statement has had a fresh start since.
    pub(crate) fn new_key_for(&self, statement: &Statement) -> Option<StateChange> {
        let fresh_start = statement.fresh_start().id();
        let is_exposed = self.leaf.is_some() && self.leaf_key.is_none();
        let is_due = is_exposed || self.fresh_start.unwrap_or(statement.root()) != fresh_start;
        let key = (is_due && self.bundle.is_some()).then(PrivateKey::generate)?.ok()?;
        Some(StateChange::Key { key, fresh_start })
    }

    pub fn stored(&self) -> &Arc<StoredState> {
        &self.stored
    }

    pub fn pins(&self) -> &Pins {
        &self.pins
    }

    /// On a replica, those of its region that are alive, itself included.
    pub fn replicas(&self) -> &Arc<Vec<Replica>> {
        &self.replicas
    }
}

impl Deref for NodeState {
    type Target = StoredState;

    fn deref(&self) -> &StoredState {
        &self.stored
    }
}
