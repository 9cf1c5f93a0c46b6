//! The part of a top controller's statement that leads from one lasting root to each region's CAs.

use super::Rank;
use crate::identity::{Blob, KeyId, Label, Pattern, PublicKey, Time};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Root {
    pub certificate: Blob,
    /// It lists the delegations that are revoked.
    pub crl: Blob,
    pub endorsement: Option<Endorsement>,
    /// Delegations that expired before this time have aged out.
    pub aged_until: Time,
    pub delegations: Vec<Delegation>,
}

/// What an organisation's CA has made of the root's key.
#[derive(Clone, Debug, PartialEq)]
pub struct Endorsement {
    pub since: Time,
    /// From the root's key upward, without a self-signed end.
    pub chain: Vec<Blob>,
    pub not_after: Time,
}

/// A region's CA, as far as the root needs to know it.
#[derive(Clone, Debug, PartialEq)]
pub struct DelegatedCa {
    pub region: Label,
    /// The first key of that region's lineage.
    pub lineage: KeyId,
    pub number: u64,
    pub key: PublicKey,
    pub not_after: Time,
}

/// The daily certificates for one CA, under one set of names. Their serials follow from this record.
#[derive(Clone, Debug, PartialEq)]
pub struct Delegation {
    pub ca: DelegatedCa,
    pub patterns: Vec<Pattern>,
    pub since: Time,
    /// The start of the last day that has one.
    pub renewed_at: Time,
    /// No earlier than the end of any of them.
    pub not_after: Time,
    /// The order of the region's statement when this last changed. An older one decides nothing.
    pub seen: (Rank, u64),
    pub revoked_at: Option<Time>,
    /// The last, while it is in use.
    pub certificate: Option<Blob>,
}

impl Root {
    pub fn endorsed_at(&self) -> Option<Time> {
        self.endorsement.as_ref().map(|it| it.since)
    }
}

impl Delegation {
    /// What tells it from the others of its root.
    pub fn id(&self) -> (KeyId, Time) {
        (self.ca.key.id(), self.since)
    }
}
