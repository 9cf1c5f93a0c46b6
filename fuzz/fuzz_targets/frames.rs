//! The length-prefixed framing, and every message that a frame can hold.

#![no_main]

use bytes::BytesMut;
use libfuzzer_sys::fuzz_target;
use meshjoin_agent::transport::FrameCodec;
use meshjoin_fuzz::{decode_checked, messages, plant};
use meshjoin_proto::{
    control::commands::Command,
    wire::{
        Application, Credentials, Frame, Mail, Member, Request, Response, STRANGER_FRAME_LIMIT,
        Verdict,
    },
};
use tokio_util::codec::{Decoder, Encoder};

fuzz_target!(init: plant("frames", seeds()), |bytes: &[u8]| {
    check_framing(bytes);
    decode_checked::<Request>(bytes);
    decode_checked::<Response>(bytes);
    decode_checked::<Application>(bytes);
    decode_checked::<Credentials>(bytes);
    decode_checked::<Verdict>(bytes);
    decode_checked::<Frame>(bytes);
    decode_checked::<Mail>(bytes);
    decode_checked::<Member>(bytes);
    if let Some(command) = Command::from_json(bytes) {
        let again = Command::from_json(&command.to_json()).expect("a command does not read back");
        assert_eq!((again.to_json(), again.needs()), (command.to_json(), command.needs()));
    }
});

fn seeds() -> Vec<Vec<u8>> {
    let stream = framed(&messages::mail());
    let command = r#"{"TokenCreate":{"request":{"tier":"agent","ttl":{"secs":1,"nanos":0},"uses":1,"approval":false},"grants":{"labels":{"a":"b"}}}}"#;
    [messages::handshake(), messages::link(), messages::mail(), vec![stream, command.into()]]
        .concat()
}

fn framed(frames: &[Vec<u8>]) -> Vec<u8> {
    let (mut codec, mut stream) = (FrameCodec { limit: STRANGER_FRAME_LIMIT }, BytesMut::new());
    for frame in frames {
        codec.encode(frame, &mut stream).unwrap();
    }
    stream.into()
}

fn check_framing(stream: &[u8]) {
    let Some(&last) = stream.last() else { return };
    let (frames, is_refused) = read(stream, stream.len());
    assert!(frames.iter().all(|it| it.len() <= STRANGER_FRAME_LIMIT), "a frame is over the limit");
    assert!(stream.starts_with(&framed(&frames)), "the frames are not what was sent");
    let in_pieces = read(stream, usize::from(last) + 1);
    assert_eq!(in_pieces, (frames, is_refused), "the frames depend on how the stream is cut");
}

/// The frames of a stream that arrives in pieces, and whether it was then refused.
fn read(stream: &[u8], piece_len: usize) -> (Vec<Vec<u8>>, bool) {
    let mut codec = FrameCodec { limit: STRANGER_FRAME_LIMIT };
    let (mut buffer, mut frames) = (BytesMut::new(), Vec::new());
    for piece in stream.chunks(piece_len) {
        buffer.extend_from_slice(piece);
        loop {
            let capacity = buffer.capacity();
            let decoded = codec.decode(&mut buffer);
            assert!(buffer.capacity() <= capacity, "a claimed length reserves memory");
            match decoded {
                Ok(Some(frame)) => frames.push(frame.into()),
                Ok(None) => break,
                Err(_) => return (frames, true),
            }
        }
    }
    (frames, false)
}
