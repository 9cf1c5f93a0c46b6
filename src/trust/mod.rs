//! Who vouches for whom. Nothing here opens a socket or reads a clock.

mod authority;
mod bundle;
mod inspect;
mod leaf;
pub mod lineage;
mod parent;
mod pins;
pub mod profile;
mod statement;
mod verifier;

pub use authority::{Authority, Charter, Terms};
pub use bundle::{Bundle, Held, Merge, Route};
pub use inspect::presented_key;
pub use leaf::{Issuer, Leaf, Serial};
pub use parent::{ParentChain, ParentMismatch};
pub use pins::Pins;
pub use statement::Statement;
pub use verifier::verify_peer;

use crate::identity::{KeyError, Label, Time};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TrustError {
    #[error("the certificate is not a meshjoin one: {0}")]
    Profile(&'static str),
    #[error("the certificate is not signed by a current CA of the region {0}")]
    UnknownIssuer(Label),
    #[error("the region {0} is not in this node's bundle")]
    UnknownRegion(Label),
    #[error("the key is not pinned under that name")]
    NotPinned,
    #[error("the key is revoked")]
    Revoked,
    #[error("the certificate expired at {0}")]
    Expired(Time),
    #[error("the certificate is not valid until {0}")]
    NotYetValid(Time),
    #[error("the statement is invalid: {0}")]
    Statement(&'static str),
    #[error("its CA succession does not extend the one that this node holds")]
    Fork,
    #[error("it says something that only a later meshjoin can act on safely; upgrade this node")]
    NeedsUpgrade,
    #[error("the clock reads {:.10}, which cannot be right; nothing is signed until it is set", .0.to_string())]
    ClockNotSet(Time),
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
