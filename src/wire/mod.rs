//! What crosses the network, as plain data. `docs/protocol.md` describes the bytes.
//!
//! The order of fields and variants is the format: append, and never reorder.

mod codec;
mod datagram;
mod handshake;
mod link;
mod mail;
mod statement;

pub use codec::{FrameCodec, MEMBER_FRAME_LIMIT, STRANGER_FRAME_LIMIT, WireError, decode, encode};
pub use datagram::*;
pub use handshake::*;
pub use link::*;
pub use mail::*;
pub use statement::*;

pub const ALPN: &[u8] = b"meshjoin/1";
