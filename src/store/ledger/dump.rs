//! The whole ledger as plain rows, which any database can take.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{LedgerError, Row, Txn, Value, schema};
use crate::identity::Blob;

#[derive(Serialize, Deserialize)]
pub struct Dump {
    pub schema: u64,
    tables: BTreeMap<String, Vec<Vec<Value>>>,
}

impl Dump {
    pub const SCHEMA: u64 = schema::VERSION;
}

/// Each database keeps documents in its own way, and a dump has them plain.
fn recode(
    table: &schema::Table,
    mut row: Vec<Value>,
    code: impl Fn(&str, Blob) -> Result<Blob, LedgerError>,
) -> Result<Vec<Value>, LedgerError> {
    if let ("documents", [Value::Text(name), Value::Blob(body)]) = (table.name, &mut row[..]) {
        *body = code(name, body.clone())?;
    }
    Ok(row)
}

impl Txn<'_> {
    pub fn dump(&mut self) -> Result<Dump, LedgerError> {
        let mut tables = BTreeMap::new();
        for table in schema::TABLES {
            let rows = self.database.query(table.select_all, &[])?;
            let plain = |row: Row| {
                recode(table, row.into_values(), |name, body| self.database.reveal(name, body))
            };
            tables
                .insert(table.name.into(), rows.into_iter().map(plain).collect::<Result<_, _>>()?);
        }
        Ok(Dump { schema: schema::VERSION, tables })
    }

    /// Fills an empty ledger.
    pub fn load(&mut self, dump: &Dump) -> Result<(), LedgerError> {
        for table in schema::TABLES {
            for row in dump.tables.get(table.name).into_iter().flatten() {
                let row =
                    recode(table, row.clone(), |name, body| Ok(self.database.conceal(name, body)))?;
                self.execute(table.insert, &row)?;
            }
        }
        self.load_books()?;
        self.announce()
    }
}
