//! Finding parents. Discovery is advice: it never adds, removes or authorises a member.

mod backoff;
mod candidate;
pub mod hub;
pub mod sources;
mod supervisor;

pub use backoff::Backoff;
pub use candidate::{Candidate, Sighting, Source, SourceError};
pub use supervisor::supervise;
