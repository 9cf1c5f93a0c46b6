//! The outcomes of operators' recent commands, so that one which is tried again takes effect once.

use serde::{Serialize, de::DeserializeOwned};

use super::{LedgerError, Txn, database::to_json};
use crate::{identity::Time, params};

impl Txn<'_> {
    pub(crate) fn outcome<T: DeserializeOwned>(
        &mut self,
        id: &[u8],
    ) -> Result<Option<T>, LedgerError> {
        let sql = "SELECT outcome FROM commands WHERE id = ?1";
        Ok(self.select(sql, params![id], |row| row.json("outcome"))?.pop())
    }

    /// It is stored in the clear, so it must hold no secret.
    pub(crate) fn put_outcome(
        &mut self,
        id: &[u8],
        outcome: &impl Serialize,
        now: Time,
    ) -> Result<(), LedgerError> {
        let sql = "INSERT INTO commands (id, at, outcome) VALUES (?1, ?2, ?3)";
        self.execute(sql, params![id, now, to_json(outcome)])
    }

    pub(crate) fn forget_outcomes_before(&mut self, time: Time) -> Result<(), LedgerError> {
        self.execute("DELETE FROM commands WHERE at < ?1", params![time])
    }
}
