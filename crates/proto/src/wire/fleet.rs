//! What is said about members, and in an operator's name.

use serde::{Deserialize, Serialize};

use crate::{
    identity::{Blob, FullName, KeyId, Label, Labels, OperatorRole, Text, Tier, Time},
    word_enum,
};

word_enum! {
    /// Where a member stands with its controller.
    MemberState {
        /// It has a link.
        Online = "online",
        /// It has none.
        Offline = "offline",
        /// It waits for approval.
        Pending = "pending",
        /// Its key is barred for good.
        Revoked = "revoked",
        /// Its region is silent.
        Unknown = "unknown",
    }
}

/// One line of `meshjoin members`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// An agent's name, or a region's.
    pub name: Label,
    /// The region that it is a member of.
    pub region: Label,
    /// The tier that it joined on.
    pub tier: Tier,
    /// The key that joined.
    pub id: KeyId,
    /// Where it stands.
    pub state: MemberState,
    /// Where it was last seen.
    pub address: Text,
    /// When, by the controller's clock.
    pub last_seen: Time,
    /// When its newest certificate expires.
    pub not_after: Option<Time>,
    /// The round trip of its heartbeats, while it is online.
    pub latency_ms: Option<f32>,
    /// When that certificate has only a quarter of its lifetime left. It is renewed well before.
    pub overdue_at: Option<Time>,
    /// Its role, if it is an operator.
    pub operator: Option<OperatorRole>,
    /// What an operator has labelled it.
    pub labels: Labels,
    /// The version of meshjoin that it last said it runs.
    pub version: Option<Text>,
    /// What it last said is wrong with it.
    pub problems: Vec<Text>,
}

/// For whom a global passes a command on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Relayed {
    /// The operator, or for a local command the global's controller.
    pub by: Label,
    /// The operator's.
    pub key: Option<KeyId>,
}

/// One line of `meshjoin outbox`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Unread {
    /// The recipient.
    pub to: FullName,
    /// How many messages it has not acknowledged.
    pub count: u64,
    /// The region whose broker has them.
    pub waits_in: Label,
}

/// Changes to what a global knows of a region's members.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InventoryPart {
    /// That of the region's whole list.
    pub digest: u64,
    /// After the first name and up to the second, there is nobody but the `changed`.
    pub span: Option<(Option<Label>, Option<Label>)>,
    /// Each a [`Member`]. They stay bytes, so that every version finds the same digest.
    pub changed: Vec<Blob>,
    pub gone: Vec<Label>,
    pub events: Vec<Happening>,
}

/// Something for the status page that is too routine for the audit log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Happening {
    pub time: Time,
    /// A word such as `offline`.
    pub kind: Text,
    pub name: Option<Label>,
    pub cause: Text,
}
