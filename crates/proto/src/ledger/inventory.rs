//! What a global last heard of its regions' members. A region goes by its root, since a name can change hands.

use super::{LedgerError, Row, Txn};
use crate::{
    identity::{Blob, KeyId, Label},
    params,
};

/// The sums over one region's entries.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Inventory {
    pub digest: u64,
    pub bytes: u64,
}

impl Txn<'_> {
    /// `None` if the region has never sent any.
    pub fn inventory(&mut self, root: KeyId) -> Result<Option<Inventory>, LedgerError> {
        let read =
            |row: &Row| Ok(Inventory { digest: row.get("digest")?, bytes: row.get("bytes")? });
        Ok(self.select("SELECT * FROM inventories WHERE root = ?1", params![root], read)?.pop())
    }

    pub(crate) fn put_inventory(
        &mut self,
        root: KeyId,
        sums: Inventory,
    ) -> Result<(), LedgerError> {
        let sql = "INSERT INTO inventories (root, digest, bytes) VALUES (?1, ?2, ?3) ON CONFLICT (root) DO UPDATE SET digest = ?2, bytes = ?3";
        self.execute(sql, params![root, sums.digest, sums.bytes])
    }

    /// Up to `limit` entries in name order, starting after `after`.
    pub fn inventory_after(
        &mut self,
        root: KeyId,
        after: &str,
        limit: u64,
    ) -> Result<Vec<(Label, Blob)>, LedgerError> {
        let sql = "SELECT name, member FROM inventory WHERE root = ?1 AND name > ?2 ORDER BY name LIMIT ?3";
        self.select(sql, params![root, after, limit], |row| {
            Ok((row.get("name")?, row.get("member")?))
        })
    }

    pub(crate) fn is_in_inventory(
        &mut self,
        root: KeyId,
        name: &Label,
    ) -> Result<bool, LedgerError> {
        Ok(self.number(
            "SELECT count(*) FROM inventory WHERE root = ?1 AND name = ?2",
            params![root, name],
        )? > 0)
    }

    /// Removes the entries whose names are in that range, and returns them.
    pub(crate) fn take_inventory(
        &mut self,
        root: KeyId,
        first: &str,
        last: &str,
    ) -> Result<Vec<Blob>, LedgerError> {
        let sql =
            "DELETE FROM inventory WHERE root = ?1 AND name >= ?2 AND name <= ?3 RETURNING member";
        self.select(sql, params![root, first, last], Row::only)
    }

    pub(crate) fn add_to_inventory(
        &mut self,
        root: KeyId,
        name: &Label,
        member: Blob,
    ) -> Result<(), LedgerError> {
        self.execute(
            "INSERT INTO inventory (root, name, member) VALUES (?1, ?2, ?3)",
            params![root, name, member],
        )
    }

    /// Drops those of regions that are withdrawn, or have moved.
    pub(crate) fn prune_inventories(&mut self) -> Result<(), LedgerError> {
        let sql = "DELETE FROM inventories WHERE NOT EXISTS (SELECT 1 FROM members WHERE members.root = inventories.root \
            AND claim IS NOT NULL AND standing <> 'revoked') RETURNING root";
        for root in self.select(sql, &[], Row::only::<KeyId>)? {
            self.execute("DELETE FROM inventory WHERE root = ?1", params![root])?;
        }
        Ok(())
    }
}
