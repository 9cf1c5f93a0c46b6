//! Noticing that a member was started with another mesh's secret.

use super::{JoinClient, JoinError, Mesh};
use crate::{
    discovery::Sighting,
    identity::Role,
    state::{NodeState, Parent},
};

impl JoinClient {
    /// The parent, if the secret in the settings is not the one that it was joined with.
    pub fn parent_with_other_secret<'a>(&self, state: &'a NodeState) -> Option<&'a Parent> {
        let is_settled = self.settings.role != Role::Global && !self.settings.roams;
        let id = self.seal().filter(|_| is_settled)?.id();
        state.parents.first().filter(|parent| parent.joined_with != Some(id))
    }

    /// Goes by who answers to the secret. One that was merely replaced or used up is no fault.
    pub fn find_stray_secret(&self, state: &NodeState, answers: &[Sighting]) -> Option<JoinError> {
        let parent = self.parent_with_other_secret(state)?;
        let other =
            &answers.first().filter(|_| answers.iter().all(|it| it.node.root != parent.root))?.node;
        Some(other_mesh(parent, Mesh { region: Some(other.region.clone()), key: other.root }))
    }

    /// Compares the pin with the parent's lineage, which must be up to date.
    pub fn find_stray_pin(&self, state: &NodeState) -> Option<JoinError> {
        let (parent, pin) =
            (self.parent_with_other_secret(state)?, self.settings.secret.as_ref()?.pin?);
        (!state.held(&parent.region)?.statement.has_had_ca(pin))
            .then(|| other_mesh(parent, Mesh { region: None, key: pin }))
    }
}

fn other_mesh(parent: &Parent, theirs: Mesh) -> JoinError {
    JoinError::OtherMesh {
        ours: Mesh { region: Some(parent.region.clone()), key: parent.root },
        theirs,
    }
}
