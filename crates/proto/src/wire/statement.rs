//! What a region publishes about itself. `trust` checks it; here it is only data.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    byte_id,
    identity::{Blob, Domain, KeyId, Label, PublicKey, Time, TrustMode},
    word_enum,
};

byte_id! {
    /// A hash of all that a node holds about one region.
    Fingerprint, 16
}

/// One key in a region's lineage. Its place in the list is its CA number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Succession {
    pub key: PublicKey,
    /// The signature of the key before it. Empty for the first.
    pub endorsement: Blob,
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
    pub renew_below: u32,
    /// Keys of its members, and roots of the regions that it has withdrawn.
    pub revoked: BTreeSet<KeyId>,
    pub introductions: BTreeMap<Label, Introduction>,
    /// What later versions say. It is signed, stored and relayed with the rest.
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
