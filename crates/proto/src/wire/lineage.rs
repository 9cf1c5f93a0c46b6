//! A region's keys, and who has signed for which. `trust::lineage` checks them.

use serde::{Deserialize, Serialize};

use crate::identity::{Blob, KeyId, PublicKey, Time};

/// One CA in a region's lineage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Succession {
    pub key: PublicKey,
    /// The signature of the CA before it, or of the recovery key. Empty for the first.
    pub endorsement: Blob,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Recovery>,
}

/// Says that a CA came of a restore, and so needs no predecessor.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recovery {
    /// The CA's number. The restore with the highest leads the region.
    pub number: u64,
    /// Whether nothing that earlier CAs have signed is to be believed.
    pub is_stolen: bool,
    pub by: PublicKey,
}

/// A CA's place among all that a region has ever had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    /// The number of the last restore before it, or 0.
    pub restore: u64,
    pub number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RankedKey {
    pub rank: Rank,
    pub key: KeyId,
}

/// The public half of a key that a backup's key file yields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecoveryKey {
    pub key: PublicKey,
    pub registered_at: Time,
    /// Its own signature over the region's identity.
    pub consent: Blob,
    /// The key that it replaces, with that one's signature. Without, only the CA has named it.
    pub handover: Option<(PublicKey, Blob)>,
}

/// A CA's signature for a recovery key, by which a token that pins that CA follows a restore.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backing {
    pub ca: PublicKey,
    pub recovery_key: KeyId,
    pub signature: Blob,
}

/// Who may restore a region.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecoveryKeys {
    /// Oldest first.
    pub keys: Vec<RecoveryKey>,
    /// Also those of CAs that a restore has missed.
    pub backings: Vec<Backing>,
}

/// What a controller shows of its right to lead.
#[derive(Clone, Debug, PartialEq)]
pub struct Ancestry {
    pub lineage: Vec<Succession>,
    pub recovery: RecoveryKeys,
}
