//! The control socket's messages: one JSON value a line. It is private, and may change freely.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use meshjoin_proto::{
    control::commands::Command,
    identity::{Blob, FullName, HostName, Label, Labels, Target},
    join::JoinErrorKind,
    wire::{MailError, MessageId, MessageKind},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::net::UnixStream;
use tokio_util::codec::{Framed, LinesCodec};

use crate::{Obstacle, node::Error};

/// No `Debug`: a request can hold a key.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Status,
    Join {
        timeout: Duration,
    },
    Watch,
    Send {
        to: Target,
        body: Blob,
        timeout: Duration,
    },
    /// The node sends an [`Offer`], and after each message waits for a [`Reading`].
    Recv,
    Resolve {
        name: HostName,
    },
    /// For this node's controller, which may be itself, or for that region.
    Command {
        command: Command,
        region: Option<Label>,
    },
    SendToGroup {
        labels: Labels,
        regions: Regions,
        body: Blob,
        timeout: Duration,
    },
    /// The link to this node's own status page, if it serves one.
    PageLink,
    /// The node sends the file, and records the backup once the client says that it is stored.
    Backup {
        key: Blob,
        old_key: Option<Blob>,
        is_key_lost: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Regions {
    /// `None` is this node's own.
    One(Option<Label>),
    /// Also those of its global, if its controller is one.
    All,
}

#[derive(Serialize, Deserialize)]
pub struct Received {
    pub id: MessageId,
    pub from: FullName,
    pub kind: MessageKind,
    pub body: Blob,
}

#[derive(Serialize, Deserialize)]
pub enum Offer {
    Message(Received),
    End {
        /// If not, messages may be waiting that it could not fetch.
        reaches_broker: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Reading {
    Taken,
    /// The program of `--exec` has not taken it, for this reason.
    Failed(String),
    Enough,
}

/// A command's error, with its exit code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub code: u8,
    pub message: String,
}

impl Failure {
    pub fn new(code: u8, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }
}

/// One end of a control connection. Each line holds a value or a [`Failure`].
pub struct Channel(Framed<UnixStream, LinesCodec>);

impl Channel {
    pub(super) fn new(stream: UnixStream, line_limit: usize) -> Self {
        Self(Framed::new(stream, LinesCodec::new_with_max_length(line_limit)))
    }

    pub async fn send<T: Serialize>(&mut self, value: &T) -> Result<(), Failure> {
        self.write(Ok(value)).await
    }

    pub(super) async fn write<T: Serialize>(
        &mut self,
        line: Result<&T, &Failure>,
    ) -> Result<(), Failure> {
        let json = serde_json::to_string(&line).map_err(broken)?;
        self.0.send(json).await.map_err(broken)
    }

    /// Cancelling loses nothing.
    pub async fn recv<T: DeserializeOwned>(&mut self) -> Result<T, Failure> {
        self.recv_line().await?.read()
    }

    pub(super) async fn recv_line(&mut self) -> Result<Line, Failure> {
        self.next_line().await.ok_or_else(|| broken("the connection closed"))
    }

    /// `None` if the other end has gone.
    pub async fn try_recv<T: DeserializeOwned>(&mut self) -> Option<Result<T, Failure>> {
        Some(self.next_line().await?.read())
    }

    async fn next_line(&mut self) -> Option<Line> {
        self.0.next().await?.ok().map(Line)
    }
}

/// An answer that is yet to be decoded, so that the code which waits for it exists once for all types.
pub struct Line(String);

impl Line {
    pub fn read<T: DeserializeOwned>(self) -> Result<T, Failure> {
        let other_version =
            |_| Failure::new(1, "the running node is another version of meshjoin; restart it");
        serde_json::from_str(&self.0).map_err(other_version).flatten()
    }
}

fn broken(error: impl std::fmt::Display) -> Failure {
    Failure::new(
        1,
        format!(
            "the node did not finish its answer ({error}); check that it still runs, and try again"
        ),
    )
}

impl Error {
    /// As the `meshjoin` command exits with it.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Config(_) => 2,
            Self::Join(error) => match error.kind() {
                JoinErrorKind::Busy => 1,
                JoinErrorKind::Refused => 4,
                JoinErrorKind::Untrusted => 5,
                JoinErrorKind::Pending => 6,
                _ => 3,
            },
            Self::Mail(MailError::Revoked) => 4,
            Self::Unavailable(Obstacle::NoLink(_)) => 3,
            _ => 1,
        }
    }
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        Self::new(error.exit_code(), error)
    }
}
