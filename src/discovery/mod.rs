//! Finding parents. Discovery is advice: it never adds, removes or authorises a member.

mod backoff;
mod candidate;
mod choice;
pub mod directed;
pub mod hub;
pub mod sources;
mod supervisor;
mod survey;
pub mod udp;

pub use backoff::Backoff;
pub use candidate::{Candidate, Sighting, Source, SourceError};
pub use choice::Nearness;
pub use supervisor::supervise;
pub use survey::{Survey, survey};
