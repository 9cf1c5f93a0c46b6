//! Values to bytes, and bytes to length-prefixed frames.

use bincode::config::{Configuration, Limit, LittleEndian, Varint};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use tokio_util::codec::{Decoder, Encoder};

/// The largest frame from a peer that has proved nothing yet.
pub const STRANGER_FRAME_LIMIT: usize = 4 * 1024;
/// The largest frame of all: room for a million revoked keys, or a large region's member list.
pub const MEMBER_FRAME_LIMIT: usize = 32 * 1024 * 1024;

const HEADER_LEN: usize = 4;
/// bincode counts a one-byte integer at its full width, so its limit is set above the frame's.
const DECODE_LIMIT: usize = 4 * MEMBER_FRAME_LIMIT;
const FORMAT: Configuration<LittleEndian, Varint, Limit<DECODE_LIMIT>> =
    bincode::config::standard().with_limit();

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("a message of {len} bytes is over the limit of {limit}")]
    TooLarge { len: usize, limit: usize },
    #[error("a message is malformed")]
    Malformed,
    #[error("{0}")]
    Io(#[from] std::io::Error),
}

pub fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, FORMAT).expect("wire types hold only what bincode writes")
}

/// Decodes a value that fills `bytes` exactly.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, WireError> {
    match decode_prefix(bytes)? {
        (value, []) => Ok(value),
        _ => Err(WireError::Malformed),
    }
}

pub(super) fn decode_prefix<'a, T: Deserialize<'a>>(
    bytes: &'a [u8],
) -> Result<(T, &'a [u8]), WireError> {
    let decoded = bincode::serde::borrow_decode_from_slice(bytes, FORMAT);
    let (value, len) = decoded.map_err(|_| WireError::Malformed)?;
    Ok((value, &bytes[len..]))
}

/// A 32-bit big-endian length, then that many bytes.
///
/// Unlike tokio-util's own codec it reserves nothing for a length that is only claimed.
#[derive(Debug)]
pub struct FrameCodec {
    pub limit: usize,
}

impl Decoder for FrameCodec {
    type Item = Bytes;
    type Error = WireError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, WireError> {
        let Some(header) = buffer.first_chunk() else {
            return Ok(None);
        };
        let len = u32::from_be_bytes(*header) as usize;
        if len > self.limit {
            return Err(WireError::TooLarge { len, limit: self.limit });
        }
        if buffer.len() < HEADER_LEN + len {
            return Ok(None);
        }
        buffer.advance(HEADER_LEN);
        Ok(Some(buffer.split_to(len).freeze()))
    }
}

impl Encoder<&[u8]> for FrameCodec {
    type Error = WireError;

    fn encode(&mut self, frame: &[u8], buffer: &mut BytesMut) -> Result<(), WireError> {
        let (len, limit) = (frame.len(), MEMBER_FRAME_LIMIT);
        if len > limit {
            return Err(WireError::TooLarge { len, limit });
        }
        buffer.reserve(HEADER_LEN + len);
        buffer.put_u32(len as u32);
        buffer.put_slice(frame);
        Ok(())
    }
}
