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
    fn definitions(&self, dialect: Dialect) -> Vec<String> {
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
        self.columns.iter().map(column).collect()
    }

    pub fn create(&self, dialect: Dialect) -> String {
        format!("CREATE TABLE {} ({})", self.name, self.definitions(dialect).join(", "))
    }

    /// Adds these columns to the table of this name.
    pub fn extend(&self, dialect: Dialect) -> String {
        self.definitions(dialect)
            .iter()
            .map(|it| format!("ALTER TABLE {} ADD COLUMN {it};", self.name))
            .collect()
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
