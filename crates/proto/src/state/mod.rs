//! What a node knows, and every way in which that can change.

mod change;
mod stored;

use std::{ops::Deref, sync::Arc};

use crate::{trust::Pins, wire::Replica};

pub use change::{Joined, Merged, StateChange};
pub use stored::{Parent, StoredState};

/// A snapshot, cheap to clone. Its one owner makes the next with [`Self::apply`].
#[derive(Clone, Debug, Default)]
pub struct NodeState {
    stored: Arc<StoredState>,
    pins: Pins,
    replicas: Arc<Vec<Replica>>,
}

impl NodeState {
    pub fn new(stored: StoredState) -> Self {
        Self { stored: stored.into(), ..Self::default() }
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
