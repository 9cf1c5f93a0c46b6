//! The whole ledger as plain rows, which any database can take.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{LedgerError, Row, Txn, VERSION, Value, migrations::all_tables, schema::Table};
use crate::identity::Blob;

#[derive(Serialize, Deserialize)]
pub struct Dump {
    pub schema: u64,
    tables: BTreeMap<String, Vec<Vec<Value>>>,
}

/// Each database keeps documents in its own way, and a dump has them plain.
fn recode(
    table: &Table,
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
        for table in all_tables() {
            let rows = self.database.query(&format!("SELECT * FROM {}", table.name), &[])?;
            let plain = |row: Row| {
                let values = table.columns.iter().map(|(column, ..)| row.get(column));
                recode(table, values.collect::<Result<_, _>>()?, |name, body| {
                    self.database.reveal(name, body)
                })
            };
            tables
                .insert(table.name.into(), rows.into_iter().map(plain).collect::<Result<_, _>>()?);
        }
        Ok(Dump { schema: VERSION, tables })
    }

    /// Fills an empty ledger.
    pub fn load(&mut self, dump: &Dump) -> Result<(), LedgerError> {
        for table in all_tables() {
            let insert = table.insert();
            for row in dump.tables.get(table.name).into_iter().flatten() {
                let row =
                    recode(table, row.clone(), |name, body| Ok(self.database.conceal(name, body)))?;
                self.execute(&insert, &row)?;
            }
        }
        self.rewrite_from(dump.schema)?;
        self.load_cache()?;
        self.announce()
    }
}
