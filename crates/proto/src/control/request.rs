//! What a caller has shown before the ledger decides about it.

use super::{Inputs, tokens};
use crate::{
    gate::Proof,
    identity::{Blob, KeyId, Label, PublicKey, SecretId, Text, Tier},
    ledger::{Decision, LedgerError, Standing, Txn},
    link::SignerWatch,
    trust::{Held, ParentChain, Statement},
    wire::{Application, Credentials, Refusal},
};

/// What a caller's claim rests on.
#[derive(Clone)]
pub(super) enum Basis {
    Secret(Proved),
    /// Its key, and in direct trust the leaf that it uses.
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
    pub signer: SignerWatch,
    /// What this node holds of that region, if the caller has lost some of it.
    pub later: Option<Statement>,
}

/// Why a caller may send a statement, the only large frame that is read before admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// A live secret, or a member's key. It may take as long as its path needs.
    Proved,
    /// The ledger cannot say. It keeps a stranger's time.
    Doubtful,
    /// It is revoked, or only that statement can show that it is a member. Few such are read at once.
    Unproved,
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
    /// The key in its [`LeafKey`](crate::wire::LeafKey), if that is proved.
    pub(super) leaf_key: Option<PublicKey>,
    /// What it holds of this region, once it was asked for that.
    pub(super) shown: Option<Statement>,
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
    pub fn has_known_certificates(&self, at: &Inputs) -> bool {
        let is_of_known_region = |chain: ParentChain| {
            let held = at.state.held(&chain.leaf.identity.region);
            held.is_some() && chain.check(None, held, None, at.now).is_ok()
        };
        ParentChain::read(&self.chain).is_ok_and(is_of_known_region)
    }

    /// The CA of a controller's certificate.
    pub(super) fn signer(&self) -> Option<SignerWatch> {
        self.region.as_ref().map(|it| it.signer.clone())
    }

    /// A region's fresh start, if it has had one.
    pub(super) fn fresh_start(&self) -> Option<KeyId> {
        self.statement().map(|it| it.fresh_start().id()).filter(|it| Some(*it) != self.root())
    }

    pub(super) fn has_live_secret(&self, txn: &mut Txn, at: &Inputs) -> Result<bool, LedgerError> {
        let Basis::Secret(proved) = &self.basis else { return Ok(false) };
        Ok(tokens::limits(txn, &at.config, proved.id, at.now)?.is_ok())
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
        Ok(if txn.member(self.key.id())?.is_some_and(|it| it.standing == Standing::Revoked) {
            Ok(Claim::Unproved)
        } else if has_known_certificates || txn.member(self.key.id())?.is_some() {
            Ok(Claim::Proved)
        } else if matches!(self.basis, Basis::Membership(_)) && self.application.holds.is_some() {
            // It has a new key under a new CA, or this ledger has lost it.
            Ok(Claim::Unproved)
        } else {
            by_secret.map(|()| Claim::Proved)
        })
    }

    /// Checks which region a controller runs. A long lineage takes a while.
    pub fn with_credentials(
        mut self,
        Credentials { statement }: Credentials,
        at: &Inputs,
    ) -> Result<Self, Refusal> {
        let root = statement.body.lineage.first().map(|it| it.key.id());
        let held = at
            .state
            .bundle
            .as_ref()
            .zip(root)
            .and_then(|(bundle, root)| bundle.last_known(&statement.body.region, root));
        let statement = Statement::verify(statement, held.map_or(&[], |it| &it.statement.lineage))
            .map_err(invalid)?;
        if statement.is_version_1() {
            return Err(invalid("its statement is of version 1"));
        }
        let chain = ParentChain::read(&self.chain).map_err(invalid)?;
        chain.check_statement(&statement).map_err(invalid)?;
        // Whoever has an old CA's key can show the region's newest statement, which is no secret.
        let is_behind = |held: &&Held| {
            chain.check(None, Some(held), Some(&statement.ancestry()), at.now).is_err()
                || held.statement.has_news_for(&statement)
                // This global would take it to have moved away, and end its link before it had heard.
                || (held.statement.order() >= statement.order()
                    && held.statement.parent() != statement.parent())
        };
        let later = held.filter(is_behind).map(|it| it.statement.clone());
        if later.is_none() && !statement.is_since_fresh_start(chain.signer()) {
            return Err(Refusal::TryLater(Text::new(
                "its certificate is older than its statement",
            )));
        }
        let signer = SignerWatch::new(
            statement.region.clone(),
            chain.signer(),
            statement.rank().restore,
            held,
        );
        self.region =
            Some(Region { statement, signer, controller: chain.leaf.identity.name, later });
        Ok(self)
    }

    /// Adds what the caller holds of this region. Checking that takes a while too.
    pub fn with_shown(
        mut self,
        Credentials { statement }: Credentials,
        at: &Inputs,
    ) -> Result<Self, Refusal> {
        self.shown = Some(
            Statement::verify(statement, at.state.home().map_or(&[], |it| &it.lineage))
                .map_err(invalid)?,
        );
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
