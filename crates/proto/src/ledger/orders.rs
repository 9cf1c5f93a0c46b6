//! Revocations that a global holds for a region until that has carried them out.

use serde::{Deserialize, Serialize};

use super::{LedgerError, Txn};
use crate::{
    identity::{Label, Time},
    params,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub seq: u64,
    pub region: Label,
    pub name: Label,
    pub free_name: bool,
    pub keep_secret: bool,
    /// The operator who gave it.
    pub by: Option<Label>,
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
        let by = self.actor().map(|it| it.node.clone());
        self.execute(
            "INSERT INTO orders (seq, region, name, free_name, at, keep_secret, actor) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
            params![seq, region, name, free_name, at, keep_secret, by.as_ref()],
        )?;
        Ok(Order {
            seq,
            region: region.clone(),
            name: name.clone(),
            free_name,
            keep_secret,
            by,
            at,
        })
    }

    pub fn orders(&mut self) -> Result<Vec<Order>, LedgerError> {
        self.select("SELECT * FROM orders ORDER BY seq", &[], |row| {
            Ok(Order {
                seq: row.get("seq")?,
                region: row.get("region")?,
                name: row.get("name")?,
                free_name: row.get("free_name")?,
                keep_secret: row.get::<Option<bool>>("keep_secret")?.unwrap_or_default(),
                by: row.get("actor")?,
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
