//! The connection that stays after a join: heartbeats, renewal and trust updates.
//!
//! A driver repeats three steps for either end: carry out its actions in order, `poll` it with the
//! node's present state, and wait for a frame, a change of that state, or the deadline.

mod downlink;
mod renewal;
mod session;
mod signer;
mod trust_sync;
mod uplink;

use std::time::Duration;

pub use downlink::{Downlink, DownlinkTask};
pub use renewal::RenewalError;
pub use session::{Action, Link, LinkEnd, LinkView, Neighbour, is_more_than_a_trickle};
pub(crate) use signer::SignerWatch;
pub use trust_sync::TrustSync;
pub use uplink::{ParentLink, ReplicaMove, Uplink, UplinkTask};

/// A link is lost once this many heartbeats in a row have gone unanswered.
pub const MISSED_LIMIT: u32 = 3;
pub(crate) const MIN_HEARTBEAT: Duration = Duration::from_millis(100);
