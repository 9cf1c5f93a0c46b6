//! One connection, with blocking calls that all have a time limit.

use std::{collections::HashMap, time::Duration};

use tokio::{
    runtime::{Builder, Runtime},
    time::timeout,
};
use tokio_postgres::{Client, SimpleQueryMessage, Statement, types::ToSql};

use super::{Server, values};
use crate::store::ledger::{LedgerError, Row, Value};

/// Longer than a paused replica can keep the lock.
const TURN_TIMEOUT: Duration = Duration::from_secs(5);
const QUERY_TIMEOUT: Duration = Duration::from_secs(20);

/// A confirmation must wait for the disk, whatever the server's default is.
const SETTINGS: &str = "SET idle_in_transaction_session_timeout = '3s'; SET lock_timeout = '5s'; SET tcp_user_timeout = '3s';
    SET default_transaction_isolation = 'read committed'; SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// A runtime that may be dropped on an async thread too.
struct Driver(Option<Runtime>);

impl Drop for Driver {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

impl Driver {
    fn wait<T>(
        &self,
        server: &Server,
        limit: Duration,
        call: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, LedgerError> {
        match self.0.as_ref().map(|runtime| runtime.block_on(async { timeout(limit, call).await }))
        {
            Some(Ok(outcome)) => outcome.map_err(|error| server.explain(&error)),
            _ => Err(LedgerError::Unavailable(format!(
                "{} does not answer; check that PostgreSQL runs",
                server.url
            ))),
        }
    }
}

pub(super) struct Session {
    client: Client,
    statements: HashMap<&'static str, Statement>,
    server: Server,
    driver: Driver,
}

impl Session {
    pub fn open(server: &Server) -> Result<Self, LedgerError> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let driver =
            Driver(Some(runtime.map_err(|error| LedgerError::Unavailable(error.to_string()))?));
        let client = driver.wait(server, TURN_TIMEOUT, async {
            let (client, connection) = server.url.connection.connect(server.tls.clone()).await?;
            tokio::spawn(connection);
            client
                .batch_execute(&format!("{SETTINGS}; SET search_path = {}", server.schema))
                .await
                .map(|()| client)
        })?;
        Ok(Self { client, statements: HashMap::new(), server: server.clone(), driver })
    }

    pub fn run(&mut self, sql: &str) -> Result<(), LedgerError> {
        self.driver.wait(&self.server, QUERY_TIMEOUT, self.client.batch_execute(sql))
    }

    /// Runs statements that wait for the lock, and returns the number that the last one gives.
    pub fn take_turn(&mut self, sql: &str) -> Result<u64, LedgerError> {
        let messages =
            self.driver.wait(&self.server, TURN_TIMEOUT, self.client.simple_query(sql))?;
        let number = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok()??.parse().ok(),
            _ => None,
        };
        messages
            .iter()
            .rev()
            .find_map(number)
            .ok_or_else(|| LedgerError::Damaged("its table `ledger` is empty".into()))
    }

    pub fn query(&mut self, sql: &'static str, params: &[Value]) -> Result<Vec<Row>, LedgerError> {
        let params: Vec<_> = params.iter().map(|value| value as &(dyn ToSql + Sync)).collect();
        let rows = self.driver.wait(&self.server, QUERY_TIMEOUT, async {
            if !self.statements.contains_key(sql) {
                self.statements.insert(sql, self.client.prepare(&sql.replace('?', "$")).await?);
            }
            self.client
                .query(&self.statements[sql], &params)
                .await?
                .iter()
                .map(values::read)
                .collect()
        });
        // Whatever the server objects to in the middle of a run, trying later is all that helps.
        rows.map_err(|error| match error {
            LedgerError::Refused(why) => LedgerError::Unavailable(why),
            other => other,
        })
    }
}
