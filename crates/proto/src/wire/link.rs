//! The frames of an established link.

use std::{net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Difference, Issued, LeafRequest, Refusal, SignedStatement, statement::Fingerprint};
use crate::{
    identity::{Blob, HostName, HostPort, KeyId, Label, LocalUser, Text, Tier, Time},
    word_enum,
};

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
    },
    /// From anyone to a controller: where is this name of the mesh? `hops` counts the links so far.
    Resolve { name: HostName, hops: u8 },
    /// From a controller to its agent: can it give that service to this user?
    CheckUser { service: Label, user: LocalUser },
    /// From an agent to its controller: a JWT-SVID for a service that it holds.
    Token { service: Label, audience: Vec<String> },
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revocation {
    /// `None` if the ledger has lost the member, so that only its name is revoked.
    pub id: Option<KeyId>,
    /// Whether the secret that it joined with still admits new nodes unattended.
    pub secret_is_live: bool,
    pub secret_is_suspended: bool,
}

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
}
