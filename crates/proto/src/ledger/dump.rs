//! The whole ledger as plain rows, which any database can take.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{LedgerError, Row, Txn, VERSION, Value, migrations::all_tables};
use crate::{
    identity::{Blob, SecretKey, Text},
    params,
};

#[derive(Serialize, Deserialize)]
pub struct Dump {
    pub schema: u64,
    tables: BTreeMap<String, Vec<Vec<Value>>>,
}

/// Each database keeps documents in its own way, and a dump has them plain.
fn recode(
    table: &str,
    mut row: Vec<Value>,
    code: impl Fn(&str, Blob) -> Result<Blob, LedgerError>,
) -> Result<Vec<Value>, LedgerError> {
    if let ("documents", [Value::Text(name), Value::Blob(body)]) = (table, &mut row[..]) {
        *body = code(name, body.clone())?;
    }
    Ok(row)
}

impl Txn<'_> {
    pub fn dump(&mut self) -> Result<Dump, LedgerError> {
        self.settle()?;
        let mut tables = BTreeMap::new();
        for (table, columns) in all_tables() {
            let rows = self.database.query(&format!("SELECT * FROM {table}"), &[])?;
            let plain = |row: Row| {
                let values = columns.iter().map(|column| row.get(column));
                recode(table, values.collect::<Result<_, _>>()?, |name, body| {
                    self.database.reveal(name, body)
                })
            };
            tables.insert(table.into(), rows.into_iter().map(plain).collect::<Result<_, _>>()?);
        }
        Ok(Dump { schema: VERSION, tables })
    }

    /// Replaces whatever the ledger holds.
    pub fn load(&mut self, dump: &Dump) -> Result<(), LedgerError> {
        for (table, columns) in all_tables() {
            self.execute(&format!("DELETE FROM {table}"), &[])?;
            let values: Vec<_> = (1..=columns.len()).map(|at| format!("?{at}")).collect();
            let insert = format!(
                "INSERT INTO {table} ({}) VALUES ({})",
                columns.join(", "),
                values.join(", ")
            );
            for row in dump.tables.get(table).into_iter().flatten() {
                let mut row =
                    recode(table, row.clone(), |name, body| Ok(self.database.conceal(name, body)))?;
                row.resize(columns.len(), Value::Null);
                self.execute(&insert, &row)?;
            }
        }
        self.rewrite_from(dump.schema)?;
        self.load_cache()?;
        self.announce()
    }

    /// Encrypts the documents under a new key. Returns false if the database has none, or this one.
    pub(crate) fn change_key(&mut self, key: &SecretKey) -> Result<bool, LedgerError> {
        self.settle()?;
        let stored = self.select("SELECT name, body FROM documents", &[], |row| {
            Ok((row.get::<Text>("name")?, row.get::<Blob>("body")?))
        })?;
        let plain = stored
            .into_iter()
            .map(|(name, body)| Ok((self.database.reveal(name.as_str(), body)?, name)));
        let plain = plain.collect::<Result<Vec<_>, LedgerError>>()?;
        if !self.database.change_key(key)? {
            return Ok(false);
        }
        for (body, name) in plain {
            let body = self.database.conceal(name.as_str(), body);
            self.execute("UPDATE documents SET body = ?2 WHERE name = ?1", params![&name, body])?;
        }
        self.announce().map(|()| true)
    }
}
