//! Where candidates come from. Discovery is advice: it never adds, removes or authorises a member.

pub mod hub;
mod source;
pub mod sources;
mod supervisor;
mod survey;
pub mod udp;

pub use source::{Source, SourceError};
pub use supervisor::supervise;
pub(crate) use survey::probe;
pub use survey::{Scope, Survey, survey};
