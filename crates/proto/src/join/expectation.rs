//! Which keys and names a would-be parent's certificates must have.

use super::{Intent, JoinClient, JoinError, Mesh};
use crate::{
    discovery::Candidate,
    identity::{HostPort, KeyId, Role, Time},
    state::NodeState,
    trust::{Bundle, Held, ParentChain, ParentMismatch},
};

pub(super) struct Expectation {
    pub pin: Option<KeyId>,
    pub known: Option<Held>,
    pub uses_secret: bool,
    /// The roots that this global has withdrawn, which must not take it in as a newcomer.
    pub withdrawn: Vec<KeyId>,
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
        now: Time,
    ) -> Result<Expectation, JoinError> {
        let (role, region, key) =
            (self.settings.role, &chain.leaf.identity.region, chain.leaf.key.id());
        let known = state.last_known(region).cloned();
        let is_own_region =
            role.is_controller() && known.as_ref().map(|it| &it.statement) == state.home();
        if key == state.key().id()
            || (is_own_region && chain.check(None, known.as_ref(), None, now).is_ok())
        {
            return Err(JoinError::Itself { address: address.clone() });
        }
        let untrusted = |mismatch| Err(JoinError::Untrusted { address: address.clone(), mismatch });
        if is_own_region {
            return untrusted(ParentMismatch::SecondClaimant(region.clone()));
        }
        let is_withdrawn = |bundle: &Bundle| bundle.is_withdrawn(region) && role == Role::Global;
        if state.home().is_some_and(|home| home.has_revoked(key))
            || state.bundle.as_ref().is_some_and(is_withdrawn)
        {
            return untrusted(ParentMismatch::Revoked);
        }
        if let Some(parent) = state.parent(region) {
            let pin = known.is_none().then_some(parent.root);
            return Ok(Expectation {
                pin,
                known,
                uses_secret: intent.must_rejoin && self.seal.is_some() && !parent.has_revoked_us,
                withdrawn: Vec::new(),
            });
        }
        let may_leave = role == Role::Global
            || (intent.may_roam
                && known.is_some()
                && state.parents.iter().all(|it| !it.has_revoked_us));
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
        let own = state.home().filter(|_| role == Role::Global);
        let withdrawn = own.iter().flat_map(|it| &it.revoked).copied().collect();
        Ok(Expectation { pin, known, uses_secret: true, withdrawn })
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
