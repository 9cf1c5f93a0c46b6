//! What a member asks for at a join or a renewal, and what it is given.

use serde::{Deserialize, Serialize};

use super::{Position, Rank, SecretTag};
use crate::identity::{Blob, KeyId, Label, Labels, OperatorRole, PublicKey, SecretId, Time};

/// A region's word that a key is its agent. It outlasts the ledger that gave it.
#[derive(Clone, Debug, PartialEq)]
pub struct VoucherBody {
    pub member: KeyId,
    pub name: Label,
    pub secret: Option<SecretId>,
    /// The same, if it is a standing secret and no operator has approved the member.
    pub admitted_by: Option<SecretTag>,
    pub joined_at: Time,
    /// When it last got that name.
    pub named_at: Time,
    pub issued_at: Time,
    pub position: Position,
    pub operator: Option<OperatorRole>,
    pub labels: Labels,
    /// When `label` last changed them.
    pub labelled_at: Option<Time>,
    /// Of its ledger. One that had not heard of a theft may have taken the thief's word for this member.
    pub believed_from: Option<Rank>,
    /// How far its ledger had aged keys out. It knew of each revocation until then, or had allowed for it.
    pub keys_until: Time,
    pub gap: Option<Gap>,
}

/// A time for which the ledger that vouches for a member has no history, and by which a revocation of that member
/// could have aged out. Its controller was off or, if the region has signed anything then, it has stepped back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Gap {
    pub from: Time,
    pub to: Time,
}

/// A member keeps it unread, so that it shows a later version what that one wrote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Voucher {
    pub body: Blob,
    pub signer: PublicKey,
    pub signature: Blob,
}

/// The key that a member wants in its next leaf.
#[derive(Clone, Debug, PartialEq)]
pub struct LeafKey {
    pub key: PublicKey,
    /// Its signature over the member's id, so that nobody has another's key certified.
    pub proof: Blob,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LeafRequest {
    /// With a regional CA.
    Sign(LeafKey),
    /// In direct trust: the leaf that the agent has made.
    Pin(Blob),
    /// For a service that the region has given it.
    Service(Label, LeafKey),
    /// Of a later version, by its number.
    Unknown(u32),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Issued {
    /// With a regional CA.
    pub leaf: Option<Blob>,
    /// For an agent.
    pub voucher: Option<Voucher>,
}
