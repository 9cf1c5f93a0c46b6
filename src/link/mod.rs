//! The connection that stays after a join: heartbeats, renewal, trust updates and reconnecting.

mod context;
mod downlink;
mod lane;
mod orders;
mod registry;
mod renewal;
mod replicas;
mod session;
mod trust_sync;
mod uplink;
mod uplinks;

pub use context::{Context, Event};
pub use downlink::serve;
pub use lane::{Channels, Lane, MAX_MAIL_LEN, Neighbour, Parcel};
pub use orders::{deliver_order, deliver_orders};
pub use registry::{Presence, Registry};
pub use replicas::join_replicas;
pub use trust_sync::TrustSync;
pub use uplinks::{ParentLink, Uplinks};

/// A link is lost once this many heartbeats in a row have gone unanswered.
const MISSED_LIMIT: u32 = 3;
