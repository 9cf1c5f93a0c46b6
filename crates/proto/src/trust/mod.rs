//! Who vouches for whom. Nothing here opens a socket or reads a clock.

mod authority;
mod bundle;
mod constraints;
mod endorsement;
mod inspect;
pub mod jwt;
mod leaf;
pub mod lineage;
mod news;
mod parent;
mod pins;
pub mod profile;
pub mod recovery_key;
mod root;
mod statement;
mod verifier;
mod voucher;

pub use authority::{Authority, CaConfig, CatchUp, Loss, MAX_KEYS, Shown, Signing, Stop, Terms};
pub use bundle::{Bundle, Chain, Held, Merge, Route};
pub use endorsement::ChainError;
pub use inspect::presented_key;
pub use leaf::{Credential, Issuer, Leaf, Serial};
pub use parent::{ParentChain, ParentMismatch};
pub use pins::Pins;
pub use statement::Statement;
pub use verifier::verify_peer;

use crate::identity::{KeyError, Label, Time};

/// Why a certificate or a statement is refused, or cannot be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TrustError {
    /// The certificate breaks this rule of the profile.
    #[error("the certificate is not a meshjoin one: {0}")]
    Profile(&'static str),
    /// No current CA of this region signed it.
    #[error("the certificate is not signed by a current CA of the region {0}")]
    UnknownIssuer(Label),
    /// The node does not trust this region.
    #[error("the region {0} is not in this node's bundle")]
    UnknownRegion(Label),
    /// In direct trust, the certificate is not one that is pinned.
    #[error("the key is not pinned under that name")]
    NotPinned,
    /// It is revoked.
    #[error("the certificate is revoked")]
    Revoked,
    /// It was valid until this time.
    #[error("the certificate expired at {0}")]
    Expired(Time),
    /// It is valid from this time.
    #[error("the certificate is not valid until {0}")]
    NotYetValid(Time),
    /// The statement breaks this rule.
    #[error("the statement is invalid: {0}")]
    Statement(&'static str),
    /// Its CAs do not follow from those that the node holds.
    #[error("its CA succession does not extend the one that this node holds")]
    Fork,
    /// It comes of a restore by another key than the region's recovery key.
    #[error(
        "it was restored with a key that is not the region's recovery key, or is not yet; restore the backup that was taken with the present key file"
    )]
    NotRecoveryKey,
    /// The statement has a critical entry of a later version.
    #[error("it says something that only a later meshjoin can act on safely; upgrade this node")]
    NeedsUpgrade,
    /// Nothing is signed while the clock reads this.
    #[error("the clock reads {:.10}, which cannot be right; nothing is signed until it is set", .0.to_string())]
    ClockNotSet(Time),
    /// The signer failed, in these words.
    #[error("signing failed: {0}")]
    Signing(String),
}

impl From<rcgen::Error> for TrustError {
    fn from(error: rcgen::Error) -> Self {
        Self::Signing(error.to_string())
    }
}

impl From<KeyError> for TrustError {
    fn from(error: KeyError) -> Self {
        Self::Signing(error.to_string())
    }
}
