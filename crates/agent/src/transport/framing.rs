//! Cuts a stream into frames.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use meshjoin_proto::wire::{MEMBER_FRAME_LIMIT, WireError};
use tokio_util::codec::{Decoder, Encoder};

const HEADER_LEN: usize = 4;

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
