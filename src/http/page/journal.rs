//! Recent events: the audit log's, and the comings and goings that are too routine for it.

use std::{cmp::Reverse, collections::VecDeque, time::Duration};

use meshjoin_agent::Event;
use meshjoin_proto::{
    identity::{Time, redact_tokens},
    ledger::{AuditEntry, AuditEvent},
};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{sync::broadcast::error::RecvError, time::sleep};

use crate::http::View;

/// Of each kind, so that a crowd that reconnects cannot hide a revocation.
const SHOWN: usize = 12;
const SHOWN_RENEWALS: usize = 3;
const START_POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Serialize)]
pub struct Entry {
    time: Time,
    event: &'static str,
    name: String,
    detail: String,
}

impl Entry {
    fn of_event(event: Event, time: Time) -> Self {
        let none = String::new;
        let (event, name, detail) = match event {
            Event::Linked { parent } => ("linked", parent.to_string(), none()),
            Event::LinkLost { parent } => ("link-lost", parent.to_string(), none()),
            Event::Renewed { not_after } => {
                ("new-certificate", none(), format!("valid until {not_after}"))
            }
            Event::TrustChanged => ("trust-changed", none(), none()),
            Event::Revoked => ("revoked", none(), "this node, by its parent".into()),
            Event::MemberOnline { name, .. } => ("online", name.to_string(), none()),
            Event::MemberOffline { name, .. } => ("offline", name.to_string(), none()),
            _ => ("other", none(), none()),
        };
        Self { time, event, name, detail }
    }

    /// The newest of an audit tail, with only a few of its renewals.
    pub fn of_audit(tail: Vec<AuditEntry>) -> Vec<Self> {
        let mut renewals = 0;
        let is_shown = |entry: &AuditEntry| {
            renewals += usize::from(entry.event == AuditEvent::Renewed);
            entry.event != AuditEvent::Renewed || renewals <= SHOWN_RENEWALS
        };
        let describe = |entry: AuditEntry| Self {
            time: entry.time,
            event: entry.event.as_str(),
            name: entry.name.map(|it| it.to_string()).unwrap_or_default(),
            detail: redact_tokens(entry.detail.as_str()),
        };
        tail.into_iter().rev().filter(is_shown).take(SHOWN).map(describe).collect()
    }
}

/// Newest first.
#[derive(Default)]
pub struct Journal(Mutex<VecDeque<Entry>>);

impl Journal {
    pub async fn follow(&self, view: &dyn View) {
        let context = loop {
            match view.context() {
                Some(context) => break context,
                None => sleep(START_POLL).await,
            }
        };
        let mut events = context.events.subscribe();
        loop {
            match events.recv().await {
                Ok(event) => {
                    let mut entries = self.0.lock();
                    entries.push_front(Entry::of_event(event, context.clock.now()));
                    entries.truncate(SHOWN);
                }
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return,
            }
        }
    }

    /// Newest first.
    pub fn merged_with(&self, audit: &[Entry]) -> Vec<Entry> {
        let mut entries: Vec<_> = self.0.lock().iter().chain(audit).cloned().collect();
        entries.sort_by_key(|it| Reverse(it.time));
        entries
    }
}
