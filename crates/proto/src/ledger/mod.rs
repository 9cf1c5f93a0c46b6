//! A controller's ledger: members, tokens, audit, mail, and the region's signing state.
//!
//! The queries are written once, above the [`Database`] trait that a driver fills.

mod audit;
mod awaited;
mod backup;
mod clock;
mod commands;
mod controllers;
mod database;
mod dump;
mod endings;
mod inventory;
mod mail;
mod members;
mod migrations;
mod orders;
mod replication;
mod runs;
mod schema;
pub mod sealing;
mod tokens;
mod txn;

pub use audit::{AuditEntry, AuditEvent};
pub use awaited::Awaited;
pub use backup::{Backup, BackupError};
pub use controllers::ControllerRow;
pub use database::{Database, Dialect, Row, Value};
pub use dump::Dump;
pub use inventory::Inventory;
pub use mail::{Account, Marks, Stored, charge_for, repeat_key};
pub use members::{Doubt, IssuedLeaf, MemberRow, Notes, Return, ServiceLeaf, Standing};
pub use migrations::VERSION;
pub use orders::Order;
pub use replication::{LinkRow, Statements};
pub use tokens::{Limits, TokenGrants, TokenRow};
pub use txn::{Committed, Effects, LedgerCache, Txn, commit};

use crate::{
    identity::{Label, Role},
    trust::{Stop, TrustError},
};

/// A refusal is a result to commit like any other. Only a ledger error undoes a transaction, so
/// every check comes before the first write.
pub type Decision<T, E> = Result<Result<T, E>, LedgerError>;

/// Why a controller's ledger cannot do something.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LedgerError {
    /// The database or its disk is away or full, in its own words.
    #[error("the ledger cannot be used now: {0}")]
    Unavailable(String),
    /// What it holds cannot be read.
    #[error("the ledger is damaged ({0}); restore it from a backup")]
    Damaged(String),
    /// The database says no, and waiting would not help.
    #[error("{0}")]
    Refused(String),
    /// A later meshjoin has migrated it to this format.
    #[error("the ledger has format {0}, and this meshjoin reads up to {VERSION}; upgrade meshjoin")]
    Newer(u64),
    /// Another replica has revoked this one.
    #[error("this replica is revoked; run `meshjoin reset --yes` to add it anew")]
    ReplicaRevoked,
    /// Another node has this replica's name.
    #[error(
        "the name {0} is taken in this region; give this replica its own --name, or if it replaces that node run `meshjoin forget {0}` on another"
    )]
    NameTaken(Label),
    /// This controller of the region has another role.
    #[error("this region's controller {0} has the role {1}; give every replica the same")]
    OtherRole(Label, Role),
    /// A restore found the region there already, and in good order.
    #[error(
        "that ledger already holds this region, and nothing says that it is behind; start the node on it, restore into another, or pass --stolen if a copy of it is in other hands"
    )]
    AlreadyFounded,
    /// The controller no longer leads its region.
    #[error(transparent)]
    Stopped(#[from] Stop),
    /// Something could not be signed or verified.
    #[error("{0}")]
    Trust(#[from] TrustError),
}
