//! Drives either end of a link over its connection.

mod lane;
pub mod questions;
mod session;
pub(crate) mod uplink;

pub use lane::{Channels, Lane, MAX_MAIL_LEN, Parcel};
pub use session::{Session, SessionEnd};

/// For a branch of `select!` that may have nothing to wait for.
pub async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}
