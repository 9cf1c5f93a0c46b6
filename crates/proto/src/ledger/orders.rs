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
    pub keep_secret: bool,
    pub at: Time,
}

impl Txn<'_> {
    pub fn add_order(
        &mut self,
        region: &Label,
        name: &Label,
        free_name: bool,
        keep_secret: bool,
        at: Time,
    ) -> Result<Order, LedgerError> {
        // Never a number that was used before, which a late answer could be taken for.
        let seq = self.document::<u64>("last_order")?.unwrap_or(0) + 1;
        self.put_document("last_order", &seq)?;
        self.execute(
            "INSERT INTO orders (seq, region, name, free_name, at, keep_secret) VALUES (?1, ?2, ?3, ?4, ?5, ?6)", params![seq, region, name, free_name, at, keep_secret],
        )?;
        Ok(Order { seq, region: region.clone(), name: name.clone(), free_name, keep_secret, at })
    }

    pub fn orders(&mut self) -> Result<Vec<Order>, LedgerError> {
        self.select("SELECT * FROM orders ORDER BY seq", &[], |row| {
            Ok(Order {
                seq: row.get("seq")?,
                region: row.get("region")?,
                name: row.get("name")?,
                free_name: row.get("free_name")?,
                keep_secret: row.get::<Option<bool>>("keep_secret")?.unwrap_or_default(),
                at: row.get("at")?,
            })
        })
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
