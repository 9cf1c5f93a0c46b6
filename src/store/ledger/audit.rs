//! The bounded record of who did what.

use serde::{Deserialize, Serialize};

use super::{LedgerError, MemberRow, Row, Txn, params};
use crate::identity::{KeyId, Label, Text, Time, word_enum};

/// Renewals and refusals are dropped first, so that they cannot push out a join or a revocation.
const ROUTINE_SPAN: u64 = 50_000;
const MAX_ENTRIES: u64 = 200_000;

word_enum! {
    AuditEvent {
        Joined = "joined",
        Pending = "pending",
        Approved = "approved",
        Readmitted = "readmitted",
        Renewed = "renewed",
        Refused = "refused",
        Cloned = "cloned",
        Revoked = "revoked",
        Forgotten = "forgotten",
        Ordered = "ordered",
        TokenCreated = "token-created",
        TokenRevoked = "token-revoked",
        TokenRotated = "token-rotated",
        CaRotated = "ca-rotated",
        BackedUp = "backed-up",
        Restored = "restored",
        StorageWarning = "storage-warning",
        StorageExceeded = "storage-exceeded",
        Stopped = "stopped",
        Resumed = "resumed",
        Undelivered = "undelivered",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AuditEntry {
    pub time: Time,
    pub event: AuditEvent,
    pub name: Option<Label>,
    pub id: Option<KeyId>,
    pub address: Option<Text>,
    pub detail: Text,
}

impl AuditEntry {
    pub fn new(time: Time, event: AuditEvent, detail: impl std::fmt::Display) -> Self {
        Self { time, event, name: None, id: None, address: None, detail: Text::new(detail) }
    }

    pub fn about(self, member: &MemberRow) -> Self {
        let (name, address) = (Some(member.name.clone()), Some(member.address.clone()));
        Self { name, id: Some(member.id), address, ..self }
    }

    fn read(row: &mut Row) -> Result<Self, LedgerError> {
        Ok(Self {
            time: row.time()?,
            event: row.parse()?,
            name: row.maybe(Row::parse)?,
            id: row.maybe(Row::key)?,
            address: row.maybe(Row::parse)?,
            detail: row.parse()?,
        })
    }
}

impl Txn<'_> {
    pub fn audit(&mut self, entry: &AuditEntry) -> Result<(), LedgerError> {
        let sql = "INSERT INTO audit VALUES ((SELECT coalesce(max(seq), 0) + 1 FROM audit), ?1, ?2, ?3, ?4, ?5, ?6)";
        let AuditEntry { time, event, name, id, address, detail } = entry;
        self.execute(
            sql,
            params![*time, event.as_str(), name.as_ref(), *id, address.as_ref(), detail],
        )
    }

    /// The last `limit` entries, oldest first, of one name or of all.
    pub fn audit_tail(
        &mut self,
        name: Option<&Label>,
        limit: u64,
    ) -> Result<Vec<AuditEntry>, LedgerError> {
        let sql = "SELECT at, event, name, id, address, detail FROM audit WHERE ?1 = '' OR name = ?1 ORDER BY seq DESC LIMIT ?2";
        let mut entries =
            self.select(sql, params![name.map_or("", Label::as_str), limit], AuditEntry::read)?;
        entries.reverse();
        Ok(entries)
    }

    pub fn trim_audit(&mut self) -> Result<(), LedgerError> {
        let routine = "DELETE FROM audit WHERE event IN ('renewed', 'refused', 'undelivered') AND seq <= (SELECT max(seq) FROM audit) - ?1";
        self.execute(routine, params![ROUTINE_SPAN])?;
        let oldest = "DELETE FROM audit WHERE seq <= (SELECT seq FROM audit ORDER BY seq DESC LIMIT 1 OFFSET ?1)";
        self.execute(oldest, params![MAX_ENTRIES])
    }
}
