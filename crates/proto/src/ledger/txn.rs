//! One transaction, and the part of the ledger that is also kept in memory.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};

use super::{
    Database, LedgerError, Row, TokenRow, Value,
    database::{from_json, to_json},
    runs::Run,
};
use crate::{
    identity::{Blob, ClockHistory, FullName, KeyId, Time},
    params,
    state::{NodeState, StateChange},
    trust::{Authority, Statement},
    wire::Position,
};

/// What every join needs, as of the last commit.
#[derive(Clone, Debug, Default)]
pub struct LedgerCache {
    /// `None` only before the region is founded.
    pub authority: Option<Arc<Authority>>,
    pub tokens: Arc<Vec<TokenRow>>,
    pub controllers: Arc<Vec<super::ControllerRow>>,
    /// Approved members that hold a name.
    pub members: u32,
    /// Those that hold a name and wait for approval.
    pub pending: u32,
    pub clock: Arc<ClockHistory>,
    /// These two are this process's own.
    pub(super) run: Option<Run>,
    pub(super) lost: Option<Position>,
}

/// What a transaction changed that the running node must hear of once it is committed.
#[derive(Debug, Default)]
pub struct Effects {
    pub cache_changed: bool,
    pub members_changed: bool,
    pub(super) erased_key: bool,
    pub(super) has_advanced: bool,
    /// When the authority was changed, if that is not stored yet.
    authority_changed_at: Option<Time>,
    /// The mail queues that have something new, and their kinds, as `kind/`.
    pub queues: BTreeSet<String>,
    /// These two are looked up once in a transaction.
    pub(super) last_letter: Option<u64>,
    pub(super) room: Option<u64>,
    /// In direct trust: the leaves that each of these keys is now pinned with.
    pub(crate) pins: Vec<(KeyId, Vec<Blob>)>,
    /// The operator whose command is being decided.
    pub(super) actor: Option<FullName>,
}

/// What a transaction has returned, and left behind.
pub struct Committed<T> {
    pub value: T,
    pub cache: LedgerCache,
    pub effects: Effects,
}

impl<T> Committed<T> {
    /// What the node's state must take before anyone is told of the commit.
    pub fn state_changes(&mut self, state: &NodeState) -> Vec<StateChange> {
        let statement = self.cache.authority.as_ref().map(|it| it.statement());
        // If the ledger has stepped back, its next decision takes in what the node holds.
        let is_news = |new: &&Statement| {
            state.home().is_some_and(|held| {
                held != *new && held.order() < new.order() && !held.has_news_for(new)
            })
        };
        let news = statement.filter(is_news);
        let key = news.and_then(|it| state.new_key_for(it));
        let pins = Some(std::mem::take(&mut self.effects.pins)).filter(|it| !it.is_empty());
        news.cloned()
            .map(StateChange::Published)
            .into_iter()
            .chain(key)
            .chain(pins.map(StateChange::Pins))
            .collect()
    }
}

/// Runs `work` as one transaction. Without a `cache`, or with one that another replica has
/// outdated, the ledger is first migrated and read.
pub fn commit<T>(
    database: &mut dyn Database,
    cache: Option<LedgerCache>,
    work: impl FnOnce(&mut Txn) -> Result<T, LedgerError>,
) -> Result<Committed<T>, LedgerError> {
    let run = || {
        let is_stale = database.begin()? || cache.is_none();
        let mut txn = Txn {
            database: &mut *database,
            cache: cache.unwrap_or_default(),
            effects: Effects::default(),
        };
        if is_stale {
            txn.migrate()?;
            txn.load_cache()?;
            txn.check_run()?;
        }
        let value = work(&mut txn)?;
        txn.settle()?;
        txn.database.commit()?;
        if txn.effects.erased_key {
            txn.database.scrub();
        }
        Ok(Committed { value, cache: txn.cache, effects: txn.effects })
    };
    run().inspect_err(|_| database.rollback())
}

pub struct Txn<'a> {
    pub(super) database: &'a mut dyn Database,
    pub(super) cache: LedgerCache,
    pub(super) effects: Effects,
}

impl Txn<'_> {
    pub(super) fn execute(&mut self, sql: &str, params: &[Value]) -> Result<(), LedgerError> {
        self.database.query(sql, params).map(drop)
    }

    pub(super) fn select<T>(
        &mut self,
        sql: &str,
        params: &[Value],
        read: impl Fn(&Row) -> Result<T, LedgerError>,
    ) -> Result<Vec<T>, LedgerError> {
        self.database.query(sql, params)?.iter().map(read).collect()
    }

    /// The one number that a query gives, or 0 for none.
    pub(super) fn number(&mut self, sql: &str, params: &[Value]) -> Result<u64, LedgerError> {
        Ok(self.select(sql, params, Row::only::<Option<u64>>)?.pop().flatten().unwrap_or(0))
    }

    pub fn document<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, LedgerError> {
        let body = self
            .select("SELECT body FROM documents WHERE name = ?1", params![name], Row::only)?
            .pop();
        body.map(|body| from_json(&self.database.reveal(name, body)?)).transpose()
    }

    pub fn put_document<T: Serialize>(&mut self, name: &str, value: &T) -> Result<(), LedgerError> {
        let sql = "INSERT INTO documents (name, body) VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET body = excluded.body";
        let body = self.database.conceal(name, to_json(value));
        self.execute(sql, params![name, body])
    }

    pub fn cache(&self) -> &LedgerCache {
        &self.cache
    }

    pub(super) fn load_cache(&mut self) -> Result<(), LedgerError> {
        self.cache = LedgerCache {
            authority: self.document("authority")?,
            tokens: self.document("tokens")?.unwrap_or_default(),
            controllers: self.document("controllers")?.unwrap_or_default(),

            clock: self.document(super::clock::DOCUMENT)?.unwrap_or_default(),
            ..self.cache
        };
        self.effects.cache_changed = true;
        self.count_members()
    }

    pub(super) fn announce(&mut self) -> Result<(), LedgerError> {
        self.effects.cache_changed = true;
        self.database.announce()
    }

    pub fn authority(&self) -> Result<Arc<Authority>, LedgerError> {
        self.cache.authority.clone().ok_or_else(no_region)
    }

    pub fn found(&mut self, authority: Authority, now: Time) {
        (self.cache.authority, self.effects.authority_changed_at) =
            (Some(authority.into()), Some(now));
    }

    /// What is changed through this is signed once, and stored, when the transaction ends.
    pub fn authority_mut(&mut self, now: Time) -> Result<&mut Authority, LedgerError> {
        self.effects.authority_changed_at = Some(now);
        self.cache.authority.as_mut().map(Arc::make_mut).ok_or_else(no_region)
    }

    /// Does that now, for a decision that goes by the statement.
    pub(crate) fn settle(&mut self) -> Result<(), LedgerError> {
        let Some(now) = self.effects.authority_changed_at else { return Ok(()) };
        if self.authority()?.has_changes() {
            let (Position { run, count, .. }, before) =
                (self.advance(now)?, self.authority()?.statement().clone());
            self.authority_mut(now)?.publish(run, count, now)?;
            let after = self.authority()?;
            self.effects.erased_key |= before.newest_key() != after.statement().newest_key()
                || before.cas().next() != after.statement().cas().next()
                || before.root_key() != after.statement().root_key();
        }
        self.effects.authority_changed_at = None;
        self.put_document("authority", &*self.authority()?)?;
        self.announce()
    }
}

fn no_region() -> LedgerError {
    LedgerError::Damaged("it holds no region".into())
}
