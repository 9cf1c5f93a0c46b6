//! The services that a node holds, and its certificates for them.

use serde::{Deserialize, Serialize};

use super::StoredState;
use crate::{
    identity::{Label, Role, Time},
    trust::{Credential, Statement},
    wire::{Service, ServiceHolder, ServiceTerms},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServiceCredential {
    #[serde(flatten)]
    pub credential: Credential,
    /// That of the service when this was asked for.
    pub version: Time,
}

impl StoredState {
    /// Those that its region's statement gives this node.
    pub fn held_services(&self) -> Vec<(&Service, &ServiceTerms)> {
        let Some((bundle, name)) = self.bundle.as_ref().zip(self.name.clone()) else {
            return Vec::new();
        };
        let (home, id) =
            (&bundle.home().statement, self.id.filter(|_| self.role == Some(Role::Agent)));
        let is_out = !bundle.trusts(&home.region) || id.is_some_and(|it| home.has_revoked(it));
        if is_out { Vec::new() } else { home.facts().naming.held_by(&ServiceHolder { name, id }) }
    }

    /// Unless it is of an earlier version and revoked: that key may be another user's, and is about to be replaced.
    pub fn service_credential(&self, name: &Label) -> Option<&Credential> {
        let (home, held) = self.home().zip(self.services.get(name))?;
        let is_current = home
            .facts()
            .naming
            .services()
            .any(|(it, _)| it.name == *name && it.since == held.version);
        (is_current || !home.disowns(&held.credential.leaf)).then_some(&held.credential)
    }

    /// `now` is by the issuer's clock.
    pub(crate) fn is_service_due(&self, service: &Service, issuer: &Statement, now: Time) -> bool {
        self.services.get(&service.name).is_none_or(|ServiceCredential { credential, version }| {
            *version != service.since
                || credential.leaf.is_due(now)
                || issuer.disowns(&credential.leaf)
        })
    }

    /// Lets go of the keys of those that it no longer holds.
    pub(super) fn drop_former_services(&mut self) {
        if !self.services.is_empty() {
            let held: Vec<_> =
                self.held_services().into_iter().map(|(it, _)| it.name.clone()).collect();
            let region = self.home().map(|it| it.region.clone());
            self.services.retain(|name, it| {
                held.contains(name) && Some(&it.credential.leaf.identity.region) == region.as_ref()
            });
        }
    }
}
