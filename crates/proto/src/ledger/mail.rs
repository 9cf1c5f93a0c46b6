//! The built-in broker's letters, and what each sender has waiting.

use sha2::{Digest, Sha256};

use super::{LedgerError, Row, Txn};
use crate::{
    identity::{Blob, ClockHistory, FullName, Text, Time},
    params,
    wire::{Letter, MessageId, MessageKind, Slot},
};

/// How many ids are remembered, to drop the repeats that retries cause.
const IDS_KEPT: u64 = 1_000_000;
/// What even an empty letter costs.
const MIN_CHARGE: u64 = 128;

/// What the storage quota knows of one sender.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub is_warned: bool,
    /// It was over the limit at the last reading.
    pub was_over: bool,
    pub is_stopped: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// A sender such as `web1.east`, or `*.east` for all senders of another region.
    pub name: Text,
    pub bytes: u64,
    pub marks: Marks,
}

/// A letter with its place in the store.
#[derive(Clone, Debug)]
pub struct Stored {
    pub seq: u64,
    pub queue: Text,
    pub letter: Letter,
}

impl Stored {
    pub fn slot(&self) -> Slot {
        Slot { seq: self.seq, id: self.letter.id }
    }

    fn read(row: &Row, now: Time, clock: &ClockHistory) -> Result<Self, LedgerError> {
        let kind = match row.get::<Option<Blob>>("about")? {
            None => MessageKind::Ordinary,
            Some(about) => about[..]
                .try_into()
                .map_or(MessageKind::Quota, |id| MessageKind::Undelivered(MessageId(id))),
        };
        let letter = Letter {
            id: row.get("id")?,
            from: row.get("sender")?,
            to: row.get("recipient")?,
            kind,
            age_ms: clock.age(now, row.get("since")?).as_millis() as u64,
            hops: row.get("hops")?,
            body: row.get("body")?,
        };
        Ok(Self { seq: row.get("seq")?, queue: row.get("queue")?, letter })
    }
}

pub fn charge_for(body: &[u8]) -> u64 {
    (body.len() as u64).max(MIN_CHARGE)
}

/// What identifies a repeat. It holds the sender, so that nobody can suppress another's message.
pub fn repeat_key(id: MessageId, from: &FullName, hops: u8) -> Blob {
    let hash = Sha256::new().chain_update([hops]).chain_update(from.to_string()).finalize();
    [&id.0, &hash[..12]].concat().into()
}

fn read_account(row: &Row) -> Result<Account, LedgerError> {
    let marks = Marks {
        is_warned: row.get("warned")?,
        was_over: row.get("was_over")?,
        is_stopped: row.get("stopped")?,
    };
    Ok(Account { name: row.get("name")?, bytes: row.get("bytes")?, marks })
}

impl Txn<'_> {
    pub fn has_seen(&mut self, key: &Blob) -> Result<bool, LedgerError> {
        Ok(self.number("SELECT seq FROM mail_seen WHERE repeat_key = ?1", params![key.clone()])?
            > 0)
    }

    /// Adds a letter whose `key` has not been seen, and charges it to one or two accounts.
    pub fn store_letter(
        &mut self,
        queue: &str,
        letter: &Letter,
        key: Blob,
        accounts: (&str, Option<&str>),
        now: Time,
    ) -> Result<(), LedgerError> {
        let seq = match self.effects.last_letter {
            Some(last) => last + 1,
            None => self.number("SELECT max(seq) FROM mail_seen", &[])? + 1,
        };
        self.effects.last_letter = Some(seq);
        self.execute("INSERT INTO mail_seen (seq, repeat_key) VALUES (?1, ?2)", params![seq, key])?;
        if seq % 256 == 0 {
            self.execute(
                "DELETE FROM mail_seen WHERE seq <= ?1",
                params![seq.saturating_sub(IDS_KEPT)],
            )?;
        }
        let about: Option<&[u8]> = match &letter.kind {
            MessageKind::Ordinary => None,
            MessageKind::Undelivered(id) => Some(&id.0),
            MessageKind::Quota => Some(&[]),
        };
        let (since, charge) =
            (now - std::time::Duration::from_millis(letter.age_ms), charge_for(&letter.body));
        let (from, to) = (letter.from.to_string(), letter.to.to_string());
        self.execute(
            "INSERT INTO mail (seq, queue, id, sender, recipient, about, since, hops, account, region_account, charge, body) \
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)",
            params![
                seq,
                queue,
                &letter.id.0[..],
                from,
                to,
                about,
                since,
                u64::from(letter.hops),
                accounts.0,
                accounts.1,
                charge,
                letter.body.clone()
            ],
        )?;
        for account in [Some(accounts.0), accounts.1].into_iter().flatten() {
            let sql = "INSERT INTO accounts (name, bytes, warned, was_over, stopped) \
             VALUES (?1, ?2, 0, 0, 0) ON CONFLICT (name) DO UPDATE SET bytes = accounts.bytes + ?2";
            self.execute(sql, params![account, charge])?;
        }
        self.effects.room = self.effects.room.map(|room| room.saturating_sub(charge + MIN_CHARGE));
        self.notify(queue);
        self.database.nudge();
        Ok(())
    }

    /// The oldest letters after `after`: up to `count`, and beyond the first no more than `bytes`.
    pub fn letters(
        &mut self,
        queue: &str,
        after: u64,
        count: u64,
        bytes: u64,
        now: Time,
    ) -> Result<Vec<Stored>, LedgerError> {
        let sizes =
            "SELECT seq, charge FROM mail WHERE queue = ?1 AND seq > ?2 ORDER BY seq LIMIT ?3";
        let sizes = self.select(sizes, params![queue, after, count], |row| {
            Ok((row.get::<u64>("seq")?, row.get::<u64>("charge")?))
        })?;
        let mut total = 0;
        let fitting = sizes.iter().enumerate().take_while(|(at, (_, charge))| {
            total += charge;
            *at == 0 || total <= bytes
        });
        let Some((_, &(last, _))) = fitting.last() else { return Ok(Vec::new()) };
        let sql = "SELECT seq, queue, id, sender, recipient, about, since, hops, body FROM mail WHERE queue = ?1 AND seq > ?2 AND seq <= ?3 ORDER BY seq";
        let clock = self.clock();
        self.select(sql, params![queue, after, last], |row| Stored::read(row, now, &clock))
    }

    /// Up to `count` letters that have waited since before `time`, without their bodies.
    pub fn letters_older_than(
        &mut self,
        time: Time,
        count: u64,
        now: Time,
    ) -> Result<Vec<Stored>, LedgerError> {
        let sql = "SELECT seq, queue, id, sender, recipient, about, since, hops, id AS body FROM mail WHERE since < ?1 ORDER BY since LIMIT ?2";
        let clock = self.clock();
        self.select(sql, params![time, count], |row| Stored::read(row, now, &clock))
    }

    /// Returns whether it was still there. The queue is named so that nobody removes another's.
    pub fn remove_letter(&mut self, queue: &str, slot: Slot) -> Result<bool, LedgerError> {
        let (sql, place) = (
            "SELECT account, region_account, charge FROM mail WHERE seq = ?1 AND queue = ?2 AND id = ?3",
            params![slot.seq, queue, &slot.id.0[..]],
        );
        let charged = self.select(sql, place, |row| {
            Ok((
                [row.get::<Option<Text>>("account")?, row.get("region_account")?],
                row.get::<u64>("charge")?,
            ))
        })?;
        let Some((accounts, charge)) = charged.first() else { return Ok(false) };
        self.execute("DELETE FROM mail WHERE seq = ?1", params![slot.seq])?;
        for account in accounts.iter().flatten() {
            self.execute(
                "UPDATE accounts SET bytes = bytes - ?2 WHERE name = ?1",
                params![account, *charge],
            )?;
        }
        Ok(true)
    }

    pub fn queue_len(&mut self, queue: &str) -> Result<u64, LedgerError> {
        self.number("SELECT count(*) FROM mail WHERE queue = ?1", params![queue])
    }

    /// For each recipient, how many of this sender's messages wait here.
    pub fn unread_from(&mut self, sender: &FullName) -> Result<Vec<(FullName, u64)>, LedgerError> {
        let sql = "SELECT recipient, count(*) AS letters FROM mail WHERE sender = ?1 AND about IS NULL GROUP BY recipient";
        self.select(sql, params![sender.to_string()], |row| {
            Ok((row.get("recipient")?, row.get("letters")?))
        })
    }

    /// The first queue after `after` in name order that holds a letter.
    pub fn next_queue(&mut self, after: &str) -> Result<Option<Text>, LedgerError> {
        Ok(self
            .select(
                "SELECT queue FROM mail WHERE queue > ?1 ORDER BY queue LIMIT 1",
                params![after],
                Row::only,
            )?
            .pop())
    }

    pub fn account(&mut self, name: &str) -> Result<Account, LedgerError> {
        Ok(self
            .select("SELECT * FROM accounts WHERE name = ?1", params![name], read_account)?
            .pop()
            .unwrap_or_default())
    }

    /// The accounts that hold at least `bytes`, or have a mark. Empty, unmarked ones are dropped.
    pub fn notable_accounts(&mut self, bytes: u64) -> Result<Vec<Account>, LedgerError> {
        self.execute("DELETE FROM accounts WHERE bytes + warned + was_over + stopped = 0", &[])?;
        self.select("SELECT * FROM accounts WHERE bytes >= ?1 OR warned + was_over + stopped > 0 ORDER BY name", params![bytes], read_account)
    }

    pub(crate) fn set_marks(&mut self, name: &str, marks: Marks) -> Result<(), LedgerError> {
        let sql = "UPDATE accounts SET warned = ?2, was_over = ?3, stopped = ?4 WHERE name = ?1";
        self.execute(sql, params![name, marks.is_warned, marks.was_over, marks.is_stopped])
    }

    pub fn stored_bytes(&mut self) -> Result<u64, LedgerError> {
        self.number("SELECT CAST(sum(bytes) AS BIGINT) FROM accounts WHERE name NOT LIKE '*%'", &[])
    }

    /// How much more mail fits before the space that joins need is touched.
    pub fn room(&mut self) -> Result<u64, LedgerError> {
        let room = self.effects.room.map_or_else(|| self.database.room(), Ok)?;
        Ok(*self.effects.room.insert(room))
    }

    /// Once this transaction is committed, wakes whoever listens for the queue or, as `kind/`,
    /// for all of its kind.
    pub(super) fn notify(&mut self, queue: &str) {
        if !self.effects.queues.contains(queue) {
            self.effects
                .queues
                .extend(queue.split_inclusive('/').take(1).chain([queue]).map(String::from));
        }
    }
}
