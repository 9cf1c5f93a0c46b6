//! Creating a region's schema, and checking it at every connection.

use meshjoin_proto::{
    identity::{Blob, SecretKey, Text},
    ledger::{LedgerError, VERSION, sealing},
    params,
};

use super::{Server, session::Session};

/// The migrations make the other tables, starting from version 0.
const LEDGER_TABLE: &str = "CREATE TABLE ledger (version BIGINT NOT NULL, revision BIGINT NOT NULL, key_check BYTEA NOT NULL)";

/// What there is of the region, and what this user may do about it.
struct Found {
    has_schema: bool,
    has_ledger: bool,
    may_create_schema: bool,
    may_use_schema: bool,
    may_create_tables: bool,
    /// Quoted for SQL.
    user: Text,
}

impl Found {
    /// It takes the region's lock.
    fn look(session: &mut Session, schema: &str) -> Result<Self, LedgerError> {
        let row = session.take_turn(&format!(
            "oid IS NOT NULL, EXISTS (SELECT FROM pg_tables WHERE schemaname = '{schema}' AND tablename = 'ledger'),
             has_database_privilege(current_database(), 'CREATE'), has_schema_privilege(oid, 'USAGE'),
             has_schema_privilege(oid, 'CREATE'), quote_ident(current_user)
             FROM (SELECT (SELECT oid FROM pg_namespace WHERE nspname = '{schema}')) AS found"
        ))?;
        let flag = |at: usize| row.get(at).is_some_and(|it| it == "t");
        Ok(Self {
            has_schema: flag(0),
            has_ledger: flag(1),
            may_create_schema: flag(2),
            may_use_schema: flag(3),
            may_create_tables: flag(4),
            user: row.last().map(Text::new).unwrap_or_default(),
        })
    }

    fn missing_grant(&self, schema: &str, may_create: bool) -> Option<String> {
        let (user, must_create) = (&self.user, may_create && !self.has_ledger);
        if !self.has_schema {
            (must_create && !self.may_create_schema)
                .then(|| format!("CREATE SCHEMA {schema} AUTHORIZATION {user}"))
        } else {
            (!self.may_use_schema || (must_create && !self.may_create_tables))
                .then(|| format!("GRANT USAGE, CREATE ON SCHEMA {schema} TO {user}"))
        }
    }
}

/// Under the region's lock, so that replicas may start together. A failure changes nothing.
/// It creates the ledger only if it has a key for that.
pub(super) fn prepare(
    session: &mut Session,
    server: &Server,
    new_key: Option<&SecretKey>,
) -> Result<(), LedgerError> {
    let Server { url, schema, .. } = server;
    let found = Found::look(session, schema)?;
    if let Some(grant) = found.missing_grant(schema, new_key.is_some()) {
        return Err(LedgerError::Refused(format!(
            "{url}: its user has no schema {schema} that it may use; have an administrator run this in that database: {grant}"
        )));
    }
    if !found.has_ledger {
        let Some(key) = new_key else {
            return Err(LedgerError::Refused(format!(
                "{url} does not hold this node's region; check ledger_url, or move the region there with `meshjoin backup` and `meshjoin restore`"
            )));
        };
        // `IF NOT EXISTS` would still need the right to create one.
        if !found.has_schema {
            session.run(&format!("CREATE SCHEMA {schema}"))?;
        }
        session.run(LEDGER_TABLE)?;
        session.query(
            "INSERT INTO ledger (version, revision, key_check) VALUES (0, 0, ?1)",
            params![new_key_check(server, key)],
        )?;
    }
    let version = session.query("SELECT version FROM ledger", &[])?.pop();
    let version: u64 = version
        .ok_or(LedgerError::Damaged("its table `ledger` is empty".into()))?
        .get("version")?;
    if version > VERSION {
        return Err(LedgerError::Refused(format!(
            "the ledger at {url} has format {version}, and this meshjoin reads up to {VERSION}; upgrade meshjoin"
        )));
    }
    session.run("COMMIT")
}

const KEY_CHECK: &str = "key check";

pub(super) fn new_key_check(server: &Server, key: &SecretKey) -> Blob {
    sealing::seal(key, &server.label(KEY_CHECK), &[], &[]).into()
}

pub(super) fn key_check(session: &mut Session) -> Result<Blob, LedgerError> {
    session
        .query("SELECT key_check FROM ledger", &[])?
        .pop()
        .map_or(Ok(Blob::default()), |row| row.get("key_check"))
}

pub(super) fn fits(check: &Blob, server: &Server, key: &SecretKey) -> bool {
    sealing::open(key, &server.label(KEY_CHECK), 0, check).is_some()
}

pub(super) fn wrong_key(Server { url, .. }: &Server) -> String {
    format!(
        "ledger_key_file holds the wrong key for the ledger at {url}; give every replica the same file"
    )
}
