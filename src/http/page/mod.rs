//! The status page: its files, and the data that it polls.

mod alerts;
mod journal;
mod selection;
mod snapshot;
mod tree;

use std::net::SocketAddr;

use journal::Entry;
use meshjoin_agent::store::blocking;
use meshjoin_proto::{
    control::commands::PageQuery,
    identity::{Domain, KeyId, Label, Role, Time, TrustMode, redact_tokens},
};
use selection::Shown;
use serde::Serialize;
use snapshot::Snapshot;

use self::alerts::{Alert, Totals};
use super::{PageKey, View, cache::Cache};
use crate::admin::{State, Status};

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
    alerts: Vec<Alert>,
    totals: Option<Totals>,
    regions: Vec<Shown>,
    events: Vec<Entry>,
}

/// Picked field by field, so that nothing which is added to a status is shown unawares.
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

#[derive(Default)]
pub struct Page {
    pub(super) key: PageKey,
    snapshot: Cache<Snapshot>,
}

impl Page {
    pub fn link(&self, address: SocketAddr) -> Option<String> {
        self.key.link(address)
    }

    pub async fn data(&self, view: &dyn View, query: PageQuery) -> Data {
        let status = view.status();
        let mut data = Data {
            node: Status { problems: view.own_problems(), ..status.clone() }.into(),
            now: None,
            taken_at: None,
            alerts: Vec::new(),
            totals: None,
            regions: Vec::new(),
            events: Vec::new(),
        };
        let Some(context) = view.context() else { return data };
        let take = Snapshot::take(context.clone(), view.controller(), status);
        if let Some(snapshot) = self.snapshot.get(&context, take).await {
            (data.taken_at, data.alerts, data.totals) =
                (Some(snapshot.taken_at), snapshot.alerts.clone(), snapshot.totals.clone());
            data.events = journal::merge(&context.journal, &snapshot.audit);
            data.regions = blocking(move || selection::select(&query, &snapshot.branches)).await;
        }
        data.now = Some(context.clock.now());
        data
    }
}
