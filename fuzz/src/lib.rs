//! What the fuzz targets share: well-formed samples, and the check that a value re-encodes.

pub mod messages;
pub mod region;

use std::{fs, path::Path};

use meshjoin_proto::wire::{self, Wire};

/// Writes a target's seeds into its corpus. Call it from `init`, which runs before that is read.
pub fn plant(target: &str, seeds: impl IntoIterator<Item = Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).unwrap();
    for (number, seed) in seeds.into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}

/// Decodes `bytes`. What is accepted must survive being sent on, and nothing may follow it.
pub fn decode_checked<T: Wire>(bytes: &[u8]) -> Option<T> {
    let value: T = wire::decode(bytes).ok()?;
    let encoded = wire::encode(&value);
    let again: T = wire::decode(&encoded).expect("an accepted value does not decode again");
    // By bytes, because a latency can be NaN.
    assert_eq!(wire::encode(&again), encoded, "a value changes when it is sent on");
    assert!(wire::decode::<T>(&[bytes, &[0]].concat()).is_err(), "a trailing byte is accepted");
    Some(value)
}
