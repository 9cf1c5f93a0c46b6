//! The bounded record of who did what.

use serde::{Deserialize, Serialize};

use super::{LedgerError, MemberRow, Row, Txn};
use crate::{
    identity::{FullName, KeyId, Label, Text, Time},
    params, word_enum,
};

/// Renewals and refusals are dropped first, so that they cannot push out a join or a revocation.
const ROUTINE_SPAN: u64 = 50_000;
const MAX_ENTRIES: u64 = 200_000;

word_enum! {
    /// What an audit entry is about.
    AuditEvent {
        /// A node joined with a secret.
        Joined = "joined",
        /// A node joined, and waits for approval.
        Pending = "pending",
        /// An operator approved a node.
        Approved = "approved",
        /// A member got back its name, or a place that a restore had lost.
        Readmitted = "readmitted",
        /// A member got a new certificate.
        Renewed = "renewed",
        /// A node, or a number of strangers, was turned away.
        Refused = "refused",
        /// Two machines use one key.
        Cloned = "cloned",
        /// A member was revoked.
        Revoked = "revoked",
        /// A member's name was freed.
        Forgotten = "forgotten",
        /// A global gave a region an order, or had its answer.
        Ordered = "ordered",
        /// A member's labels were changed.
        Labelled = "labelled",
        /// A message was addressed to a group.
        GroupAddressed = "group-addressed",
        /// A limited token was made.
        TokenCreated = "token-created",
        /// A limited token was ended.
        TokenRevoked = "token-revoked",
        /// An operator or the global was shown a standing secret.
        TokenShown = "token-shown",
        /// A standing secret was replaced.
        TokenRotated = "token-rotated",
        /// A CA was published.
        CaRotated = "ca-rotated",
        /// A service was made.
        ServiceCreated = "service-created",
        /// A service was changed.
        ServiceUpdated = "service-updated",
        /// A service was deleted.
        ServiceDeleted = "service-deleted",
        /// Names were allowed, removed, granted or withdrawn.
        NamesChanged = "names-changed",
        /// An organisation's chain for the root was installed.
        RootInstalled = "root-installed",
        /// A backup was stored.
        BackedUp = "backed-up",
        /// The controller came from a backup.
        Restored = "restored",
        /// The controller has found that its ledger had lost history, or that it no longer leads.
HistoryLost = "history-lost",
/// Joins with a secret now wait for approval.
TokenSuspended = "token-suspended",
/// A sender is near its storage limit.
        StorageWarning = "storage-warning",
        /// A sender is over it.
        StorageExceeded = "storage-exceeded",
        /// A sender was stopped for that.
        Stopped = "stopped",
        /// An operator let it send again.
        Resumed = "resumed",
        /// A notice could not be stored for its reader.
        Undelivered = "undelivered",
    }
}

/// One line of `meshjoin audit`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AuditEntry {
    /// By the controller's clock.
    pub time: Time,
    /// What happened.
    pub event: AuditEvent,
    /// The member that it is about.
    pub name: Option<Label>,
    /// That member's key.
    pub id: Option<KeyId>,
    /// Where that member was.
    pub address: Option<Text>,
    /// The rest, in words.
    pub detail: Text,
    /// The operator whose command it was. `None` for a local command, and for what needs none.
    pub by: Option<FullName>,
}

impl AuditEntry {
    /// An entry about no member.
    pub fn new(time: Time, event: AuditEvent, detail: impl std::fmt::Display) -> Self {
        Self {
            time,
            event,
            name: None,
            id: None,
            address: None,
            detail: Text::new(detail),
            by: None,
        }
    }

    /// The same entry, about that member.
    pub fn about(self, member: &MemberRow) -> Self {
        let (name, address) = (Some(member.name.clone()), Some(member.address.clone()));
        Self { name, id: Some(member.id), address, ..self }
    }

    /// The detail, with the operator unless that names it.
    pub fn words(&self) -> String {
        let by = self
            .by
            .as_ref()
            .map(|it| format!("by {it}"))
            .filter(|it| !self.detail.as_str().contains(it));
        by.map_or(self.detail.to_string(), |by| format!("{}; {by}", self.detail))
    }

    fn read(row: &Row) -> Result<Self, LedgerError> {
        Ok(Self {
            time: row.get("at")?,
            event: row.get("event")?,
            name: row.get("name")?,
            id: row.get("id")?,
            address: row.get("address")?,
            detail: row.get("detail")?,
            by: row.get("actor")?,
        })
    }
}

impl Txn<'_> {
    pub fn audit(&mut self, entry: &AuditEntry) -> Result<(), LedgerError> {
        let sql = "INSERT INTO audit (seq, at, event, name, id, address, detail, actor) VALUES ((SELECT coalesce(max(seq), 0) + 1 FROM audit), ?1, ?2, ?3, ?4, ?5, ?6, ?7)";
        let AuditEntry { time, event, name, id, address, detail, by } = entry;
        let actor = by.as_ref().or(self.actor()).map(FullName::to_string);
        self.execute(
            sql,
            params![*time, event.as_str(), name.as_ref(), *id, address.as_ref(), detail, actor],
        )
    }

    /// Whatever `work` audits is under that operator's name.
    pub(crate) fn acting_for<T>(
        &mut self,
        actor: Option<FullName>,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.effects.actor = actor;
        let outcome = work(self);
        self.effects.actor = None;
        outcome
    }

    pub(crate) fn actor(&self) -> Option<&FullName> {
        self.effects.actor.as_ref()
    }

    /// For the words of an entry.
    pub fn by(&self) -> String {
        self.actor().map_or("by the operator".into(), |it| format!("by {it}"))
    }

    /// The last `limit` entries, oldest first, of one name or of all.
    pub fn audit_tail(
        &mut self,
        name: Option<&Label>,
        limit: u64,
    ) -> Result<Vec<AuditEntry>, LedgerError> {
        let sql = "SELECT at, event, name, id, address, detail, actor FROM audit WHERE ?1 = '' OR name = ?1 ORDER BY seq DESC LIMIT ?2";
        let mut entries =
            self.select(sql, params![name.map_or("", Label::as_str), limit], AuditEntry::read)?;
        entries.reverse();
        Ok(entries)
    }

    /// The same of those that an operator has caused.
    pub fn audit_by(
        &mut self,
        actor: &FullName,
        limit: u64,
    ) -> Result<Vec<AuditEntry>, LedgerError> {
        let sql = "SELECT * FROM (SELECT * FROM audit WHERE actor = ?1 ORDER BY seq DESC LIMIT ?2) AS newest ORDER BY seq";
        self.select(sql, params![actor.to_string(), limit], AuditEntry::read)
    }

    pub fn trim_audit(&mut self) -> Result<(), LedgerError> {
        let routine = "DELETE FROM audit WHERE event IN ('renewed', 'refused', 'undelivered') AND seq <= (SELECT max(seq) FROM audit) - ?1";
        self.execute(routine, params![ROUTINE_SPAN])?;
        let oldest = "DELETE FROM audit WHERE seq <= (SELECT seq FROM audit ORDER BY seq DESC LIMIT 1 OFFSET ?1)";
        self.execute(oldest, params![MAX_ENTRIES])
    }
}
