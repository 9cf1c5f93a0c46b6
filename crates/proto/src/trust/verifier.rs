//! The strict check of one member's certificate by another.

use super::{Bundle, Issuer, Leaf, Pins, TrustError};
use crate::identity::{Holder, Time};

/// Checks a leaf against the bundle and, in direct trust, the pins.
pub fn verify_peer(leaf: &Leaf, bundle: &Bundle, pins: &Pins, now: Time) -> Result<(), TrustError> {
    let region = &leaf.identity.region;
    if matches!(leaf.identity.holder, Holder::Region(_)) {
        return Err(TrustError::Profile("a region's membership is shown only to its global"));
    }
    let held = bundle.get(region).filter(|_| bundle.trusts(region));
    let statement = &held.ok_or_else(|| TrustError::UnknownRegion(region.clone()))?.statement;
    match leaf.issuer {
        Issuer::Ca(_) if statement.lists_serial(leaf.serial) => Err(TrustError::Revoked),
        _ if statement.has_signed(leaf) => leaf.check_dates(now),
        Issuer::Ca(_) => Err(TrustError::UnknownIssuer(region.clone())),
        Issuer::Itself if pins.contains(&leaf.der) => leaf.check_dates(now),
        Issuer::Itself => Err(TrustError::NotPinned),
    }
}
