//! Encrypting stored data under a secret.
//!
//! The form is a header, a random 32-byte salt, then AES-256-GCM with both as associated data. The
//! key is HKDF of the secret with that salt, so each key seals once and the nonce can be zero.

use zeroize::Zeroizing;

use crate::{gate::OneTimeKey, identity::SecretKey};

const SALT_LEN: usize = 32;

fn cipher(secret: &SecretKey, label: &str, salt: &[u8]) -> OneTimeKey {
    OneTimeKey::new(&secret.derive(salt, label))
}

pub fn seal(secret: &SecretKey, label: &str, header: &[u8], plain: &[u8]) -> Vec<u8> {
    let salt: [u8; SALT_LEN] = rand::random();
    let clear = [header, &salt].concat();
    let sealed = cipher(secret, label, &salt).seal(&clear, plain);
    [clear, sealed].concat()
}

pub fn open(
    secret: &SecretKey,
    label: &str,
    header_len: usize,
    stored: &[u8],
) -> Option<Zeroizing<Vec<u8>>> {
    let (clear, sealed) = stored.split_at_checked(header_len + SALT_LEN)?;
    cipher(secret, label, &clear[header_len..]).open(clear, sealed)
}
