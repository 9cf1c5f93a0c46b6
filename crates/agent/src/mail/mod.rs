//! An inbox for every member, with two brokers behind one seam.

mod builtin;
mod calls;
mod client;
mod inbox;
mod mailer;
pub mod stall;

use std::net::SocketAddr;

pub use builtin::connect;
use bytes::Bytes;
pub use calls::{Calls, reply_bytes};
pub use client::{LocalStore, ReaderEpoch, start_local};
use futures_util::future::BoxFuture;
pub use inbox::Inbox;
pub use mailer::{Brokers, Mailer};
use meshjoin_proto::{
    identity::FullName,
    mail::Mailbox,
    wire::{Letter, MailError, MessageId, MessageKind},
    word_enum,
};

word_enum! {
    /// What carries a region's messages.
    BrokerKind {
        /// The controller's ledger, and the links that exist anyway.
        Builtin = "builtin",
        /// A `nats-server` that the controller runs.
        Nats = "nats",
    }
}

/// A message from a node's inbox.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Message {
    /// The same in every delivery of this message.
    pub id: MessageId,
    /// From the sender's verified certificate.
    pub from: FullName,
    /// Whether it is a member's, or a controller's notice.
    pub kind: MessageKind,
    /// Up to 1 MiB.
    pub body: Bytes,
}

impl From<Letter> for Message {
    fn from(Letter { id, from, kind, body, .. }: Letter) -> Self {
        Self { id, from, kind, body: body.0 }
    }
}

/// One node's way to send and to read.
pub trait Broker: Send + Sync {
    /// One attempt, which succeeds once the message is durably stored. After
    /// [`MailError::Unavailable`] it is made again with the same id, and must not store it twice.
    fn send(
        &self,
        id: MessageId,
        to: FullName,
        body: Bytes,
    ) -> BoxFuture<'_, Result<(), MailError>>;

    /// Starts at the oldest unacknowledged message. Only one reader is open at a time.
    fn reader(&self) -> Box<dyn Reader>;

    /// Where an ordinary client connects, if it has a port of its own.
    fn address(&self) -> Option<SocketAddr> {
        None
    }
}

/// Rides out a broker that is away: it waits, and gives no acknowledged message a second time.
pub trait Reader: Send {
    /// Cancelling it loses nothing.
    fn next(&mut self) -> BoxFuture<'_, Result<Message, MailError>>;

    /// Returns at once. The broker is told in the background, also after this reader is dropped.
    fn acknowledge(&mut self, message: &Message);

    /// Waits until the broker has stored every acknowledgement.
    fn flush(&mut self) -> BoxFuture<'_, ()>;
}

/// What a controller's broker knows of the messages that wait in it.
pub trait Outboxes: Send + Sync {
    /// How many wait for this node of the region, notices included.
    fn waiting_for(&self, reader: Mailbox) -> BoxFuture<'_, Result<u64, MailError>>;

    /// For each recipient, how many of this sender's.
    fn unread_from(
        &self,
        sender: FullName,
    ) -> BoxFuture<'_, Result<Vec<(FullName, u64)>, MailError>>;
}
