//! The joiner's check of the certificates that a would-be parent presents.
//!
//! It goes by keys and succession, never by dates, so that a wrong clock locks nobody out.

use super::{
    Held, Issuer, Leaf, Statement, TrustError,
    inspect::{CaCertificate, Form, Usage},
    lineage,
};
use crate::{
    identity::{Blob, Holder, Identity, KeyId, Label, PublicKey, Text, Time, TrustMode},
    wire::{Ancestry, RecoveryKeys, RegionIdentity, Succession},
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
    /// It showed a member's certificate, or one from a controller's `certs_dir`.
    #[error(
        "it presented a certificate that is not for a controller's mesh port; check the address"
    )]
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
        "its CA is older than one that this node has seen, or forks from it; stop that controller, and run `meshjoin restore` there if it is the right one"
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

/// A controller's listener leaf with the CA that signed it. Whether that is trusted is still open.
#[derive(Clone, Debug)]
pub struct ParentChain {
    pub leaf: Leaf,
    signer: PublicKey,
    number: u64,
    trust: TrustMode,
}

impl ParentChain {
    pub fn read(chain: &[Blob]) -> Result<Self, ParentMismatch> {
        let (leaf, rest) = chain.split_first().ok_or(TrustError::Profile("there is none"))?;
        let (leaf, usage) = Leaf::read_any(leaf.clone())?;
        let (Usage::Listener(trust), Holder::Controller) = (usage, &leaf.identity.holder) else {
            return Err(ParentMismatch::NotController);
        };
        let unsigned = || TrustError::UnknownIssuer(leaf.identity.region.clone());
        let [ca] = rest else { return Err(unsigned().into()) };
        let ca = CaCertificate::read(
            ca,
            Form::Strict,
            None,
            &leaf.identity.domain,
            &leaf.identity.region,
        )?;
        if leaf.issuer != Issuer::Ca(ca.number) || !leaf.is_signed_by(ca.key) {
            return Err(unsigned().into());
        }
        Ok(Self { leaf, signer: ca.key, number: ca.number, trust })
    }

    pub fn signer(&self) -> PublicKey {
        self.signer
    }

    pub fn trust(&self) -> TrustMode {
        self.trust
    }

    pub(crate) fn is_from_root(&self) -> bool {
        self.number == 0
    }

    /// Whether [`Self::check`] needs the parent's ancestry to decide.
    pub fn needs_ancestry(&self, pin: Option<KeyId>, known: Option<&Held>) -> bool {
        !self.is_from_root()
            && match known {
                Some(held) => held.statement.newest_key() != self.signer,
                None => pin.is_some_and(|pin| pin != self.signer.id()),
            }
    }

    /// Checks the signer against what is `known` of its region, and against the token's pin.
    /// Returns the restore that it comes of, if that is later than what is known.
    pub fn check(
        &self,
        pin: Option<KeyId>,
        known: Option<&Held>,
        shown: Option<&Ancestry>,
        now: Time,
    ) -> Result<Option<Succession>, ParentMismatch> {
        let Identity { domain, region, .. } = &self.leaf.identity;
        let (held, no_keys) =
            (known.map_or(&[][..], |held| &held.statement.lineage), RecoveryKeys::default());
        let alone = [Succession { key: self.signer, endorsement: Blob::default(), recovery: None }];
        // The keys that are proved to lead to the signer.
        let (lineage, recovery) = match (shown, known) {
            (Some(Ancestry { lineage, recovery }), _) => {
                lineage::verify(domain, region, lineage, recovery, held)?;
                let lineage = lineage::up_to(lineage, self.signer);
                (
                    lineage
                        .ok_or(TrustError::Statement("the succession does not lead to its CA"))?,
                    recovery,
                )
            }
            (None, Some(known)) if known.statement.newest_key() == self.signer => {
                (held, &known.statement.facts().recovery)
            }
            (None, _) => (&alone[..], &no_keys),
        };
        let of = RegionIdentity { domain, region, root: lineage[0].key.id() };
        if let Some(known) = known {
            let statement = &known.statement;
            if statement.domain != *domain
                || statement.trust != self.trust
                || statement.root() != of.root
            {
                return Err(ParentMismatch::OtherLineage);
            }
            known.check_succession(lineage, recovery, now).map_err(|fault| match fault {
                TrustError::Fork => ParentMismatch::SteppedBack,
                other => other.into(),
            })?;
            if statement.has_revoked(self.leaf.key.id()) {
                return Err(ParentMismatch::Revoked);
            }
        }
        if pin.is_some_and(|pin| !lineage::leads_from(of, pin, lineage, recovery)) {
            return Err(ParentMismatch::Pin);
        }
        let is_later =
            known.is_some_and(|it| lineage::rank(lineage).restore > it.statement.rank().restore);
        Ok(lineage::last_restore(lineage).filter(|_| is_later).cloned())
    }

    /// Checks that the statement in the parent's reply is that of the parent that was verified.
    pub fn check_statement(&self, statement: &Statement) -> Result<(), ParentMismatch> {
        let Identity { domain, region, .. } = &self.leaf.identity;
        let is_its_own = (domain, region, self.trust)
            == (&statement.domain, &statement.region, statement.trust)
            && lineage::up_to(&statement.lineage, self.signer).is_some();
        if !is_its_own {
            Err(TrustError::Statement("it is not of the controller that sent it").into())
        } else if statement.has_revoked(self.leaf.key.id()) {
            Err(ParentMismatch::Revoked)
        } else {
            Ok(())
        }
    }
}
