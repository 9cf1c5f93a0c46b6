//! What replicas tell each other through PostgreSQL. SQLite has none of these tables.

use std::{collections::HashMap, sync::Arc};

use super::{
    LedgerError, Row, Txn,
    database::{from_json, to_json},
};
use crate::{
    identity::{KeyId, Label, Text},
    params,
    wire::{Answer, Question, SignedStatement},
};

/// A member's link to some replica.
#[derive(Clone, Debug, PartialEq)]
pub struct LinkRow {
    pub address: Text,
    pub instance: u64,
}

/// All that is held about one region.
pub type Statements = Vec<Arc<SignedStatement>>;

impl Txn<'_> {
    /// A number that was read from the ledger, or a note of what was written, holds only while
    /// this stays the same. It means nothing to another process.
    pub fn epoch(&self) -> u64 {
        self.database.epoch()
    }

    /// Says that this replica is alive, and returns all that are. The server's clock decides.
    pub fn beat(&mut self, replica: &Label) -> Result<Vec<Label>, LedgerError> {
        let sql = "INSERT INTO replicas (name, seen_at) VALUES (?1, clock_timestamp()) ON CONFLICT (name) DO UPDATE SET seen_at = excluded.seen_at";
        self.execute(sql, params![replica])?;
        self.execute("DELETE FROM questions WHERE asked_at < now() - interval '1 minute'", &[])?;
        self.live_replicas()
    }

    pub(super) fn live_replicas(&mut self) -> Result<Vec<Label>, LedgerError> {
        self.select(
            "SELECT name FROM replicas WHERE seen_at > now() - interval '5 seconds' ORDER BY name",
            &[],
            Row::only,
        )
    }

    pub fn clear_links(&mut self, replica: &Label) -> Result<(), LedgerError> {
        self.execute("DELETE FROM links WHERE replica = ?1", params![replica])
    }

    pub fn put_link(
        &mut self,
        replica: &Label,
        id: KeyId,
        link: Option<&LinkRow>,
    ) -> Result<(), LedgerError> {
        let Some(link) = link else {
            return self
                .execute("DELETE FROM links WHERE replica = ?1 AND id = ?2", params![replica, id]);
        };
        let sql = "INSERT INTO links (replica, id, address, instance) VALUES (?1, ?2, ?3, ?4) ON CONFLICT (id, replica) DO UPDATE SET address = ?3, instance = ?4";
        self.execute(sql, params![replica, id, &link.address, link.instance >> 1])
    }

    /// The members that are linked to a live replica other than this one, and from where.
    pub fn links_elsewhere(
        &mut self,
        replica: &Label,
    ) -> Result<HashMap<KeyId, Text>, LedgerError> {
        let sql = "SELECT id, address FROM links JOIN replicas ON name = replica WHERE replica <> ?1 AND seen_at > now() - interval '5 seconds'";
        Ok(self
            .select(sql, params![replica], |row| Ok((row.get("id")?, row.get("address")?)))?
            .into_iter()
            .collect())
    }

    /// The same for one member.
    pub fn link_elsewhere(
        &mut self,
        replica: &Label,
        id: KeyId,
    ) -> Result<Option<Text>, LedgerError> {
        let sql = "SELECT address FROM links JOIN replicas ON name = replica WHERE id = ?2 AND replica <> ?1 AND seen_at > now() - interval '5 seconds'";
        Ok(self.select(sql, params![replica, id], Row::only)?.pop())
    }

    /// The agents that two processes hold links for, on different live replicas.
    pub fn doubly_linked(&mut self) -> Result<Vec<Label>, LedgerError> {
        let sql = "SELECT name FROM members WHERE tier = 'agent' AND id IN (SELECT id FROM links JOIN replicas r ON r.name = replica \
                   WHERE seen_at > now() - interval '5 seconds' GROUP BY id HAVING count(DISTINCT instance) > 1) LIMIT 32";
        self.select(sql, &[], Row::only)
    }

    /// Notifies the queues that have got letters after `seen`. Returns the newest number.
    pub fn notify_letters_after(&mut self, seen: Option<u64>) -> Result<u64, LedgerError> {
        let newest = self.number("SELECT max(seq) FROM mail_seen", &[])?;
        if seen != Some(newest) {
            for queue in self.select(
                "SELECT DISTINCT queue FROM mail WHERE seq > ?1",
                params![seen.unwrap_or(0)],
                Row::only::<Text>,
            )? {
                self.notify(queue.as_str());
            }
        }
        Ok(newest)
    }

    pub fn statements_after(&mut self, seq: u64) -> Result<Vec<(u64, Statements)>, LedgerError> {
        self.select(
            "SELECT seq, body FROM statements WHERE seq > ?1 ORDER BY seq",
            params![seq],
            |row| Ok((row.get("seq")?, row.json("body")?)),
        )
    }

    /// Call it only having read every row, so that nothing newer is overwritten unseen.
    pub fn put_statements(
        &mut self,
        region: &Label,
        statements: &Statements,
    ) -> Result<(), LedgerError> {
        let sql = "INSERT INTO statements (region, seq, body) VALUES (?1, (SELECT coalesce(max(seq), 0) + 1 FROM statements), ?2) \
                   ON CONFLICT (region) DO UPDATE SET seq = excluded.seq, body = ?2 WHERE statements.body <> ?2 RETURNING seq";
        if self.number(sql, params![region, to_json(statements)])? > 0 {
            self.database.nudge();
        }
        Ok(())
    }

    pub fn put_question(
        &mut self,
        id: u64,
        region: &Label,
        question: &Question,
    ) -> Result<(), LedgerError> {
        self.database.nudge();
        self.execute(
            "INSERT INTO questions (id, region, question) VALUES (?1, ?2, ?3)",
            params![id, region, to_json(question)],
        )
    }

    pub fn open_questions(&mut self) -> Result<Vec<(u64, Label, Question)>, LedgerError> {
        let sql = "SELECT id, region, question FROM questions WHERE answer IS NULL AND asked_at > now() - interval '5 seconds'";
        self.select(sql, &[], |row| Ok((row.get("id")?, row.get("region")?, row.json("question")?)))
    }

    /// An answer may be a token.
    pub fn put_answer(&mut self, id: u64, answer: &Answer) -> Result<(), LedgerError> {
        let answer = self.database.conceal("answer", to_json(answer));
        self.execute(
            "UPDATE questions SET answer = ?2 WHERE id = ?1 AND answer IS NULL",
            params![id, answer],
        )
    }

    pub fn take_answer(&mut self, id: u64) -> Result<Option<Answer>, LedgerError> {
        let sql = "DELETE FROM questions WHERE id = ?1 AND answer IS NOT NULL RETURNING answer";
        // One from just before a change of the ledger's key is lost.
        let stored = self.select(sql, params![id], Row::only)?.pop();
        stored
            .and_then(|it| self.database.reveal("answer", it).ok())
            .map(|it| from_json(&it))
            .transpose()
    }

    /// Other replicas change the count without announcing it.
    pub fn recount_members(&mut self) -> Result<(), LedgerError> {
        let before = self.cache.members;
        self.count_members()?;
        self.effects.members_changed |= self.cache.members != before;
        Ok(())
    }
}
