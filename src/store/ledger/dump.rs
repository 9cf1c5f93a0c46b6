//! The whole ledger as plain rows, which any database can take.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{LedgerError, Row, Txn, Value, schema};

#[derive(Serialize, Deserialize)]
pub struct Dump {
    pub schema: u64,
    tables: BTreeMap<String, Vec<Vec<Value>>>,
}

impl Dump {
    pub const SCHEMA: u64 = schema::VERSION;
}

impl Txn<'_> {
    pub fn dump(&mut self) -> Result<Dump, LedgerError> {
        let mut tables = BTreeMap::new();
        for table in schema::TABLES {
            let rows = self.database.query(table.select_all, &[])?;
            tables.insert(table.name.into(), rows.into_iter().map(Row::into_values).collect());
        }
        Ok(Dump { schema: schema::VERSION, tables })
    }

    /// Fills an empty ledger.
    pub fn load(&mut self, dump: &Dump) -> Result<(), LedgerError> {
        for table in schema::TABLES {
            for row in dump.tables.get(table.name).into_iter().flatten() {
                self.execute(table.insert, row)?;
            }
        }
        self.load_books()?;
        self.announce()
    }
}
