//! What discovery says and asks. It is advice: it never adds, removes or authorises a member.

mod candidate;
mod choice;
mod probe;
mod query;

pub use candidate::{Candidate, Change, Sighting};
pub use choice::Nearness;
pub use probe::{Probe, answer_probe};
pub use query::Query;

/// The names of the sources that the search tells apart.
pub const UDP_SOURCE: &str = "udp";
pub const STATIC_SOURCE: &str = "static";
pub const DNS_SOURCE: &str = "dns";

/// The name behind an address that this source resolved itself, from that entry's key.
pub(crate) fn srv_target(key: &str) -> Option<&str> {
    Some(key.split_once('/')?.0.split_once(':')?.0)
}
