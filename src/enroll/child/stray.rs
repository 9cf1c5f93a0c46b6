//! Noticing that a member was started with another mesh's secret.

use super::{Applicant, JoinError, Mesh};
use crate::{
    discovery::survey,
    identity::Role,
    store::{Parent, Record},
    trust::lineage,
};

impl Applicant {
    /// The parent, if the secret in the settings is not the one that it was joined with.
    fn parent_with_other_secret<'a>(&self, record: &'a Record) -> Option<&'a Parent> {
        let is_settled = self.config.role() != Role::Global && !self.config.roam;
        let id = self.seal.as_ref().filter(|_| is_settled)?.id();
        record.parents.first().filter(|parent| parent.joined_with != Some(id))
    }

    /// Asks who answers to the secret. One that was merely replaced or used up is no fault.
    pub async fn find_stray_secret(&self) -> Option<JoinError> {
        let record = self.holdings.record();
        let parent = self.parent_with_other_secret(&record)?;
        let answers = survey(&self.config, &self.dialer(), self.seal.as_ref()).await.answers;
        let other =
            &answers.first().filter(|_| answers.iter().all(|it| it.node.root != parent.root))?.node;
        Some(other_mesh(parent, Mesh { region: Some(other.region.clone()), key: other.root }))
    }

    /// Compares the pin with the parent's lineage, which must be up to date.
    pub fn find_stray_pin(&self) -> Option<JoinError> {
        let record = self.holdings.record();
        let (parent, pin) =
            (self.parent_with_other_secret(&record)?, self.config.join_secret()?.pin?);
        let lineage = &record.bundle.as_ref()?.get(&parent.region)?.statement.lineage;
        (!lineage::contains(lineage, pin))
            .then(|| other_mesh(parent, Mesh { region: None, key: pin }))
    }
}

fn other_mesh(parent: &Parent, theirs: Mesh) -> JoinError {
    JoinError::OtherMesh {
        ours: Mesh { region: Some(parent.region.clone()), key: parent.root },
        theirs,
    }
}
