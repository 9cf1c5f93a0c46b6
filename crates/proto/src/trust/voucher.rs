//! Signing and checking vouchers, and the proof that comes with a leaf's key.

use super::TrustError;
use crate::{
    identity::{KeyId, PrivateKey, PublicKey},
    wire::{self, LeafKey, RegionIdentity, Voucher, VoucherBody, leaf_key_transcript},
};

/// A member sends its voucher in a frame that must fit a stranger's limit.
const MAX_VOUCHER_LEN: usize = 1280;

impl Voucher {
    pub fn sign(
        of: RegionIdentity,
        body: &VoucherBody,
        ca: &PrivateKey,
    ) -> Result<Self, TrustError> {
        let body = wire::encode(body);
        Ok(Self { signature: ca.sign(&of.voucher(&body))?, signer: ca.public(), body: body.into() })
    }

    /// What it says, whoever has signed it.
    pub fn read(&self) -> Option<VoucherBody> {
        wire::decode(&self.body).ok()
    }

    #[must_use]
    pub fn is_signed(&self, of: RegionIdentity) -> bool {
        self.signer.signed(&of.voucher(&self.body), &self.signature)
    }

    pub(crate) fn fits(&self) -> bool {
        self.body.len() + self.signature.len() <= MAX_VOUCHER_LEN
    }
}

impl LeafKey {
    pub fn prove(key: &PrivateKey, member: KeyId) -> Result<Self, TrustError> {
        Ok(Self { key: key.public(), proof: key.sign(&leaf_key_transcript(member))? })
    }

    /// The key, if its holder asks for this member and it is not the member's own.
    pub fn proved_for(&self, member: KeyId) -> Option<PublicKey> {
        Some(self.key).filter(|key| {
            key.id() != member && key.signed(&leaf_key_transcript(member), &self.proof)
        })
    }
}
