//! Revocations that a global holds for a region until that has carried them out.

use super::{LedgerError, Txn};
use crate::{
    identity::{Label, Time},
    params,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub seq: u64,
    pub region: Label,
    pub name: Label,
    pub free_name: bool,
    pub at: Time,
}

impl Txn<'_> {
    pub fn add_order(
        &mut self,
        region: &Label,
        name: &Label,
        free_name: bool,
        at: Time,
    ) -> Result<Order, LedgerError> {
        // Never a number that was used before, which a late answer could be taken for.
        let seq = self.document::<u64>("last_order")?.unwrap_or(0) + 1;
        self.put_document("last_order", &seq)?;
        self.execute(
            "INSERT INTO orders (seq, region, name, free_name, at) VALUES (?1, ?2, ?3, ?4, ?5)",
            params![seq, region, name, free_name, at],
        )?;
        Ok(Order { seq, region: region.clone(), name: name.clone(), free_name, at })
    }

    pub fn orders(&mut self) -> Result<Vec<Order>, LedgerError> {
        self.select("SELECT * FROM orders ORDER BY seq", &[], |row| {
            Ok(Order {
                seq: row.get("seq")?,
                region: row.get("region")?,
                name: row.get("name")?,
                free_name: row.get("free_name")?,
                at: row.get("at")?,
            })
        })
    }

    /// The names that a restored region was ordered to revoke before their holders had returned.
    pub(crate) fn barred_names(
        &mut self,
    ) -> Result<std::collections::BTreeSet<Label>, LedgerError> {
        Ok(self.document("barred names")?.unwrap_or_default())
    }

    pub(crate) fn bar_name(&mut self, name: &Label) -> Result<(), LedgerError> {
        let mut names = self.barred_names()?;
        names.insert(name.clone());
        self.put_document("barred names", &names)
    }

    /// Returns whether it was still there. In a ledger that has stepped back, another order may
    /// have its number by now.
    pub fn remove_order(&mut self, order: &Order) -> Result<bool, LedgerError> {
        let sql = "DELETE FROM orders WHERE seq = ?1 AND region = ?2 AND name = ?3 AND at = ?4 RETURNING seq";
        Ok(self.number(sql, params![order.seq, &order.region, &order.name, order.at])? > 0)
    }

    pub(crate) fn remove_orders_for(&mut self, region: &Label) -> Result<(), LedgerError> {
        self.execute("DELETE FROM orders WHERE region = ?1", params![region])
    }
}
