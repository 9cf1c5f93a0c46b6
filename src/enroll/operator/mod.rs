//! What an operator can change on a controller.

mod members;
mod tokens;

pub(super) use members::revoke_row;
pub use members::{Rotation, Selector};
pub use tokens::{TokenInfo, TokenRequest};

use crate::store::ledger::LedgerError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ActionError {
    /// The request cannot be met, and asking again would not help.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Ledger(#[from] LedgerError),
}

fn refused<T>(message: impl Into<String>) -> Result<T, ActionError> {
    Err(ActionError::Refused(message.into()))
}
