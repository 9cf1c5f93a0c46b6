//! Tables, declared once for both databases.

use super::Dialect;

#[derive(Clone, Copy)]
pub(super) enum Type {
    /// Also a flag, and a time in milliseconds since 1970.
    Integer,
    Text,
    Bytes,
}

pub(super) struct Table {
    pub name: &'static str,
    /// Name, type and constraints. A backup holds each row's values in this order.
    pub columns: &'static [(&'static str, Type, &'static str)],
}

impl Table {
    pub fn create(&self, dialect: Dialect) -> String {
        let column = |(name, kind, constraints): &(&str, Type, &str)| {
            let kind = match (kind, dialect) {
                (Type::Integer, Dialect::Sqlite) => "INTEGER",
                (Type::Integer, Dialect::Postgres) => "BIGINT",
                (Type::Text, Dialect::Sqlite) => "TEXT",
                // Names are compared by their bytes, as SQLite does.
                (Type::Text, Dialect::Postgres) => r#"TEXT COLLATE "C""#,
                (Type::Bytes, Dialect::Sqlite) => "BLOB",
                (Type::Bytes, Dialect::Postgres) => "BYTEA",
            };
            format!("{name} {kind} {constraints}")
        };
        let columns: Vec<_> = self.columns.iter().map(column).collect();
        format!("CREATE TABLE {} ({})", self.name, columns.join(", "))
    }

    pub fn insert(&self) -> String {
        let names: Vec<_> = self.columns.iter().map(|(name, ..)| *name).collect();
        let values: Vec<_> = (1..=names.len()).map(|at| format!("?{at}")).collect();
        format!("INSERT INTO {} ({}) VALUES ({})", self.name, names.join(", "), values.join(", "))
    }
}

macro_rules! tables {
    ($($name:ident { $($column:ident: $kind:ident $constraints:literal,)+ })*) => {
        &[$($crate::ledger::schema::Table {
            name: stringify!($name),
            columns: &[$((stringify!($column), $crate::ledger::schema::Type::$kind, $constraints)),+],
        }),*]
    };
}
pub(super) use tables;
