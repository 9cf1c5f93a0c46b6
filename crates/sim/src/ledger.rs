//! A database that replicas can share, and that can step back under a running controller.

use std::{
    cell::{Cell, RefCell, RefMut},
    rc::Rc,
};

use meshjoin_controller::ledger::{Sqlite, transact};
use meshjoin_proto::ledger::{Database, Dialect, LedgerError, Row, Txn, Value};

pub struct Ledger {
    sqlite: RefCell<Sqlite>,
    /// Counts the announcements.
    revision: Cell<u64>,
    /// Counts the failovers.
    epoch: Cell<u64>,
}

impl Ledger {
    pub fn new() -> Rc<Self> {
        Self {
            sqlite: Sqlite::in_memory().expect("there is memory").into(),
            revision: 0.into(),
            epoch: 0.into(),
        }
        .into()
    }

    pub fn transact<T>(
        &self,
        work: impl FnOnce(&mut Txn) -> Result<T, LedgerError>,
    ) -> Result<T, LedgerError> {
        self.revision.update(|it| it + 1);
        transact(&mut *self.sqlite.borrow_mut(), work)
    }

    pub fn look<T>(&self, read: impl FnOnce(&mut Txn) -> Result<T, LedgerError>) -> Option<T> {
        transact(&mut *self.sqlite.borrow_mut(), read).ok()
    }

    /// As when a standby that holds only `other` takes over.
    pub fn become_copy_of(&self, other: &Self) {
        let dump = other.look(|txn| txn.dump()).expect("a ledger can be read");
        self.transact(|txn| txn.load(&dump)).expect("a ledger can be copied");
        self.epoch.update(|it| it + 1);
    }
}

/// One process's connection.
pub struct Session {
    ledger: Rc<Ledger>,
    known: Option<u64>,
    has_announced: bool,
}

impl Session {
    pub fn new(ledger: Rc<Ledger>) -> Self {
        Self { ledger, known: None, has_announced: false }
    }

    pub fn is_stale(&self) -> bool {
        self.known != Some(self.ledger.revision.get())
    }

    fn sqlite(&self) -> RefMut<'_, Sqlite> {
        self.ledger.sqlite.borrow_mut()
    }
}

impl Database for Session {
    fn begin(&mut self) -> Result<bool, LedgerError> {
        self.has_announced = false;
        self.sqlite().begin().map(|_| self.is_stale())
    }

    fn commit(&mut self) -> Result<(), LedgerError> {
        self.ledger.revision.update(|it| it + u64::from(self.has_announced));
        self.known = Some(self.ledger.revision.get());
        self.sqlite().commit()
    }

    fn rollback(&mut self) {
        self.sqlite().rollback();
    }

    fn query(&mut self, sql: &str, params: &[Value]) -> Result<Vec<Row>, LedgerError> {
        self.sqlite().query(sql, params)
    }

    fn alter(&mut self, sql: &str) -> Result<(), LedgerError> {
        self.sqlite().alter(sql)
    }

    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn announce(&mut self) -> Result<(), LedgerError> {
        self.has_announced = true;
        Ok(())
    }

    fn epoch(&self) -> u64 {
        self.ledger.epoch.get()
    }

    fn room(&mut self) -> Result<u64, LedgerError> {
        Ok(u64::MAX)
    }
}
