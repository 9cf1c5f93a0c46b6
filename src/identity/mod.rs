//! The values that everything else is made of: names, keys, secrets, addresses and times.

mod address;
mod bytes;
mod clock_history;
mod holder;
mod key;
mod name;
mod role;
mod secret;
mod text;
mod time;

pub use address::{AddressError, DEFAULT_PORT, HostPort};
pub use bytes::Blob;
pub(crate) use bytes::byte_id;
pub use clock_history::{ClockHistory, ClockWatch, Step};
pub use holder::{ExpectedIdentity, Holder, Identity};
pub(crate) use key::key_as_pem;
pub use key::{KeyError, KeyId, PrivateKey, PublicKey, Signer};
pub use name::{Domain, FullName, Label, NameError, Target};
pub(crate) use role::word_enum;
pub use role::{Role, Tier, TrustMode, UnknownWord};
pub use secret::{Secret, SecretError, SecretId, SecretKey, redact_tokens};
pub use text::{Text, escape_unprintable, is_unprintable};
pub(crate) use text::{parse_from, serde_as_text};
pub use time::{Clock, Time};
