//! The frames of an established link.

use std::{net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Difference, InventoryPart, Issued, LeafRequest, Member, Refusal, Relayed, SignedStatement,
    Unread, statement::Fingerprint,
};
use crate::identity::{Blob, HostName, HostPort, KeyId, Label, LocalUser, Text, Time};

#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    /// The child's heartbeat, or the parent's check for a clone.
    Ping {
        latency_us: u32,
    },
    /// `links` is how many the sender has, so that they can spread their return after a restart.
    Pong {
        clock: Time,
        links: u32,
    },
    /// What the sender holds. The answer is one `Trust` with what differs, even if empty.
    Holds(Vec<(Label, Fingerprint)>),
    Trust {
        statements: Vec<Arc<SignedStatement>>,
        is_answer: bool,
        differences: Vec<Difference>,
    },
    Renew(LeafRequest),
    Renewed(Result<Issued, Refusal>),
    /// The parent ends the link, or a global ends that to a peer which it has withdrawn.
    Dismissed(Refusal),
    /// Each [`Question`] says who may ask it.
    Ask {
        id: u64,
        question: Question,
    },
    Answer {
        id: u64,
        answer: Answer,
    },
    /// A piece of a message for the broker, small enough that other frames can pass it.
    Mail {
        piece: Blob,
        is_last: bool,
    },
    /// The live controllers of the parent's region, whenever they change.
    Replicas(Vec<Replica>),
    /// What `status` lists on the member, on each new link and whenever that changes.
    Problems(Vec<Text>),
    /// Of a later version, by its number.
    Unknown(u32),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Replica {
    pub name: Label,
    pub addresses: Vec<HostPort>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    /// From a global to one of its regions, as is `Revoke`.
    Members,
    Revoke {
        name: Label,
        free_name: bool,
        /// For an order that had to wait: how long. A node that took over the name since is spared.
        age_ms: Option<u64>,
        keep_secret: bool,
        /// The operator who gave the order, in the global's region.
        by: Option<Label>,
        /// The same each time that this order is given.
        id: [u8; 16],
    },
    /// From anyone to a controller: where is this name of the mesh? `hops` counts the links so far.
    Resolve { name: HostName, hops: u8 },
    /// From a controller to its agent: can it give that service to this user?
    CheckUser { service: Label, user: LocalUser },
    /// From an agent to its controller: a JWT-SVID for a service that it holds.
    Token { service: Label, audience: Vec<String> },
    /// From an agent to its controller, or `relayed` from a global to one of its regions.
    Command {
        /// The same in every try.
        id: [u8; 16],
        /// A `control::commands::Command` in JSON.
        command: Blob,
        /// Where it is to run, if not at the controller that is asked.
        region: Option<Label>,
        relayed: Option<Relayed>,
    },
    /// From a global to one of its regions: what waits there from this node of the global's region?
    Unread { sender: Label },
    /// From a region to its global.
    Inventory(Box<InventoryPart>),
    /// Of a later version, by its number.
    Unknown(u32),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Members(Vec<Member>),
    Revoked(Revocation),
    /// Asking again would not help.
    Refused(Text),
    TryLater(Text),
    /// The question is of a later version, or not this side's to ask.
    Unsupported,
    /// Empty if the name is known, and nobody is online under it.
    Addresses(Vec<IpAddr>),
    NoSuchName,
    Yes,
    Token(String),
    /// What a command has to report: for `members` a list of [`Member`], and otherwise JSON.
    Done(Blob),
    Unread(Vec<Unread>),
    /// The global's inventory has another digest.
    Differs,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revocation {
    /// `None` if the ledger has lost the member, so that only its name is revoked.
    pub id: Option<KeyId>,
    /// Whether the secret that it joined with still admits new nodes unattended.
    pub secret_is_live: bool,
    pub secret_is_suspended: bool,
}
