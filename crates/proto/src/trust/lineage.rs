//! A region's chain of keys, each signed for by the one before.

use super::TrustError;
use crate::{
    identity::{Domain, KeyId, Label, PrivateKey, PublicKey},
    wire::{Succession, succession_transcript},
};

/// Bounds the work of checking a lineage. At the default lifetime it lasts 8,000 years.
pub const MAX_LEN: usize = 16_384;

/// The entry that makes `next` CA `number`, after `previous`.
pub fn endorse(
    domain: &Domain,
    region: &Label,
    number: usize,
    previous: &PrivateKey,
    next: PublicKey,
) -> Result<Succession, TrustError> {
    let endorsement = previous.sign(&succession_transcript(domain, region, number, &next))?;
    Ok(Succession { key: next, endorsement })
}

/// Checks every endorsement, except those in a prefix that is `known` to be good.
pub fn verify(
    domain: &Domain,
    region: &Label,
    lineage: &[Succession],
    known: &[Succession],
) -> Result<(), TrustError> {
    if lineage.len() > MAX_LEN || !lineage.first().is_some_and(|it| it.endorsement.is_empty()) {
        return Err(TrustError::Statement("its lineage is empty, too long or has no root"));
    }
    let checked = lineage.iter().zip(known).take_while(|(a, b)| a == b).count();
    for number in checked.max(1)..lineage.len() {
        let Succession { key, endorsement } = &lineage[number];
        if !lineage[number - 1]
            .key
            .signed(&succession_transcript(domain, region, number, key), endorsement)
        {
            return Err(TrustError::Statement("a CA is not signed for by the one before"));
        }
    }
    Ok(())
}

/// Whether the shorter of the two is the start of the other.
pub fn agree(a: &[Succession], b: &[Succession]) -> bool {
    a.iter().zip(b).all(|(a, b)| a.key == b.key)
}

pub fn contains(lineage: &[Succession], pin: KeyId) -> bool {
    lineage.iter().any(|it| it.key.id() == pin)
}
