//! What a caller has shown before the ledger decides about it.

use super::{Inputs, tokens};
use crate::{
    gate::Proof,
    identity::{Blob, KeyId, Label, PublicKey, SecretId, Text, Tier},
    ledger::{Decision, Txn},
    state::NodeState,
    trust::{Authority, Leaf, ParentChain, Statement},
    wire::{Application, Credentials, Refusal},
};

/// What a caller's claim rests on.
#[derive(Clone)]
pub(super) enum Basis {
    Secret(Proved),
    /// Its key, and the last leaf that it had from here.
    Membership(Option<Blob>),
}

/// Only the gate's [`Proof`] makes one.
#[derive(Clone)]
pub(super) struct Proved {
    pub tier: Tier,
    pub id: SecretId,
    _from_the_gate: (),
}

impl Basis {
    pub fn of(proof: &Proof) -> Self {
        Self::Secret(Proved { tier: proof.tier(), id: proof.secret(), _from_the_gate: () })
    }
}

/// The region in whose lineage the caller's key has a controller's leaf.
#[derive(Clone)]
pub(super) struct Region {
    pub statement: Statement,
    pub controller: Label,
    /// Whether that leaf is from the newest CA that this node knows of the region, or a successor.
    pub is_current: bool,
}

/// Why a controller may send its statement, the one large frame that is read before admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// A live secret, or a member's key. It may take as long as its path needs.
    Proved,
    /// It is revoked, or the ledger cannot say. It keeps a stranger's time.
    Doubtful,
}

impl Claim {
    /// With the ledger away, a known controller is still heard out. If it were cut off while it
    /// sends, it would not learn why.
    pub fn unless_away(
        vetted: Decision<Self, Refusal>,
        has_known_certificates: bool,
    ) -> Result<Self, Refusal> {
        vetted.unwrap_or_else(|fault| {
            has_known_certificates.then_some(Self::Doubtful).ok_or(fault.into())
        })
    }
}

#[derive(Clone)]
pub struct JoinRequest {
    pub(super) key: PublicKey,
    pub(super) chain: Vec<Blob>,
    pub(super) address: Text,
    pub(super) application: Application,
    pub(super) basis: Basis,
    pub(super) region: Option<Region>,
}

impl JoinRequest {
    pub fn application(&self) -> &Application {
        &self.application
    }

    /// A controller's, once its credentials have passed.
    pub fn statement(&self) -> Option<&Statement> {
        self.region.as_ref().map(|it| &it.statement)
    }

    pub(super) fn root(&self) -> Option<KeyId> {
        self.statement().map(Statement::root)
    }

    /// Whether its certificates show a controller that is known here. This checks signatures, so
    /// it is apart from [`Self::vet`], which runs in the ledger's time.
    pub fn has_known_certificates(&self, authority: &Authority, state: &NodeState) -> bool {
        let is_of_known_region = |chain: ParentChain| {
            let held = state.held(&chain.leaf.identity.region);
            held.is_some() && chain.check(None, held, None).is_ok()
        };
        let is_readmitted = |leaf: Leaf| leaf.key == self.key && authority.readmits(&leaf);
        ParentChain::read(&self.chain).is_ok_and(is_of_known_region)
            || matches!(&self.basis, Basis::Membership(Some(der)) if Leaf::read(der.clone()).is_ok_and(is_readmitted))
    }

    /// What speaks for a controller that is about to send its credentials.
    pub fn vet(
        &self,
        txn: &mut Txn,
        at: &Inputs,
        has_known_certificates: bool,
    ) -> Decision<Claim, Refusal> {
        let by_secret = match &self.basis {
            Basis::Secret(Proved { tier: Tier::Agent, .. }) => {
                return Ok(Err(invalid("a controller does not join on the agent tier")));
            }
            Basis::Secret(proved) => tokens::limits(txn, &at.config, proved.id, at.now)?.map(drop),
            Basis::Membership(_) => Err(Refusal::UnknownMember),
        };
        Ok(if txn.authority()?.statement().revoked.contains(&self.key.id()) {
            Ok(Claim::Doubtful)
        } else if has_known_certificates || txn.member(self.key.id())?.is_some() {
            Ok(Claim::Proved)
        } else {
            by_secret.map(|()| Claim::Proved)
        })
    }

    /// Checks which region a controller runs. A long lineage takes a while.
    pub fn with_credentials(
        mut self,
        Credentials { statement }: Credentials,
        state: &NodeState,
    ) -> Result<Self, Refusal> {
        let held = state.held(&statement.body.region);
        let statement = Statement::verify(statement, held.map_or(&[], |it| &it.statement.lineage))
            .map_err(invalid)?;
        let chain = ParentChain::read(&self.chain).map_err(invalid)?;
        chain.check_statement(&statement).map_err(invalid)?;
        let is_current =
            held.is_none() || chain.check(None, held, Some(&statement.lineage)).is_ok();
        self.region = Some(Region { statement, controller: chain.leaf.identity.name, is_current });
        Ok(self)
    }
}

fn invalid(fault: impl std::fmt::Display) -> Refusal {
    Refusal::Invalid(Text::new(fault))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::LedgerError;

    #[test]
    fn with_the_ledger_away_only_a_known_controller_may_send_its_statement() {
        let away = || Err(LedgerError::Unavailable("down".into()));
        assert_eq!(Claim::unless_away(away(), true), Ok(Claim::Doubtful));
        assert!(matches!(Claim::unless_away(away(), false), Err(Refusal::TryLater(_))));
    }
}
