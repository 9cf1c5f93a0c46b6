//! The status page: its files, and the data that it polls.

mod journal;
mod selection;
mod snapshot;
mod tree;

use std::sync::Arc;

use journal::Entry;
use meshjoin_agent::store::blocking;
use meshjoin_proto::identity::{Domain, KeyId, Label, Role, Time, TrustMode, redact_tokens};
use selection::{Shown, Wish};
use serde::Serialize;
use snapshot::Snapshot;

use super::{View, cache::Cache};
use crate::admin::{State, Status};

pub use journal::Journal;

/// The content type and text of one of the page's files.
pub fn asset(path: &str) -> Option<(&'static str, &'static str)> {
    Some(match path {
        "/" => ("text/html; charset=utf-8", include_str!("assets/index.html")),
        "/page.css" => ("text/css; charset=utf-8", include_str!("assets/page.css")),
        "/page.js" => ("text/javascript; charset=utf-8", include_str!("assets/page.js")),
        "/icon.svg" => ("image/svg+xml", include_str!("assets/icon.svg")),
        _ => return None,
    })
}

#[derive(Serialize)]
pub struct Data {
    node: Node,
    /// The node's clock, which the page counts from. `None` while the node starts.
    now: Option<Time>,
    /// When the members were read.
    taken_at: Option<Time>,
    regions: Vec<Shown>,
    events: Vec<Entry>,
}

/// Picked field by field, because every user of the machine can read the page.
#[derive(Serialize)]
struct Node {
    name: Option<Label>,
    region: Option<Label>,
    role: Role,
    id: Option<KeyId>,
    state: State,
    healthy: bool,
    problems: Vec<String>,
    domain: Option<Domain>,
    trust: Option<TrustMode>,
    not_after: Option<Time>,
    ca_not_after: Option<Time>,
}

impl From<Status> for Node {
    fn from(status: Status) -> Self {
        Self {
            name: status.name,
            region: status.region,
            role: status.role,
            id: status.id,
            state: status.state,
            healthy: status.healthy,
            problems: status.problems.iter().map(|it| redact_tokens(it)).collect(),
            domain: status.domain,
            trust: status.trust,
            not_after: status.certificate.map(|it| it.not_after),
            ca_not_after: status.controller.and_then(|it| it.ca).map(|it| it.not_after),
        }
    }
}

pub struct Page {
    journal: Arc<Journal>,
    snapshot: Cache<Snapshot>,
}

impl Page {
    pub fn new(journal: Arc<Journal>) -> Self {
        Self { journal, snapshot: Cache::default() }
    }

    pub async fn data(&self, view: &dyn View, wish: Wish) -> Data {
        let status = view.status();
        let mut data = Data {
            node: status.clone().into(),
            now: None,
            taken_at: None,
            regions: Vec::new(),
            events: Vec::new(),
        };
        let Some(context) = view.context() else { return data };
        let take = Snapshot::take(context.clone(), view.controller(), status);
        if let Some(snapshot) = self.snapshot.get(&context, take).await {
            data.taken_at = Some(snapshot.taken_at);
            data.events = self.journal.merged_with(&snapshot.audit);
            data.regions = blocking(move || wish.select(&snapshot.branches)).await;
        }
        data.now = Some(context.clock.now());
        data
    }
}
