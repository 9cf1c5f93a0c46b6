//! Recent events: the audit log's, and the comings and goings that are too routine for it.

use std::cmp::Reverse;

use meshjoin_agent::Journal;
use meshjoin_proto::{
    identity::{Label, Time, redact_tokens},
    ledger::{AuditEntry, AuditEvent},
};
use serde::Serialize;

/// Of each kind, so that a crowd that reconnects cannot hide a revocation.
const SHOWN: usize = 12;
const SHOWN_RENEWALS: usize = 3;

#[derive(Clone, Serialize)]
pub struct Entry {
    time: Time,
    event: String,
    name: Option<Label>,
    /// `None` is this node's own.
    region: Option<Label>,
    detail: String,
}

/// The newest of an audit tail, with only a few of its renewals.
pub fn of_audit(tail: Vec<AuditEntry>) -> Vec<Entry> {
    let mut renewals = 0;
    let is_shown = |entry: &AuditEntry| {
        renewals += usize::from(entry.event == AuditEvent::Renewed);
        entry.event != AuditEvent::Renewed || renewals <= SHOWN_RENEWALS
    };
    let describe = |entry: AuditEntry| Entry {
        time: entry.time,
        event: entry.event.to_string(),
        detail: redact_tokens(&entry.words()),
        name: entry.name,
        region: None,
    };
    tail.into_iter().rev().filter(is_shown).take(SHOWN).map(describe).collect()
}

/// Newest first.
pub fn merge(journal: &Journal, audit: &[Entry]) -> Vec<Entry> {
    let routine = journal.after(0).0.into_iter().rev().take(SHOWN).map(|(region, it)| Entry {
        time: it.time,
        event: it.kind.to_string(),
        name: it.name,
        region,
        detail: redact_tokens(it.cause.as_str()),
    });
    let mut entries: Vec<_> = routine.chain(audit.iter().cloned()).collect();
    entries.sort_by_key(|it| Reverse(it.time));
    entries
}
