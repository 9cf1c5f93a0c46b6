//! What the built-in broker says on a link's mail lane.

use serde::{Deserialize, Serialize};

use crate::{
    byte_id, chance,
    identity::{Blob, FullName, Text, Time},
};

/// The largest body of a message.
pub const MAX_MESSAGE_LEN: usize = 1024 * 1024;

byte_id! {
    /// Chosen by the sender, and the same in every retry.
    MessageId, 16
}

impl MessageId {
    /// The time, which keeps an index of ids compact, then 80 random bits.
    pub fn new(now: Time) -> Self {
        let mut id: [u8; 16] = chance::pick();
        id[..6].copy_from_slice(&now.millis().to_be_bytes()[2..]);
        Self(id)
    }
}

/// Who wrote a message, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum MessageKind {
    /// A node sent it.
    Ordinary,
    /// From a controller: the message with this id was not delivered.
    Undelivered(MessageId),
    /// From a controller, about the recipient's storage quota.
    Quota,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Letter {
    pub id: MessageId,
    pub from: FullName,
    pub to: FullName,
    pub kind: MessageKind,
    /// How long it has waited. No two clocks need agree for that.
    pub age_ms: u64,
    /// The bridges that it has crossed.
    pub hops: u8,
    pub body: Blob,
}

/// Where a letter lies in a controller's store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    pub seq: u64,
    pub id: MessageId,
}

/// An agent calls its controller. Controllers call each other, with `Forward` only.
#[derive(Clone, Debug, PartialEq)]
pub enum Mail {
    Call {
        number: u64,
        call: Call,
    },
    Reply {
        number: u64,
        reply: Result<Reply, MailError>,
    },
    /// Of a later version, by its number.
    Unknown(u32),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    /// It has no sender: that is whoever holds the link.
    Post {
        id: MessageId,
        to: FullName,
        body: Blob,
    },
    /// Waits for letters in the caller's own inbox. It replaces an earlier `Fetch`.
    Fetch {
        after: u64,
    },
    Acknowledge(Vec<Slot>),
    Forward(Vec<Letter>),
    /// Of a later version, by its number.
    Unknown(u32),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Done,
    Letters(Vec<(u64, Letter)>),
    /// For each letter, why it was refused if it was.
    Forwarded(Vec<Option<MailError>>),
    /// The call is of a later version.
    Unsupported,
}

/// Why a message was not sent or read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum MailError {
    /// The body is over 1 MiB.
    #[error("the message is over the limit of 1 MiB; split it, or send a reference to it")]
    TooLarge,
    /// Its region has no such member.
    #[error("{0} is not a member; check the name with `meshjoin members` on its controller")]
    UnknownRecipient(FullName),
    /// The mesh has no such region.
    #[error(
        "the region of {0} is not part of this mesh; check the name, and that its controller has joined the global"
    )]
    UnknownRegion(FullName),
    /// The sender has had too much waiting for too long.
    #[error(
        "{sender} is stopped for having too much unread mail waiting on {controller}; have it read, then run `meshjoin resume {sender}` there"
    )]
    Stopped {
        /// Who is stopped.
        sender: FullName,
        /// Where.
        controller: FullName,
    },
    /// A storage limit is reached, as this says.
    #[error("the storage limit is reached: {0}")]
    Full(Text),
    /// This node is revoked.
    #[error("this node is revoked; to join as a new node run `meshjoin reset --yes`")]
    Revoked,
    /// It will never be taken, for this reason.
    #[error("{0}")]
    Refused(Text),
    /// Trying again with the same id is safe.
    #[error("the broker cannot be reached now: {0}")]
    Unavailable(Text),
}

impl MailError {
    /// Makes [`Self::Unavailable`].
    pub fn unavailable(cause: impl std::fmt::Display) -> Self {
        Self::Unavailable(Text::new(cause))
    }
}
