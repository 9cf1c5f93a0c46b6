//! One connection, with blocking calls that all have a time limit.

use std::{collections::HashMap, sync::Arc, time::Duration};

use meshjoin_proto::{
    identity::Time,
    ledger::{LedgerError, Row, Value},
};
use tokio::{
    runtime::{Builder, Runtime},
    time::timeout,
};
use tokio_postgres::{Statement, types::ToSql};

use super::{
    Server,
    dial::{Dialer, Dialled, Endpoint},
    fault::Fault,
    pooler, values,
};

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
    fn block_on<T>(
        &self,
        server: &Server,
        call: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, LedgerError> {
        let outcome = self.0.as_ref().map_or_else(|| Err(Fault::silent()), |it| it.block_on(call));
        outcome.map_err(|fault| fault.at(&server.url))
    }

    fn wait<T, E: Into<Fault>>(
        &self,
        server: &Server,
        limit: Duration,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, LedgerError> {
        self.block_on(server, async {
            timeout(limit, call).await.map_err(|_| Fault::silent())?.map_err(Into::into)
        })
    }
}

pub(super) struct Session {
    dialled: Dialled,
    /// Set on the server's side of this session, so that any other is told from it.
    mark: String,
    statements: HashMap<String, (Statement, Arc<[String]>)>,
    server: Server,
    driver: Driver,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.server.in_use.send_replace(None);
    }
}

impl Session {
    /// Reads the files that the URL names anew, so that renewed ones take effect.
    pub fn open(server: &Server, before: Option<Endpoint>) -> Result<Self, LedgerError> {
        let dialer = Dialer::new(server.url.clone()).map_err(|fault| fault.at(&server.url))?;
        let runtime = Builder::new_current_thread().enable_all().build();
        let driver =
            Driver(Some(runtime.map_err(|error| LedgerError::Unavailable(error.to_string()))?));
        let dialled = driver.block_on(server, async {
            let dialled = dialer.find_primary(before).await?;
            pooler::check(&dialer, &dialled).await.map(|()| dialled)
        })?;
        let (mark, schema) = (rand::random::<u64>().to_string(), &server.schema);
        let settings =
            format!("{SETTINGS}; SET search_path = {schema}; SET meshjoin.mark = '{mark}'");
        driver.wait(server, TURN_TIMEOUT, dialled.client.batch_execute(&settings))?;
        server.in_use.send_replace(Some(dialled.endpoint));
        Ok(Self { dialled, mark, statements: HashMap::new(), server: server.clone(), driver })
    }

    pub fn endpoint(&self) -> Endpoint {
        self.dialled.endpoint
    }

    pub fn run(&mut self, sql: &str) -> Result<(), LedgerError> {
        self.driver.wait(&self.server, QUERY_TIMEOUT, self.dialled.client.batch_execute(sql))
    }

    pub fn alter(&mut self, sql: &str) -> Result<(), LedgerError> {
        self.statements.clear();
        self.run(sql)
    }

    /// Starts a transaction, waits for the region's lock, and returns the row that `SELECT {what}`
    /// gives then. Its search path is in doubt until this returns, so `what` must not need it.
    pub(crate) fn take_turn(&mut self, what: &str) -> Result<Vec<String>, LedgerError> {
        let sql = format!(
            "BEGIN; SELECT pg_advisory_xact_lock({}); SELECT current_setting('meshjoin.mark', true), {what}",
            self.server.lock
        );
        let row = self.driver.wait(&self.server, TURN_TIMEOUT, self.dialled.last_row(&sql))?;
        match row.split_first() {
            Some((mark, rest)) if *mark == self.mark => Ok(rest.into()),
            // A pooler can change its mode under a session, and then give it another region's.
            Some(_) => Err(Fault::pooled().at(&self.server.url)),
            None => Err(LedgerError::Damaged("its table `ledger` is empty".into())),
        }
    }

    /// Takes a turn, and returns the ledger's revision.
    pub fn begin(&mut self) -> Result<u64, LedgerError> {
        let row = self.take_turn(&format!(
            "revision, (extract(epoch FROM clock_timestamp()) * 1000)::bigint FROM {}.ledger",
            self.server.schema
        ))?;
        let numbers: Vec<u64> = row.iter().filter_map(|it| it.parse().ok()).collect();
        let [revision, millis] = numbers[..] else {
            return Err(LedgerError::Damaged("its revision is not a number".into()));
        };
        self.server.set_time(Time::from_millis(millis));
        Ok(revision)
    }

    pub fn query(&mut self, sql: &str, params: &[Value]) -> Result<Vec<Row>, LedgerError> {
        let params: Vec<_> = params.iter().map(values::Parameter).collect();
        let params: Vec<_> = params.iter().map(|value| value as &(dyn ToSql + Sync)).collect();
        let rows = self.driver.wait(&self.server, QUERY_TIMEOUT, async {
            if !self.statements.contains_key(sql) {
                let statement = self.dialled.client.prepare(&sql.replace('?', "$")).await?;
                let columns = statement.columns().iter().map(|it| it.name().into()).collect();
                self.statements.insert(sql.into(), (statement, columns));
            }
            let (statement, columns) = &self.statements[sql];
            let rows = self.dialled.client.query(statement, &params).await?;
            rows.iter()
                .map(|row| Ok(Row::new(columns.clone(), values::read(row)?)))
                .collect::<Result<_, tokio_postgres::Error>>()
        });
        // Whatever the server objects to in the middle of a run, trying later is all that helps.
        rows.map_err(|error| match error {
            LedgerError::Refused(why) => LedgerError::Unavailable(why),
            other => other,
        })
    }
}
