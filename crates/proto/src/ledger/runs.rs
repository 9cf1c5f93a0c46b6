//! How far each of the ledger's runs has got, so that a position which it never reached shows.

use std::mem;

use super::{LedgerError, Row, Txn};
use crate::{chance, identity::Time, params, wire::Position};

/// This process's run, as of its last commit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    id: u64,
    count: u64,
    /// The database's, when the run began.
    epoch: u64,
}

impl Txn<'_> {
    /// The position of whatever this transaction signs.
    pub(crate) fn advance(&mut self, now: Time) -> Result<Position, LedgerError> {
        let (epoch, era) = (self.database.epoch(), self.authority()?.era());
        let is_counted =
            mem::replace(&mut self.effects.has_advanced, true) && self.cache.run.is_some();
        // Run 0 is version 1's.
        let run = self.cache.run.get_or_insert_with(|| Run {
            id: (chance::pick::<u64>() >> 1).max(1),
            count: 0,
            epoch,
        });
        run.count += u64::from(!is_counted);
        let position = Position { era, run: run.id, count: run.count };
        if !is_counted {
            self.reach(position, now)?;
        }
        Ok(position)
    }

    /// Notes that the ledger holds all up to this position.
    pub(crate) fn reach(
        &mut self,
        Position { run, count, .. }: Position,
        now: Time,
    ) -> Result<(), LedgerError> {
        let sql = "INSERT INTO runs (id, reached, at) VALUES (?1, ?2, ?3) \
            ON CONFLICT (id) DO UPDATE SET reached = ?2, at = ?3 WHERE runs.reached < ?2";
        self.execute(sql, params![run, count, now])
    }

    pub(crate) fn has_reached(&mut self, position: Position) -> Result<bool, LedgerError> {
        let published = self.authority()?.statement().facts().position;
        let is_within = |run, count| position.run == run && position.count <= count;
        let is_known = is_within(published.run, published.count)
            || self.cache.run.is_some_and(|it| is_within(it.id, it.count));
        Ok(is_known
            || position.count
                <= self.number("SELECT reached FROM runs WHERE id = ?1", params![position.run])?)
    }

    /// When the ledger last heard of that run.
    pub(crate) fn end_of_run(&mut self, position: Position) -> Result<Option<Time>, LedgerError> {
        Ok(self
            .select("SELECT at FROM runs WHERE id = ?1", params![position.run], Row::only)?
            .pop())
    }

    /// A machine that is reverted with its memory goes on counting, but its clock jumps.
    pub(super) fn end_run(&mut self) {
        self.cache.run = None;
    }

    /// Ends the run after a new connection, and notes if the database has lost some of it.
    pub(super) fn check_run(&mut self) -> Result<(), LedgerError> {
        let epoch = self.database.epoch();
        if let Some(Run { id, count, .. }) = self.cache.run.take_if(|it| it.epoch != epoch)
            && let Some(authority) = &self.cache.authority
        {
            let position = Position { era: authority.era(), run: id, count };
            if !self.has_reached(position)? {
                self.cache.lost = Some(position);
            }
        }
        Ok(())
    }

    /// A position that this process has committed, and that the database no longer has.
    pub(crate) fn take_lost_position(&mut self) -> Option<Position> {
        self.cache.lost.take()
    }
}
