//! The members that a controller waits for, for a few heartbeats at most.

use super::{LedgerError, Txn};
use crate::{identity::KeyId, params, word_enum};

word_enum! {
    Awaited {
        /// To show what it holds, after history was lost.
        Report = "report",
        /// To replace its leaf, after a hurried rotation.
        Renewal = "renewal",
    }
}

impl Txn<'_> {
    /// Replaces those who were awaited for this before.
    pub(crate) fn await_members(
        &mut self,
        purpose: Awaited,
        members: impl IntoIterator<Item = KeyId>,
    ) -> Result<(), LedgerError> {
        self.execute("DELETE FROM awaited WHERE purpose = ?1", params![purpose.as_str()])?;
        let sql = "INSERT INTO awaited (id, purpose) VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        members.into_iter().try_for_each(|id| self.execute(sql, params![id, purpose.as_str()]))
    }

    /// Returns whether it was the last.
    pub(crate) fn stop_awaiting(
        &mut self,
        purpose: Awaited,
        id: KeyId,
    ) -> Result<bool, LedgerError> {
        let gone = "DELETE FROM awaited WHERE purpose = ?1 AND id = ?2 RETURNING id";
        let rest = "SELECT id FROM awaited WHERE purpose = ?1 LIMIT 1";
        Ok(!self.database.query(gone, params![purpose.as_str(), id])?.is_empty()
            && self.database.query(rest, params![purpose.as_str()])?.is_empty())
    }
}
