//! What a region publishes about itself. `trust` checks it; here it is only data.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Succession;
use crate::{
    byte_id,
    identity::{Blob, Domain, KeyId, Label, Time, TrustMode},
    word_enum,
};

byte_id! {
    /// A hash of the statement that a node holds about one region.
    Fingerprint, 16
}

/// A CA in use with its CRL, or in direct trust a leaf of the controller with none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Anchor {
    pub certificate: Blob,
    pub crl: Option<Blob>,
}

word_enum! {
    /// What another region is to the one that introduces it.
    Relation { Child = "child", Parent = "parent", Peer = "peer" }
}

/// Binds a region's name to its lineage.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Introduction {
    pub root: KeyId,
    pub relation: Relation,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StatementBody {
    pub domain: Domain,
    pub region: Label,
    pub trust: TrustMode,
    pub generation: u64,
    pub issued_at: Time,
    pub lineage: Vec<Succession>,
    pub anchors: Vec<Anchor>,
    /// Leaves of CAs with a lower number are to be replaced at once.
    pub renew_below: u64,
    /// What stays for good: the roots of withdrawn regions, and the keys of replicas.
    pub revoked: BTreeSet<KeyId>,
    pub introductions: BTreeMap<Label, Introduction>,
    /// Its [`Facts`](super::Facts), and what later versions say, which is signed, stored and relayed too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub kind: u32,
    pub value: Blob,
}

/// A body, signed by the last key of its lineage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignedStatement {
    pub body: StatementBody,
    pub signature: Blob,
}

/// Turns the statement that a neighbour holds into a later one.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub region: Label,
    pub base: Fingerprint,
    /// A node that has this already, by another way, needs nothing more.
    pub result: Fingerprint,
    /// Deltas in librsync's format, each applied to the result of the one before.
    pub steps: Vec<Blob>,
}
