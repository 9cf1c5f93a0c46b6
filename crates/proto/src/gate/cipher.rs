//! AES-256-GCM under a key that seals one message, so that the nonce can be zero.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use zeroize::Zeroizing;

pub(crate) struct OneTimeKey(LessSafeKey);

impl OneTimeKey {
    pub fn new(key: &[u8; 32]) -> Self {
        Self(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).expect("it has the right length")))
    }

    pub fn seal(self, associated: &[u8], plain: &[u8]) -> Vec<u8> {
        // With room for the tag, so that no copy of the plain text is left behind.
        let mut bytes = Vec::with_capacity(plain.len() + AES_256_GCM.tag_len());
        bytes.extend_from_slice(plain);
        let sealed = self.0.seal_in_place_append_tag(zero(), Aad::from(associated), &mut bytes);
        sealed.expect("what fits in memory is below GCM's limit");
        bytes
    }

    pub fn open(self, associated: &[u8], sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let mut bytes = Zeroizing::new(sealed.to_vec());
        let len = self.0.open_in_place(zero(), Aad::from(associated), &mut bytes).ok()?.len();
        bytes.truncate(len);
        Some(bytes)
    }
}

fn zero() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}
