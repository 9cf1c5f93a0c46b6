//! Everything that can go wrong for a caller of the library.

use std::{io, net::SocketAddr};

use meshjoin_agent::{hook::HookError, store::StoreError};
use meshjoin_proto::{
    control::OperatorError,
    identity::{HostName, Label, Text},
    join::JoinError,
    ledger::{BackupError, LedgerError},
    trust::TrustError,
    wire::MailError,
};

use crate::config::ConfigError;

/// Why a node cannot start, or cannot do what it was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A file or folder of the node cannot be used.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A controller's ledger cannot be used.
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    /// Something could not be signed or verified.
    #[error(transparent)]
    Trust(#[from] TrustError),
    /// No parent has admitted the node.
    #[error(transparent)]
    Join(Box<JoinError>),
    /// A message was not sent or read.
    #[error(transparent)]
    Mail(#[from] MailError),
    /// A controller's NATS server cannot run.
    #[cfg(all(feature = "controller", feature = "nats"))]
    #[error(transparent)]
    Nats(#[from] meshjoin_nats::NatsError),
    /// A backup does not open.
    #[error("cannot restore that backup: {0}")]
    Backup(#[from] BackupError),
    /// A port cannot be bound.
    #[error("cannot listen on {address}: {source}; {}, or set another with --{setting}", listen_advice(.source))]
    Listen {
        /// `listen`, `http` or `dns`.
        setting: &'static str,
        /// Its value.
        address: SocketAddr,
        /// What the system said.
        source: io::Error,
    },
    /// An agent was asked for what only a controller does.
    #[error("this node is an agent; run the command on its controller")]
    NotController,
    /// Nothing in the mesh has this name.
    #[error(
        "no member or service is called {0}; `meshjoin members` and `meshjoin service list` on its controller show them"
    )]
    NoSuchName(HostName),
    /// The request cannot be met, and asking again would not help.
    #[error(transparent)]
    Refused(#[from] OperatorError),
    /// Something is in the way for now.
    #[error(transparent)]
    Unavailable(#[from] Obstacle),
}

/// What is in the way for now.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Obstacle {
    /// The controller has not started yet, with what it waits for if that is known.
    #[error("{}", .0.as_ref().map_or("the controller is starting", Text::as_str))]
    Starting(Option<Text>),
    /// The node was built with [`Builder::one_shot`](crate::Builder::one_shot).
    #[error("this node is only joining; start it with `meshjoin run`")]
    OnlyJoining,
    /// `on_change` has failed.
    #[error(transparent)]
    Hook(HookError),
    /// A problem that `status` lists keeps the node from having a certificate in its files.
    #[error("{0}")]
    Problem(Text),
    /// The node cannot go on, for this cause.
    #[error("{0}")]
    Failed(Text),
    /// The node has yet to join.
    #[error("this node has not joined a mesh yet; see `meshjoin status`")]
    NotJoined,
    /// The node has yet to hear of its global's root.
    #[error(
        "this node has yet to hear of its global's root; try again once `meshjoin status` shows a link"
    )]
    NoRoot,
    /// This name cannot be looked up, for this reason.
    #[error("{0} cannot be looked up now: {1}; see `meshjoin status`")]
    Unresolved(HostName, Text),
    /// The region has no link to this global.
    #[error("the region {0} is offline; ask again when it is back, or on its own controller")]
    RegionOffline(Label),
    /// The link ended after a change was asked of this controller or region.
    #[error(
        "{0} has not confirmed the command, so it may or may not have taken effect; look with `meshjoin audit` once it is back"
    )]
    Unconfirmed(Label),
    /// An operator has no link to its controller, for this reason.
    #[error("this node has no link to its controller: {0}")]
    NoLink(Text),
    /// The region gives this reason.
    #[error("{0} cannot answer: {1}")]
    RegionBusy(Label, Text),
}

fn listen_advice(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::AddrInUse => "stop what uses it",
        io::ErrorKind::AddrNotAvailable => {
            "the node is waiting for this machine to get that address; bring it up"
        }
        io::ErrorKind::PermissionDenied => {
            "a port below 1024 needs CAP_NET_BIND_SERVICE; grant that"
        }
        _ => "check the address",
    }
}

impl Error {
    pub(super) fn is_absent_address(&self) -> bool {
        matches!(self, Self::Listen { source, .. } if source.kind() == io::ErrorKind::AddrNotAvailable)
    }
}

impl From<JoinError> for Error {
    fn from(error: JoinError) -> Self {
        Self::Join(Box::new(error))
    }
}
