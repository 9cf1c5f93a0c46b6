//! What crosses the network. `layout` has the bytes, and `docs/protocol.md` describes them.

mod codec;
mod datagram;
mod doubts;
mod facts;
mod fleet;
mod handshake;
mod layout;
mod lineage;
mod link;
mod mail;
mod naming;
mod root;
mod statement;
mod transcript;
mod voucher;

pub use codec::*;
pub use datagram::*;
pub use doubts::*;
pub use facts::*;
pub use fleet::*;
pub use handshake::*;
pub use lineage::*;
pub use link::*;
pub use mail::*;
pub use naming::*;
pub use root::*;
pub use statement::*;
pub use transcript::RegionIdentity;
pub(crate) use transcript::{leaf_key_transcript, succession_transcript};
pub use voucher::*;

pub const ALPN: &[u8] = b"meshjoin/2";
