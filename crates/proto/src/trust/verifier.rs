//! The strict check of one member's certificate by another.

use super::{Bundle, Issuer, Leaf, Pins, TrustError};
use crate::identity::{Holder, Time};

/// Checks a leaf against the bundle and, in direct trust, the pins.
pub fn verify_peer(leaf: &Leaf, bundle: &Bundle, pins: &Pins, now: Time) -> Result<(), TrustError> {
    let (region, key) = (&leaf.identity.region, leaf.key.id());
    if matches!(leaf.identity.holder, Holder::Region(_)) {
        return Err(TrustError::Profile("a region's membership is shown only to its global"));
    }
    let held = bundle.get(region).filter(|_| bundle.trusts(region));
    let held = held.ok_or_else(|| TrustError::UnknownRegion(region.clone()))?;
    if held.has_revoked(key) {
        return Err(TrustError::Revoked);
    }
    match leaf.issuer {
        Issuer::Ca(number)
            if held.statement.lists_ca(number) && held.statement.has_signed(leaf) => {}
        Issuer::Ca(_) => return Err(TrustError::UnknownIssuer(region.clone())),
        Issuer::Itself if pins.contains(key, &leaf.der) => {}
        Issuer::Itself
            if leaf.identity.holder == Holder::Controller && held.statement.has_signed(leaf) => {}
        Issuer::Itself => return Err(TrustError::NotPinned),
    }
    leaf.check_dates(now)
}
