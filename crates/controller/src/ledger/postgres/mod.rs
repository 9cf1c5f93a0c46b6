//! The ledger in PostgreSQL, shared by the replicas of a region.
//!
//! Every transaction holds the region's advisory lock, so replicas take turns and each sees all
//! that the others have committed. The server ends a transaction that sits idle, which is how a
//! paused replica loses both the lock and its work.

mod dial;
mod fault;
mod files;
mod passfile;
mod pooler;
mod schema;
mod server;
mod session;
mod tls;
mod url;
mod values;

use std::time::{Duration, Instant};

use meshjoin_proto::{
    identity::{Blob, SecretKey},
    ledger::{Database, Dialect, LedgerError, Row, Value, sealing},
    params,
};

use dial::Endpoint;
use session::Session;

pub use server::Server;
pub use url::LedgerUrl;

/// While the server is away, work is refused at once, and it is dialled this often.
const REDIAL: Duration = Duration::from_millis(500);

/// Reads the ledger key again, once another replica has changed it.
pub type KeySource = Box<dyn Fn() -> Option<SecretKey> + Send>;

pub struct Postgres {
    server: Server,
    key: SecretKey,
    /// What takes its place if the open transaction commits.
    next_key: Option<SecretKey>,
    key_source: KeySource,
    session: Option<Session>,
    /// Where the last session was.
    endpoint: Endpoint,
    /// How many sessions came before that one.
    epoch: u64,
    /// When and why the last dial failed.
    outage: Option<(Instant, LedgerError)>,
    /// The announcements that this replica's cache include.
    known_revision: Option<u64>,
    /// The same, once the open transaction commits.
    revision: u64,
    has_announced: bool,
    must_notify: bool,
}

impl Postgres {
    /// Connects, creates the region's schema if it may, and checks its version and key. It blocks.
    pub fn open(server: Server, key: SecretKey, may_create: bool) -> Result<Self, LedgerError> {
        let mut session = Session::open(&server, None)?;
        schema::prepare(&mut session, &server, may_create.then_some(&key))?;
        if !schema::fits(&schema::key_check(&mut session)?, &server, &key) {
            return Err(LedgerError::Refused(schema::wrong_key(&server)));
        }
        Ok(Self {
            server,
            key,
            next_key: None,
            key_source: Box::new(|| None),
            endpoint: session.endpoint(),
            epoch: 0,
            session: Some(session),
            outage: None,
            known_revision: None,
            revision: 0,
            has_announced: false,
            must_notify: false,
        })
    }

    pub fn with_key_source(self, key_source: KeySource) -> Self {
        Self { key_source, ..self }
    }

    /// Follows a change of the key.
    fn check_key(&mut self) -> Result<(), LedgerError> {
        let check = self.call(schema::key_check)?;
        if !schema::fits(&check, &self.server, &self.key) {
            let new = (self.key_source)().filter(|key| schema::fits(&check, &self.server, key));
            self.key =
                new.ok_or_else(|| LedgerError::Unavailable(schema::wrong_key(&self.server)))?;
        }
        Ok(())
    }

    fn reconnect(&mut self) -> Result<(), LedgerError> {
        if let Some((_, error)) = self.outage.as_ref().filter(|(at, _)| at.elapsed() < REDIAL) {
            return Err(error.clone());
        }
        let opened = Session::open(&self.server, Some(self.endpoint)).and_then(|mut session| {
            schema::prepare(&mut session, &self.server, None).map(|()| session)
        });
        let opened = opened.map_err(|error| match error {
            LedgerError::Refused(why) => LedgerError::Unavailable(why),
            other => other,
        });
        self.outage = opened.as_ref().err().map(|error| (Instant::now(), error.clone()));
        // It may be another server now, after a failover that lost the last commits.
        let session = opened?;
        (self.endpoint, self.epoch) = (session.endpoint(), self.epoch + 1);
        (self.session, self.known_revision) = (Some(session), None);
        Ok(())
    }

    /// After any error the session is in an unknown state, so it is dropped.
    fn call<T>(
        &mut self,
        call: impl FnOnce(&mut Session) -> Result<T, LedgerError>,
    ) -> Result<T, LedgerError> {
        let session = self.session.as_mut().ok_or_else(|| {
            LedgerError::Unavailable("the connection to PostgreSQL was lost".into())
        })?;
        call(session).inspect_err(|_| self.session = None)
    }
}

impl Database for Postgres {
    fn begin(&mut self) -> Result<bool, LedgerError> {
        // A connection that died while idle shows only now, and is worth one more dial.
        self.revision = match self.call(Session::begin) {
            Ok(revision) => revision,
            Err(_) => self.reconnect().and_then(|()| self.call(Session::begin))?,
        };
        (self.has_announced, self.must_notify, self.next_key) = (false, false, None);
        let is_stale = self.known_revision != Some(self.revision);
        if is_stale {
            self.check_key()?;
        }
        Ok(is_stale)
    }

    fn commit(&mut self) -> Result<(), LedgerError> {
        let announce =
            if self.has_announced { "UPDATE ledger SET revision = revision + 1;" } else { "" };
        let notify = if self.has_announced || self.must_notify {
            self.server.notification()
        } else {
            String::new()
        };
        self.call(|session| session.run(&format!("{announce} {notify} COMMIT")))?;
        self.known_revision = Some(self.revision + u64::from(self.has_announced));
        self.key = self.next_key.take().unwrap_or_else(|| self.key.clone());
        Ok(())
    }

    fn rollback(&mut self) {
        let _ = self.call(|session| session.run("ROLLBACK"));
    }

    fn query(&mut self, sql: &str, params: &[Value]) -> Result<Vec<Row>, LedgerError> {
        self.call(|session| session.query(sql, params))
    }

    fn alter(&mut self, sql: &str) -> Result<(), LedgerError> {
        self.call(|session| session.alter(sql))
    }

    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn is_connected(&self) -> bool {
        self.session.is_some()
    }

    fn epoch(&self) -> u64 {
        self.epoch
    }

    fn announce(&mut self) -> Result<(), LedgerError> {
        self.has_announced = true;
        Ok(())
    }

    fn nudge(&mut self) {
        self.must_notify = true;
    }

    fn conceal(&self, name: &str, plain: Blob) -> Blob {
        sealing::seal(
            self.next_key.as_ref().unwrap_or(&self.key),
            &self.server.label(name),
            &[],
            &plain,
        )
        .into()
    }

    fn reveal(&self, name: &str, stored: Blob) -> Result<Blob, LedgerError> {
        let plain = sealing::open(
            self.next_key.as_ref().unwrap_or(&self.key),
            &self.server.label(name),
            0,
            &stored,
        );
        plain
            .map(|it| it[..].into())
            .ok_or_else(|| LedgerError::Damaged(format!("its {name} does not decrypt")))
    }

    fn change_key(&mut self, key: &SecretKey) -> Result<bool, LedgerError> {
        if key.same_as(&self.key) {
            return Ok(false);
        }
        self.query(
            "UPDATE ledger SET key_check = ?1",
            params![schema::new_key_check(&self.server, key)],
        )?;
        self.next_key = Some(key.clone());
        Ok(true)
    }

    /// The server's disk is its operator's to watch.
    fn room(&mut self) -> Result<u64, LedgerError> {
        Ok(u64::MAX)
    }
}
