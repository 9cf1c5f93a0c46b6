//! The values that everything else is made of: names, keys, secrets, addresses and times.

mod address;
mod bytes;
mod clock_history;
mod holder;
mod host_name;
mod key;
mod labels;
mod name;
pub mod own_signatures;
mod role;
mod secret;
mod sender;
mod text;
mod time;

pub use address::{AddressError, DEFAULT_PORT, HostPort};
pub use bytes::Blob;
pub use clock_history::{ClockHistory, ClockStep, ClockWatch};
pub use holder::{ExpectedIdentity, Holder, Identity};
pub(crate) use host_name::under;
pub use host_name::{HostName, HostNameError, LocalUser, Pattern};
pub(crate) use key::key_as_pem;
pub use key::{KeyError, KeyId, PrivateKey, PublicKey, Signer, StoredKey};
pub use labels::{LabelChange, LabelError, Labels};
pub use name::{Domain, FullName, Label, NameError, Target};
pub use role::{GlobalMay, OperatorRole, Role, Tier, TrustMode, UnknownWord};
pub use secret::{Secret, SecretError, SecretId, SecretKey, redact_tokens};
pub use sender::{Sender, SenderError};
pub(crate) use text::serde_as_text;
pub use text::{Text, escape_unprintable, is_unprintable, parse_from};
pub use time::{Now, Time};
