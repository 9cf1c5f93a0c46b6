//! Proving a secret without sending it.
//!
//! Each key is derived for one message: from the secret, salted with what ties it to one TLS
//! connection or one probe, and labelled with version, tier, direction and purpose.

mod cipher;
mod keyring;
mod seal;

pub(crate) use cipher::OneTimeKey;
pub use keyring::{Keyring, Proof};
pub use seal::{Purpose, Seal};

/// The label of the TLS exporter that salts the keys of a connection.
pub const EXPORTER_LABEL: &[u8] = b"EXPORTER-meshjoin/1";
