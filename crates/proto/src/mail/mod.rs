//! Where letters go. `routing`, `accepting` and `repeats` hold for both brokers; the rest is the built-in one's.

pub mod accepting;
mod forwarding;
pub mod quota;
pub mod repeats;
pub mod routing;
mod storing;
mod sweeping;

use std::time::Duration;

pub use forwarding::Bridge;
pub use storing::{MailTxn, Mailbox, REGION_QUEUE};

use crate::wire::MAX_MESSAGE_LEN;

/// After this long unread, a message is dropped and its sender told.
pub const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 3600);
/// The most that one fetch or one forward carries.
pub const BATCH_LETTERS: u64 = repeats::MAX_BATCH as u64;
pub const BATCH_BYTES: u64 = MAX_MESSAGE_LEN as u64;
