//! What crosses the network. `layout` has the bytes, and `docs/protocol.md` describes them.

mod codec;
mod datagram;
mod handshake;
mod layout;
mod link;
mod mail;
mod statement;
mod transcript;

pub use codec::*;
pub use datagram::*;
pub use handshake::*;
pub use link::*;
pub use mail::*;
pub use statement::*;
pub(crate) use transcript::succession_transcript;

pub const ALPN: &[u8] = b"meshjoin/2";
