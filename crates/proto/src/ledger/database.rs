//! The seam between the ledger's queries and the database that runs them.

use std::sync::Arc;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{AuditEvent, LedgerError, Standing};
use crate::{
    identity::{Blob, FullName, KeyId, Label, SecretId, SecretKey, Text, Tier, Time},
    wire::MessageId,
};

/// A database with transactions that exclude each other. Calls block.
///
/// The SQL is what SQLite and PostgreSQL have in common, with `?1` for parameters.
pub trait Database {
    /// Starts a transaction. Returns whether another controller has changed what
    /// [`Self::announce`] covers since this one's last.
    fn begin(&mut self) -> Result<bool, LedgerError>;

    /// Returns only once the transaction would survive power loss.
    fn commit(&mut self) -> Result<(), LedgerError>;

    fn rollback(&mut self);

    fn query(&mut self, sql: &str, params: &[Value]) -> Result<Vec<Row>, LedgerError>;

    /// Runs statements that change the tables themselves.
    fn alter(&mut self, sql: &str) -> Result<(), LedgerError>;

    fn dialect(&self) -> Dialect;

    /// Says that this transaction changes state that controllers keep in memory.
    fn announce(&mut self) -> Result<(), LedgerError> {
        Ok(())
    }

    /// Says that other controllers should look at what this transaction has stored.
    fn nudge(&mut self) {}

    /// False once an error has left it unknown whether a commit took effect.
    fn is_connected(&self) -> bool {
        true
    }

    /// Changes whenever commits may have been undone, as by a failover to a standby that lagged.
    fn epoch(&self) -> u64 {
        0
    }

    /// Encrypts a document, if the database is not on this machine's own disk.
    fn conceal(&self, _name: &str, plain: Blob) -> Blob {
        plain
    }

    fn reveal(&self, _name: &str, stored: Blob) -> Result<Blob, LedgerError> {
        Ok(stored)
    }

    /// Makes [`Self::conceal`] use this key, unless the transaction fails. Returns whether that is a change.
    fn change_key(&mut self, _key: &SecretKey) -> Result<bool, LedgerError> {
        Ok(false)
    }

    /// How many more bytes may be stored before the reserve that keeps joins working.
    fn room(&mut self) -> Result<u64, LedgerError>;

    /// After a commit, removes old copies of what it overwrote, as far as the database can.
    fn scrub(&mut self) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Value {
    Null,
    Int(i64),
    Text(String),
    Blob(Blob),
}

#[macro_export]
macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::ledger::Value::from($value)),*] };
}

macro_rules! into_value {
    ($($from:ty: |$it:ident| $value:expr;)+) => {$(
        impl From<$from> for Value {
            fn from($it: $from) -> Self {
                $value
            }
        }
    )+};
}

into_value! {
    u64: |it| Self::Int(it.try_into().unwrap_or(i64::MAX));
    bool: |it| Self::Int(it.into());
    Time: |it| it.millis().into();
    &str: |it| Self::Text(it.into());
    String: |it| Self::Text(it);
    &Label: |it| it.as_str().into();
    &Text: |it| it.as_str().into();
    Tier: |it| it.as_str().into();
    &[u8]: |it| Self::Blob(it.into());
    Blob: |it| Self::Blob(it);
    KeyId: |it| it.0[..].into();
    SecretId: |it| it.0[..].into();
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// What a column can be read as.
pub trait FromValue: Sized {
    fn from_value(value: &Value) -> Option<Self>;
}

macro_rules! from_value {
    ($($($to:ty),+: $kind:ident($it:ident) => $value:expr;)+) => {$($(
        impl FromValue for $to {
            fn from_value(value: &Value) -> Option<Self> {
                let Value::$kind($it) = value else { return None };
                $value
            }
        }
    )+)+};
}

from_value! {
    u8, u64: Int(it) => (*it).try_into().ok();
    bool: Int(it) => Some(*it != 0);
    Time: Int(it) => (*it).try_into().ok().map(Self::from_millis);
    Label, FullName, Text, Tier, Standing, AuditEvent: Text(it) => it.parse().ok();
    Blob: Blob(it) => Some(it.clone());
    KeyId, SecretId, MessageId: Blob(it) => it[..].try_into().ok().map(Self);
}

impl FromValue for Value {
    fn from_value(value: &Value) -> Option<Self> {
        Some(value.clone())
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Option<Self> {
        if *value == Value::Null { Some(None) } else { T::from_value(value).map(Some) }
    }
}

/// One result row.
#[derive(Debug)]
pub struct Row {
    columns: Arc<[String]>,
    values: Vec<Value>,
}

impl Row {
    pub fn new(columns: Arc<[String]>, values: Vec<Value>) -> Self {
        Self { columns, values }
    }

    pub fn get<T: FromValue>(&self, column: &str) -> Result<T, LedgerError> {
        let found = self.columns.iter().zip(&self.values).find(|(name, _)| *name == column);
        let value = found.and_then(|(_, value)| T::from_value(value));
        value.ok_or_else(|| {
            LedgerError::Damaged(format!("a row's {column} is missing or of the wrong kind"))
        })
    }

    /// For a query with one column, which need not have a name.
    pub(super) fn only<T: FromValue>(&self) -> Result<T, LedgerError> {
        self.get(self.columns.first().map_or("", String::as_str))
    }

    pub(super) fn json<T: DeserializeOwned>(&self, column: &str) -> Result<T, LedgerError> {
        from_json(&self.get::<Blob>(column)?)
    }
}

pub(super) fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T, LedgerError> {
    // serde's message may quote a value, and some of these are keys.
    serde_json::from_slice(json)
        .map_err(|_| LedgerError::Damaged("a stored document is unreadable".into()))
}

pub(super) fn to_json<T: Serialize>(value: &T) -> Blob {
    serde_json::to_vec(value).expect("ledger documents have only string keys").into()
}
