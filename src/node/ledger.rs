//! Opening the ledger that the settings name. Every function here blocks.

use std::path::Path;

use meshjoin_agent::{
    Clock,
    store::{StateDir, StoreError},
};
use meshjoin_controller::ledger::{Sqlite, transact};
use meshjoin_proto::{
    control::{Inputs, startup},
    identity::Secret,
    ledger::{Database, LedgerError},
};

use super::Error;
use crate::config::{Config, ConfigError, read_secret};

pub(super) struct OpenLedger {
    pub database: Box<dyn Database + Send>,
    /// The clock that its dates go by.
    pub clock: Clock,
    /// If it is shared, where to hear from the other replicas.
    #[cfg(feature = "postgres")]
    pub server: Option<meshjoin_controller::ledger::Server>,
}

#[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
pub(super) fn connect(
    config: &Config,
    dir: &StateDir,
    may_create: bool,
    clock: Clock,
) -> Result<OpenLedger, Error> {
    #[cfg(feature = "postgres")]
    if let (Some(url), Some(key), Some(region)) =
        (&config.ledger_url, &config.ledger_key, &config.region)
    {
        use meshjoin_controller::ledger::{Postgres, Server};

        let server = Server::new(url.clone(), &config.domain.clone().unwrap_or_default(), region);
        let file = config.ledger_key_file.clone();
        let key_source = Box::new(move || Some(reread_key(file.as_deref()?).ok()??.key));
        let database = Box::new(
            Postgres::open(server.clone(), key.key.clone(), may_create)?
                .with_key_source(key_source),
        );
        return Ok(OpenLedger { database, clock: server.clock(clock), server: Some(server) });
    }
    Ok(OpenLedger {
        database: Box::new(Sqlite::open(&dir.ledger_path(), may_create)?),
        clock,
        #[cfg(feature = "postgres")]
        server: None,
    })
}

/// `None` if the key came from standard input or a pipe, and so is on no disk.
pub(super) fn reread_key(file: &Path) -> Result<Option<Secret>, ConfigError> {
    let is_file = file.as_os_str() != "-" && (file.is_file() || !file.exists());
    is_file
        .then(|| {
            read_secret(file).map_err(|fault| ConfigError::new(format!("ledger_key_file: {fault}")))
        })
        .transpose()
}

/// Also checks that it is this node's. One that is not stays as it was, even if it is older.
pub(super) fn open(
    config: &Config,
    dir: &StateDir,
    at: &Inputs,
    clock: Clock,
) -> Result<OpenLedger, Error> {
    let mut ledger = connect(config, dir, at.state.home().is_none(), clock)?;
    let check =
        transact(&mut *ledger.database, |txn| match startup::is_own_ledger(txn.cache(), at) {
            true => Ok(startup::reused_secret(txn.cache(), &at.config)),
            false => Err(LedgerError::Damaged(
                "it does not hold this node's region, or is from before a CA rollover".into(),
            )),
        });
    match check {
        Ok(None) => Ok(ledger),
        Ok(Some((tier, stored))) => Err(ConfigError::new(format!("discovery_secret_{tier} is this controller's own {stored} secret; each tier needs its own")).into()),
        #[cfg(feature = "postgres")]
        Err(LedgerError::Damaged(fault)) if let Some(url) = &config.ledger_url => {
            Err(LedgerError::Refused(format!("the ledger at {url} cannot be used: {fault}; check ledger_url, or restore a backup")).into())
        }
        Err(LedgerError::Damaged(fault)) => Err(StoreError::damaged(&dir.ledger_path(), fault).into()),
        Err(error) => Err(error.into()),
    }
}
