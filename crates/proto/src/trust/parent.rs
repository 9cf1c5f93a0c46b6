//! The joiner's check of the certificates that a would-be parent presents.
//!
//! It goes by keys and succession, never by dates, so that a wrong clock locks nobody out.

use super::{Held, Issuer, Leaf, Statement, TrustError, inspect::CaCertificate, lineage};
use crate::{
    identity::{Blob, Holder, KeyId, Label, PublicKey, Text, TrustMode},
    wire::Succession,
};

/// How a parent's certificates fail what a node knows.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParentMismatch {
    /// A certificate or its statement is not valid.
    #[error(
        "{0}; check that the address is a meshjoin controller's, and that any relay on the way uses TCP pass-through and does not end TLS"
    )]
    Invalid(#[from] TrustError),
    /// It showed a member's certificate.
    #[error("it presented a member's certificate, not a controller's; check the address")]
    NotController,
    /// It does not descend from the key that the token pins.
    #[error(
        "it does not hold the key that the token pins; get the token from this controller with `meshjoin token show`, or check the address"
    )]
    Pin,
    /// It has a known region's name, and other keys.
    #[error(
        "it has the name of a region that this node knows, but not its keys; if that region was set up anew, run `meshjoin reset --yes` here and join again"
    )]
    OtherLineage,
    /// Its CA is older than one that the node has seen, or forks from it.
    #[error(
        "its CA is older than one that this node has seen, or forks from it; restore the controller from a backup taken after its last CA rollover"
    )]
    SteppedBack,
    /// It did not prove the secret.
    #[error("it did not prove the secret in return; find out who answers at that address")]
    NoProof,
    /// It has the name of this controller's own region.
    #[error("it is a second claimant to the region {0}; give one of the two another name")]
    SecondClaimant(Label),
    /// It runs this version, and needs an ability that this one lacks.
    #[error("it runs meshjoin {0}, and needs something that this version lacks; upgrade this node")]
    NeedsUpgrade(Text),
    /// Its key is revoked.
    #[error("its key is revoked; find out who runs it")]
    Revoked,
}

/// A controller's leaf with the key that signed it. Whether that key is trusted is still open.
#[derive(Clone, Debug)]
pub struct ParentChain {
    pub leaf: Leaf,
    /// Its CA's key, or in direct trust its own.
    signer: PublicKey,
    number: usize,
}

impl ParentChain {
    pub fn read(chain: &[Blob]) -> Result<Self, ParentMismatch> {
        let (leaf, rest) = chain.split_first().ok_or(TrustError::Profile("there is none"))?;
        let leaf = Leaf::read(leaf.clone())?;
        if leaf.identity.holder != Holder::Controller {
            return Err(ParentMismatch::NotController);
        }
        let unsigned = || TrustError::UnknownIssuer(leaf.identity.region.clone());
        let (signer, number) = match (leaf.issuer, rest) {
            (Issuer::Itself, []) => (leaf.key, 0),
            (Issuer::Ca(number), [ca]) => {
                let ca =
                    CaCertificate::read(ca, None, &leaf.identity.domain, &leaf.identity.region)?;
                (ca.number == number).then_some((ca.key, number as usize)).ok_or_else(unsigned)?
            }
            _ => return Err(unsigned().into()),
        };
        if !leaf.is_signed_by(signer) {
            return Err(unsigned().into());
        }
        Ok(Self { leaf, signer, number })
    }

    pub fn signer(&self) -> PublicKey {
        self.signer
    }

    pub fn trust(&self) -> TrustMode {
        match self.leaf.issuer {
            Issuer::Ca(_) => TrustMode::RegionalCa,
            Issuer::Itself => TrustMode::Direct,
        }
    }

    /// Whether [`Self::check`] needs the parent's lineage to decide.
    pub fn needs_succession(&self, pin: Option<KeyId>, known: Option<&Held>) -> bool {
        self.number > 0
            && match known {
                Some(held) => held.statement.newest_key() != self.signer,
                None => pin.is_some_and(|pin| pin != self.signer.id()),
            }
    }

    /// Checks the signer against what is `known` of its region, and against the token's pin.
    pub fn check(
        &self,
        pin: Option<KeyId>,
        known: Option<&Held>,
        succession: Option<&[Succession]>,
    ) -> Result<(), ParentMismatch> {
        let identity = &self.leaf.identity;
        let held = known.map_or(&[][..], |held| &held.statement.lineage);
        let alone = [Succession { key: self.signer, endorsement: Blob::default() }];
        // The keys that are proved to lead to the signer.
        let ancestry = match (succession, known) {
            (Some(succession), _) => {
                lineage::verify(&identity.domain, &identity.region, succession, held)?;
                let ancestry =
                    succession.get(..=self.number).filter(|it| it[self.number].key == self.signer);
                ancestry.ok_or(TrustError::Statement("the succession does not lead to its CA"))?
            }
            (None, Some(known)) if known.statement.newest_key() == self.signer => held,
            (None, _) => &alone,
        };
        if let Some(known) = known {
            let same_kind =
                known.statement.domain == identity.domain && known.statement.trust == self.trust();
            if !same_kind || !lineage::contains(ancestry, known.statement.root()) {
                return Err(ParentMismatch::OtherLineage);
            }
            if ancestry.len() < held.len() || !lineage::agree(ancestry, held) {
                return Err(ParentMismatch::SteppedBack);
            }
            if known.has_revoked(self.leaf.key.id()) {
                return Err(ParentMismatch::Revoked);
            }
        }
        match pin {
            Some(pin) if !lineage::contains(ancestry, pin) => Err(ParentMismatch::Pin),
            _ => Ok(()),
        }
    }

    /// Checks that the statement in the parent's reply is that of the parent that was verified.
    pub fn check_statement(&self, statement: &Statement) -> Result<(), ParentMismatch> {
        if !statement.has_signed(&self.leaf) || statement.lineage[self.number].key != self.signer {
            Err(TrustError::Statement("it is not of the controller that sent it").into())
        } else if statement.revoked.contains(&self.leaf.key.id()) {
            Err(ParentMismatch::Revoked)
        } else {
            Ok(())
        }
    }
}
