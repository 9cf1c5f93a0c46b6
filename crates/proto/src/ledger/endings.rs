//! Every key and name that was ever revoked. A statement lists only the recent ones.

use super::{LedgerError, Txn};
use crate::{
    identity::{KeyId, Label, Time},
    params,
    wire::RevokedName,
};

impl Txn<'_> {
    pub fn is_barred(&mut self, key: KeyId) -> Result<bool, LedgerError> {
        Ok(self.authority()?.body().revoked.contains(&key)
            || self.number("SELECT count(*) FROM endings WHERE id = ?1", params![key])? > 0)
    }

    /// `name` is given if this ledger has chosen the key by it.
    pub(crate) fn bar_key(
        &mut self,
        key: KeyId,
        name: Option<&Label>,
        at: Time,
    ) -> Result<(), LedgerError> {
        let sql = "INSERT INTO endings (id, name, at) VALUES (?1, ?2, ?3) \
            ON CONFLICT (id) DO UPDATE SET name = ?2, at = ?3 WHERE excluded.name IS NOT NULL";
        self.execute(sql, params![key, name, at])
    }

    pub(crate) fn bar_name(
        &mut self,
        RevokedName { name, at, era }: &RevokedName,
    ) -> Result<(), LedgerError> {
        let sql = "INSERT INTO endings (id, name, at, era) VALUES (?1, ?2, ?3, ?4) \
            ON CONFLICT (id) DO UPDATE SET at = ?3, era = ?4 WHERE endings.era < ?4";
        self.execute(sql, params![format!("name {name}").as_bytes(), name, *at, *era])
    }

    /// Whether the name was revoked after that era, while the ledger lacked its holder.
    pub(crate) fn is_name_barred(&mut self, name: &Label, era: u64) -> Result<bool, LedgerError> {
        Ok(self.number(
            "SELECT count(*) FROM endings WHERE name = ?1 AND era > ?2",
            params![name, era],
        )? > 0)
    }

    /// Whether some key was revoked by this name at or after that time.
    pub(crate) fn was_revoked_since(
        &mut self,
        name: &Label,
        time: Time,
    ) -> Result<bool, LedgerError> {
        Ok(self.number(
            "SELECT count(*) FROM endings WHERE name = ?1 AND era IS NULL AND at >= ?2",
            params![name, time],
        )? > 0)
    }
}
