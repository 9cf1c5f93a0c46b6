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

/// The bytes that a signature covers. They are built by hand, because stored signatures must
/// outlive any change of wire codec.
struct Transcript(Vec<u8>);

impl Transcript {
    fn new(purpose: &str) -> Self {
        let mut transcript = Self(Vec::new());
        transcript.bytes(purpose.as_bytes());
        transcript
    }

    fn number(&mut self, number: u64) -> &mut Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    fn count(&mut self, count: usize) -> &mut Self {
        self.number(count as u64)
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.count(bytes.len()).0.extend(bytes);
        self
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.bytes(text.as_bytes())
    }
}
