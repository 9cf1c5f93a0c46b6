//! Which keys and names a would-be parent's certificates must have.

use super::{Intent, JoinClient, JoinError, Mesh, client::untrusted};
use crate::{
    discovery::Candidate,
    identity::{HostPort, KeyId, Role},
    state::NodeState,
    trust::{Held, ParentChain, ParentMismatch},
    wire::Succession,
};

pub(super) struct Expectation {
    pub pin: Option<KeyId>,
    pub known: Option<Held>,
    pub uses_secret: bool,
}

impl Expectation {
    pub fn check(
        &self,
        chain: &ParentChain,
        succession: Option<&[Succession]>,
        candidate: &Candidate,
    ) -> Result<(), JoinError> {
        chain
            .check(self.pin, self.known.as_ref(), succession)
            .map_err(untrusted(&candidate.address))?;
        check_identity(chain, candidate)
    }
}

pub(super) fn check_identity(chain: &ParentChain, candidate: &Candidate) -> Result<(), JoinError> {
    let Some(expected) = &candidate.identity else { return Ok(()) };
    let wrong = |found| JoinError::WrongIdentity {
        address: candidate.address.clone(),
        expected: expected.clone(),
        found,
    };
    expected.check(&chain.leaf.identity, &chain.leaf.addresses).map_err(wrong)
}

impl JoinClient {
    /// Decides from the names that a chain claims which keys it must lead back to.
    pub(super) fn expectation(
        &self,
        state: &NodeState,
        chain: &ParentChain,
        address: &HostPort,
        intent: &Intent,
    ) -> Result<Expectation, JoinError> {
        let (role, region, key) =
            (self.settings.role, &chain.leaf.identity.region, chain.leaf.key.id());
        let known = state.held(region).cloned();
        let is_own_region =
            role.is_controller() && known.as_ref().map(|it| &it.statement) == state.home();
        if key == self.key.id()
            || (is_own_region && chain.check(None, known.as_ref(), None).is_ok())
        {
            return Err(JoinError::Itself { address: address.clone() });
        }
        let untrusted = |mismatch| Err(JoinError::Untrusted { address: address.clone(), mismatch });
        if is_own_region {
            return untrusted(ParentMismatch::SecondClaimant(region.clone()));
        }
        if state.bundle.as_ref().is_some_and(|bundle| bundle.home().has_revoked(key)) {
            return untrusted(ParentMismatch::Revoked);
        }
        if let Some(parent) = state.parent(region) {
            let pin = known.is_none().then_some(parent.root);
            return Ok(Expectation {
                pin,
                known,
                uses_secret: intent.must_rejoin && self.seal.is_some(),
            });
        }
        let may_leave = role == Role::Global || (intent.may_roam && known.is_some());
        if let Some(parent) = state.parents.first().filter(|_| !may_leave || self.seal.is_none()) {
            let ours = Mesh { region: Some(parent.region.clone()), key: parent.root };
            return Err(JoinError::OtherMesh {
                ours,
                theirs: Mesh { region: Some(region.clone()), key: chain.signer().id() },
            });
        }
        self.check_settings(chain, address)?;
        // What the bundle knows of a region is newer than any pin.
        let pin = self.settings.secret.as_ref().and_then(|it| it.pin).filter(|_| known.is_none());
        Ok(Expectation { pin, known, uses_secret: true })
    }

    fn check_settings(&self, chain: &ParentChain, address: &HostPort) -> Result<(), JoinError> {
        let (config, identity) = (&self.settings, &chain.leaf.identity);
        let region = config.region.as_ref().filter(|_| config.role == Role::Agent);
        let settings = [
            ("region", region.map(ToString::to_string), identity.region.to_string()),
            (
                "domain",
                config.domain.as_ref().map(ToString::to_string),
                identity.domain.to_string(),
            ),
            ("trust", config.trust.map(|it| it.to_string()), chain.trust().to_string()),
        ];
        for (setting, wanted, found) in settings {
            if let Some(wanted) = wanted.filter(|wanted| *wanted != found) {
                return Err(JoinError::NotAsSet {
                    address: address.clone(),
                    setting,
                    wanted,
                    found,
                });
            }
        }
        Ok(())
    }
}
