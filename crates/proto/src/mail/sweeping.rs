//! The storage readings, and the return of letters that will never be read.

use std::time::Duration;

use bytesize::ByteSize;

use super::{
    BATCH_BYTES, BATCH_LETTERS, MAX_AGE, MailTxn, REGION_QUEUE,
    quota::{self, Finding},
    routing::{EXPIRED, RECIPIENT_GONE, RECIPIENT_REVOKED, REGION_GONE},
    storing::AGENT_QUEUE,
};
use crate::{
    identity::{FullName, Time},
    ledger::{AuditEntry, AuditEvent, LedgerError, Marks, Standing},
};

impl MailTxn<'_, '_> {
    /// Returns whether there may be more.
    pub fn return_expired(&mut self) -> Result<bool, LedgerError> {
        let cutoff = self.txn.clock().cutoff(self.now, MAX_AGE);
        let expired = self.txn.letters_older_than(cutoff, BATCH_LETTERS / 8, self.now)?;
        expired.iter().try_for_each(|letter| self.bounce(letter, EXPIRED))?;
        Ok(!expired.is_empty())
    }

    /// Looks at some queues after `done` for one whose owner has gone. Returns where to go on.
    pub fn return_orphans(&mut self, mut done: String) -> Result<Option<String>, LedgerError> {
        for _ in 0..BATCH_LETTERS {
            let Some(queue) = self.txn.next_queue(&done)?.map(|it| it.to_string()) else {
                return Ok(None);
            };
            if let Some(why) = self.why_orphaned(&queue)? {
                let letters = self.txn.letters(&queue, 0, BATCH_LETTERS, BATCH_BYTES, self.now)?;
                return letters
                    .iter()
                    .try_for_each(|letter| self.bounce(letter, why))
                    .map(|()| Some(done));
            }
            done = queue;
        }
        Ok(Some(done))
    }

    fn why_orphaned(&mut self, queue: &str) -> Result<Option<&'static str>, LedgerError> {
        if let Some(Ok(id)) = queue.strip_prefix(AGENT_QUEUE).map(str::parse) {
            return Ok(match self.txn.member(id)? {
                Some(row) => (row.standing == Standing::Revoked).then_some(RECIPIENT_REVOKED),
                None => Some(RECIPIENT_GONE),
            });
        }
        let region = queue.strip_prefix(REGION_QUEUE).and_then(|name| name.parse().ok());
        Ok(region.is_some_and(|it| !self.knows_region(&it)).then_some(REGION_GONE))
    }

    pub fn take_reading(&mut self, interval: Duration) -> Result<(), LedgerError> {
        // Two readings close together would turn one warning into a stop.
        let last: Option<Time> = self.txn.document("last storage reading")?;
        let accounts = self.txn.notable_accounts(quota::warning_level(self.limit))?;
        if accounts.is_empty()
            || last.is_some_and(|last| last.distance(self.now) < interval.mul_f64(0.9))
        {
            return Ok(());
        }
        self.txn.put_document("last storage reading", &self.now)?;
        for account in accounts {
            let Ok(sender) = account.name.as_str().parse::<FullName>() else { continue };
            let (marks, findings) = quota::read(account.marks, account.bytes, self.limit);
            self.txn.set_marks(account.name.as_str(), marks)?;
            findings
                .into_iter()
                .try_for_each(|finding| self.tell(&sender, account.bytes, finding))?;
        }
        Ok(())
    }

    fn tell(&mut self, sender: &FullName, bytes: u64, finding: Finding) -> Result<(), LedgerError> {
        let usage = format!(
            "{sender} has {} waiting on {}, and the storage limit is {}",
            ByteSize(bytes),
            self.home,
            ByteSize(self.limit)
        );
        let (event, text) = match finding {
            Finding::Near => (
                AuditEvent::StorageWarning,
                format!("storage warning: {usage}; that is 90% or more"),
            ),
            Finding::Over => (
                AuditEvent::StorageExceeded,
                format!(
                    "over the storage limit: {usage}; if that holds at the next reading, its sends are refused"
                ),
            ),
            Finding::Stopped => (
                AuditEvent::Stopped,
                format!(
                    "stopped: {usage}; its sends are refused until `meshjoin resume {sender}` there"
                ),
            ),
        };
        tracing::warn!("{text}");
        let name = Some(sender.node.clone()).filter(|_| sender.region == self.home.region);
        self.txn.audit(&AuditEntry { name, ..AuditEntry::new(self.now, event, &text) })?;
        self.warn(sender, &text)
    }

    /// Clears every mark of a sender in one write. Returns whether it was stopped.
    pub fn resume(&mut self, sender: &FullName) -> Result<bool, LedgerError> {
        let marks = self.txn.account(&sender.to_string())?.marks;
        if marks != Marks::default() {
            self.txn.set_marks(&sender.to_string(), Marks::default())?;
            let name = Some(sender.node.clone()).filter(|_| sender.region == self.home.region);
            self.txn.audit(&AuditEntry {
                name,
                ..AuditEntry::new(self.now, AuditEvent::Resumed, sender)
            })?;
        }
        Ok(marks.is_stopped)
    }
}
