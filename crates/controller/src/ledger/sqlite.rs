//! The ledger in a file of the state directory.

use std::{
    collections::HashMap,
    fs::OpenOptions,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use meshjoin_agent::store::{StoreError, folder_of, sync_folder};
use meshjoin_proto::{
    identity::Text,
    ledger::{Database, Dialect, LedgerError, Row, VERSION, Value},
};
use rusqlite::{
    Connection, ErrorCode, OpenFlags, ToSql,
    config::DbConfig,
    params_from_iter,
    types::{Assign, ValueRef},
};

use crate::Space;

pub struct Sqlite {
    connection: Connection,
    /// `None` in memory.
    path: Option<PathBuf>,
    /// Of each query that has had a row.
    columns: HashMap<String, Arc<[String]>>,
}

impl Sqlite {
    /// Opens the ledger. Only with `may_create` is a missing or empty file a new one.
    pub fn open(path: &Path, may_create: bool) -> Result<Self, StoreError> {
        if !path.exists() {
            if !may_create {
                return Err(StoreError::Missing(path.into()));
            }
            // SQLite would follow the umask. Its log takes the mode of this file.
            let created = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
            let synced = created.and_then(|_| sync_folder(folder_of(path)));
            synced.map_err(StoreError::io("create", path))?;
        }
        let failed = |error: rusqlite::Error| match fault(error) {
            LedgerError::Damaged(fault) => StoreError::damaged(path, fault),
            other => StoreError::io("open", path)(std::io::Error::other(other)),
        };
        let (connection, version) = look(path).map_err(failed)?;
        match version {
            0 if !may_create => return Err(StoreError::damaged(path, "it is empty")),
            found if found > VERSION => {
                return Err(StoreError::Newer { path: path.into(), found, known: VERSION });
            }
            _ => {}
        }
        let verdict: String =
            connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0)).map_err(failed)?;
        if verdict != "ok" {
            return Err(StoreError::damaged(path, Text::new(verdict)));
        }
        prepare(&connection).map_err(failed)?;
        Ok(Self { connection, path: Some(path.into()), columns: HashMap::new() })
    }

    /// A ledger that lasts as long as this value, for the simulator.
    pub fn in_memory() -> Result<Self, LedgerError> {
        let connection = Connection::open_in_memory().map_err(fault)?;
        prepare(&connection).map_err(fault)?;
        Ok(Self { connection, path: None, columns: HashMap::new() })
    }

    fn run(&mut self, sql: &'static str) -> Result<(), LedgerError> {
        self.query(sql, &[]).map(drop)
    }
}

/// Opens the file in a way that changes nothing, in case its version is newer.
fn look(path: &Path) -> rusqlite::Result<(Connection, u64)> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    // The state directory's lock already keeps others out, and this saves a file and its locking.
    connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    let version: u32 = connection.query_row("PRAGMA user_version", [], |row| row.get(0))?;
    Ok((connection, version.into()))
}

fn prepare(connection: &Connection) -> rusqlite::Result<()> {
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    connection.set_prepared_statement_cache_capacity(64);
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
         PRAGMA temp_store = MEMORY; PRAGMA cache_size = -16384; PRAGMA journal_size_limit = 33554432;",
    )?;
    Ok(())
}

impl Database for Sqlite {
    fn begin(&mut self) -> Result<bool, LedgerError> {
        self.run("BEGIN").map(|()| false)
    }

    fn commit(&mut self) -> Result<(), LedgerError> {
        self.run("COMMIT")
    }

    fn rollback(&mut self) {
        // It fails only where SQLite has already rolled back by itself.
        let _ = self.run("ROLLBACK");
    }

    fn query(&mut self, sql: &str, params: &[Value]) -> Result<Vec<Row>, LedgerError> {
        let mut statement = self.connection.prepare_cached(sql).map_err(fault)?;
        let read = |row: &rusqlite::Row| {
            let columns = match self.columns.get(sql) {
                Some(columns) => columns.clone(),
                None => {
                    let names = row.as_ref().column_names().map(String::from).collect();
                    self.columns.entry(sql.into()).or_insert(names).clone()
                }
            };
            let values = (0..columns.len())
                .map(|at| row.get_ref(at).map(value))
                .collect::<Result<_, _>>()?;
            Ok(Row::new(columns, values))
        };
        statement
            .query_map(params_from_iter(params.iter().map(Parameter)), read)
            .and_then(Iterator::collect)
            .map_err(fault)
    }

    fn alter(&mut self, sql: &str) -> Result<(), LedgerError> {
        self.columns.clear();
        self.connection.execute_batch(sql).map_err(fault)
    }

    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn room(&mut self) -> Result<u64, LedgerError> {
        let Some(path) = self.path.clone() else { return Ok(u64::MAX) };
        let mut pragma = |name| {
            self.query(&format!("PRAGMA {name}"), &[])?.pop().map_or(Ok(0u64), |row| row.get(name))
        };
        let pages = pragma("page_count")?.saturating_sub(pragma("freelist_count")?);
        let used = pages * pragma("page_size")?;
        let unknown = |error: std::io::Error| LedgerError::Unavailable(error.to_string());
        // The file never shrinks, so the pages that are free inside it count as room too.
        let spare = path.metadata().map_err(unknown)?.len() as i64 - used as i64;
        Ok(Space::under(&path).map_err(unknown)?.room(spare))
    }

    fn scrub(&mut self) {
        if let Err(error) = self.run("PRAGMA wal_checkpoint(TRUNCATE)") {
            tracing::debug!("could not empty the ledger's log: {error}");
        }
    }
}

fn value(value: ValueRef) -> Value {
    match value {
        ValueRef::Null | ValueRef::Real(_) => Value::Null,
        ValueRef::Integer(number) => Value::Int(number),
        ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into()),
        ValueRef::Blob(bytes) => bytes.into(),
    }
}

struct Parameter<'a>(&'a Value);

impl ToSql for Parameter<'_> {
    fn to_sql(&self, slot: Assign) -> rusqlite::Result<()> {
        let value = match self.0 {
            Value::Null => ValueRef::Null,
            Value::Int(number) => ValueRef::Integer(*number),
            Value::Text(text) => ValueRef::Text(text.as_bytes()),
            Value::Blob(bytes) => ValueRef::Blob(bytes),
        };
        value.to_sql(slot)
    }
}

fn fault(error: rusqlite::Error) -> LedgerError {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            LedgerError::Damaged(error.to_string())
        }
        Some(ErrorCode::DiskFull) => {
            LedgerError::Unavailable("the disk is full; free some space on the controller".into())
        }
        _ => LedgerError::Unavailable(format!("{error}; check the controller's disk")),
    }
}
