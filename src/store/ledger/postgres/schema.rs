//! Creating a region's schema, and checking it at every connection.

use super::{Server, session::Session};
use crate::{
    identity::SecretKey,
    store::{
        ledger::{
            LedgerError, params,
            schema::{INDEXES, TABLES, VERSION},
        },
        sealing,
    },
};

/// What only replicas need. None of it goes into a backup.
const OWN_TABLES: &str = "
    CREATE TABLE ledger (version INTEGER NOT NULL, revision INTEGER NOT NULL, key_check BLOB NOT NULL);
    CREATE TABLE replicas (name TEXT PRIMARY KEY, seen_at TIMESTAMPTZ NOT NULL);
    CREATE TABLE links (replica TEXT, id BLOB, address TEXT NOT NULL, instance INTEGER NOT NULL, PRIMARY KEY (id, replica));
    CREATE TABLE statements (region TEXT PRIMARY KEY, seq INTEGER NOT NULL, body BLOB NOT NULL);
    CREATE TABLE questions (id INTEGER PRIMARY KEY, region TEXT NOT NULL, question BLOB NOT NULL, answer BLOB,
        asked_at TIMESTAMPTZ NOT NULL DEFAULT now())";

/// Under the region's lock, so that replicas may start together. A failure changes nothing.
pub(super) fn prepare(
    session: &mut Session,
    server: &Server,
    key: &SecretKey,
    may_create: bool,
) -> Result<(), LedgerError> {
    let (Server { url, schema, lock, .. }, label) = (server, server.label("key check"));
    let exists = format!(
        "BEGIN; SELECT pg_advisory_xact_lock({lock}); SELECT count(*) FROM pg_tables WHERE schemaname = '{schema}' AND tablename = 'ledger'"
    );
    if session.take_turn(&exists)? == 0 {
        if !may_create {
            return Err(LedgerError::Refused(format!(
                "{url} does not hold this node's region; check ledger_url, or move the region there with `meshjoin backup` and `meshjoin restore`"
            )));
        }
        let all: Vec<_> = TABLES
            .iter()
            .map(|it| it.create)
            .chain(INDEXES.iter().copied())
            .chain([OWN_TABLES])
            .collect();
        // Names are compared by their bytes, as SQLite does.
        let all = all
            .join(";")
            .replace("INTEGER", "BIGINT")
            .replace("BLOB", "BYTEA")
            .replace("TEXT", "TEXT COLLATE \"C\"");
        session.run(&format!("CREATE SCHEMA IF NOT EXISTS {schema}; {all}"))?;
        session.query(
            "INSERT INTO ledger VALUES (?1, 0, ?2)",
            params![VERSION, &sealing::seal(key, &label, &[], &[])[..]],
        )?;
    }
    let version = session.take_turn("SELECT version FROM ledger")?;
    if version > VERSION {
        return Err(LedgerError::Refused(format!(
            "the ledger at {url} has format {version}, and this meshjoin reads up to {VERSION}; upgrade meshjoin"
        )));
    }
    let check = session
        .query("SELECT key_check FROM ledger", &[])?
        .pop()
        .map(|mut row| row.blob())
        .transpose()?;
    if check.and_then(|check| sealing::open(key, &label, 0, &check)).is_none() {
        return Err(LedgerError::Refused(format!(
            "ledger_key_file holds the wrong key for the ledger at {url}; give every replica the same file"
        )));
    }
    session.run("COMMIT")
}
