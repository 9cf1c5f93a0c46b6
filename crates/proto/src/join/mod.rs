//! The joiner's side: finding a parent, checking it, and asking to be admitted.

mod client;
mod dial_error;
mod dial_queue;
mod error;
mod expectation;
mod lookout;
mod precedence;
mod search;
mod stray;

pub use client::{
    Accepted, Behind, Check, DialRoute, Intent, JoinAttempt, JoinClient, JoinSettings,
    PendingCheck, VerifiedParent,
};
pub use dial_error::{DialError, Progress};
pub use error::{JoinError, JoinErrorKind, Mesh};
pub use search::{Search, SearchAction, SearchReport, SearchView, spread_of};
