//! Rubbish from the network is refused without a panic or a large allocation.

use bytes::BytesMut;
use meshjoin::Secret;
use meshjoin_agent::transport::FrameCodec;
use meshjoin_proto::{
    trust::Leaf,
    wire::{
        self, Credentials, Datagram, Frame, MEMBER_FRAME_LIMIT, Mail, Request, Response,
        STRANGER_FRAME_LIMIT, WireError,
    },
};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use tokio_util::codec::{Decoder, Encoder};

use crate::protocol::{
    fixtures::{Region, start},
    golden::samples,
};

/// Which of the decoders take these bytes, and the most that any of them allocated.
fn decode_as_anything(bytes: &[u8]) -> ([bool; 6], u64) {
    let mut accepted = [false; 6];
    let used = allocation_counter::measure(|| {
        accepted = [
            Datagram::from_bytes(bytes).is_ok(),
            wire::decode::<Request>(bytes).is_ok(),
            wire::decode::<Credentials>(bytes).is_ok(),
            wire::decode::<Response>(bytes).is_ok(),
            wire::decode::<Frame>(bytes).is_ok(),
            wire::decode::<Mail>(bytes).is_ok(),
        ];
    });
    (accepted, used.bytes_max)
}

const ALLOCATION_LIMIT: u64 = 256 * 1024;

#[test]
fn every_truncation_and_extension_is_refused() {
    let kinds = ["datagram", "request", "credentials", "response", "frame", "mail"];
    for (name, bytes) in samples() {
        let Some(kind) = kinds.iter().position(|kind| name.starts_with(kind)) else { continue };
        assert!(decode_as_anything(&bytes).0[kind], "{name}");
        assert!((0..bytes.len()).all(|len| !decode_as_anything(&bytes[..len]).0[kind]), "{name}");
        // A reply has no length, and grows at its end.
        assert_eq!(
            decode_as_anything(&[&bytes[..], &[0]].concat()).0[kind],
            name.ends_with("-reply") && kind == 0,
            "{name}"
        );
    }
}

#[test]
fn a_huge_claimed_length_anywhere_allocates_little() {
    for (name, bytes) in samples() {
        for (at, claim) in
            (0..bytes.len().min(300)).flat_map(|at| [(at, 30_000_000u64), (at, u64::MAX)])
        {
            let spliced = [&bytes[..at], &[253], &claim.to_le_bytes(), &bytes[at + 1..]].concat();
            assert!(decode_as_anything(&spliced).1 < ALLOCATION_LIMIT, "{name} at {at}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(32005), failure_persistence: None, ..ProptestConfig::with_cases(512) })]

    #[test]
    fn random_bytes_harm_no_decoder(bytes in vec(any::<u8>(), 0..700)) {
        prop_assert!(decode_as_anything(&bytes).1 < ALLOCATION_LIMIT);
        prop_assert!(Leaf::read(bytes.clone().into()).is_err());
        let token = format!("mj1-{}", String::from_utf8_lossy(&bytes));
        prop_assert!(token.parse::<Secret>().is_err());
    }

    #[test]
    fn damaged_messages_harm_no_decoder(pick: Index, damage in vec((any::<Index>(), any::<u8>()), 1..6)) {
        static SAMPLES: std::sync::LazyLock<Vec<(&str, Vec<u8>)>> = std::sync::LazyLock::new(samples);
        let mut bytes = pick.get(&SAMPLES).1.clone();
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        prop_assert!(decode_as_anything(&bytes).1 < ALLOCATION_LIMIT);
    }

    #[test]
    fn a_damaged_certificate_is_never_signed_by_its_ca(at: Index, flip in 1u8..) {
        let east = Region::new("east");
        let good = east.issue("web1", start());
        let mut der = good.der.to_vec();
        *at.get_mut(&mut der) ^= flip;
        prop_assert!(Leaf::read(der.into()).ok().is_none_or(|leaf| !east.authority.statement().has_signed(&leaf)));
    }

    #[test]
    fn a_frame_is_refused_by_its_header_and_reserves_nothing(claim: u32, is_member: bool) {
        let (limit, claim) = (if is_member { MEMBER_FRAME_LIMIT } else { STRANGER_FRAME_LIMIT }, (claim >> (claim % 24)).max(1));
        let mut buffer = BytesMut::from(&claim.to_be_bytes()[..]);
        let outcome = FrameCodec { limit }.decode(&mut buffer);
        let is_right = if claim as usize > limit { matches!(outcome, Err(WireError::TooLarge { .. })) } else { matches!(outcome, Ok(None)) };
        prop_assert!(is_right && buffer.capacity() < 64);
    }

    #[test]
    fn frames_survive_any_split(frames in vec(vec(any::<u8>(), 0..50), 0..6), step in 1usize..20) {
        let (mut codec, mut stream, mut buffer) = (FrameCodec { limit: 50 }, BytesMut::new(), BytesMut::new());
        frames.iter().for_each(|frame| codec.encode(frame, &mut stream).unwrap());
        let mut decoded = Vec::new();
        for chunk in stream.chunks(step) {
            buffer.extend_from_slice(chunk);
            decoded.extend(std::iter::from_fn(|| codec.decode(&mut buffer).unwrap()));
        }
        prop_assert_eq!(decoded, frames);
    }
}
