//! `/metrics`. Anyone may read them, so no label names a member or holds a peer's text.

mod census;
mod sheet;

use std::{iter, time::Duration};

use census::Census;
use meshjoin_agent::{
    Context,
    discovery::hub::{Health, SourceState},
};
use meshjoin_proto::{identity::Time, ledger::LedgerError};
use prometheus_client::registry::Registry;
use sheet::Sheet;
use tokio::time::timeout;

use super::{ControllerView, View, cache::Cache};
use crate::admin::{State, Status};

/// A stuck ledger must not take the other metrics with it.
const LEDGER_PATIENCE: Duration = Duration::from_secs(5);
/// These start at zero, because `increase()` misses the first step of a series that appears late.
const ALERTED_REASONS: [&str; 3] = ["wrong_secret", "duplicate", "region_taken"];

#[derive(Default)]
pub struct Metrics {
    census: Cache<Result<Census, LedgerError>>,
}

impl Metrics {
    pub async fn gather(&self, view: &dyn View) -> Registry {
        let (status, mut sheet) = (view.status(), Sheet::new());
        node(&mut sheet, &status);
        sources(&mut sheet, &status.sources);
        let Some(context) = view.context() else { return sheet.0 };
        certificate(&mut sheet, &status, &context);
        if let Some(own) = view.controller() {
            controller(&mut sheet, &status, &*own);
            let take = Census::take(own);
            let taken = timeout(LEDGER_PATIENCE, self.census.get(&context, take)).await;
            let taken = taken.ok().flatten();
            ledger(&mut sheet, taken.as_deref().and_then(|it| it.as_ref().ok()));
        }
        sheet.0
    }
}

fn node(sheet: &mut Sheet, status: &Status) {
    let about = vec![
        ("version", env!("CARGO_PKG_VERSION").into()),
        ("role", status.role.to_string()),
        ("region", status.region.as_ref().map(ToString::to_string).unwrap_or_default()),
    ];
    sheet.counts("info", "What this node is", iter::once((about, 1)));
    sheet.flag("healthy", "Whether /healthz answers 200", status.healthy);
    sheet.count("problems", "Problems that `meshjoin status` lists", status.problems.len());
    let states =
        [State::Searching, State::Pending, State::Joined, State::Standalone, State::Revoked];
    let states = states.map(|it| (vec![("state", it.to_string())], (it == status.state).into()));
    sheet.counts("state", "1 for the state that this node is in", states.into_iter());
    sheet.count("trusted_regions", "Regions in the bundle", status.regions.len());
    let latency = status.parent.as_ref().and_then(|it| it.latency_ms).map(seconds);
    sheet.measure("parent_latency_seconds", "Round trip of a heartbeat to the parent", latency);
}

fn sources(sheet: &mut Sheet, sources: &[SourceState]) {
    let label = |source: &SourceState| ("source", source.name.clone());
    let items = sources.iter().map(|it| (vec![label(it)], it.items));
    sheet.counts("source_candidates", "Candidates that a discovery source reports", items);
    let ready = sources.iter().map(|it| (vec![label(it)], it.ready.into()));
    sheet.counts("source_ready", "Whether a discovery source has delivered a whole list", ready);
    let health = sources.iter().flat_map(|source| {
        [Health::Ok, Health::Degraded, Health::Stale].map(|it| {
            (vec![label(source), ("health", it.to_string())], (it == source.health).into())
        })
    });
    sheet.counts("source_health", "1 for the health that a discovery source has", health);
}

fn certificate(sheet: &mut Sheet, status: &Status, context: &Context) {
    let left = status.certificate.as_ref().map(|it| until(it.not_after, context.clock.now()));
    sheet.measure("certificate_expiry_seconds", "Time until cert.pem expires", left);
    let whole = context.state.get().leaf.as_ref().map(|it| it.lifetime().as_secs_f64());
    sheet.measure("certificate_lifetime_seconds", "The whole lifetime of cert.pem", whole);
}

fn controller(sheet: &mut Sheet, status: &Status, controller: &dyn ControllerView) {
    let at = controller.inputs();
    let left = status
        .controller
        .as_ref()
        .and_then(|it| it.ca.as_ref())
        .map(|it| until(it.not_after, at.now));
    sheet.measure("ca_expiry_seconds", "Time until the region's newest CA expires", left);
    let whole = left.map(|_| at.config.ca.ca_lifetime.as_secs_f64());
    sheet.measure("ca_lifetime_seconds", "The setting ca_lifetime", whole);

    if let Some(own) = &status.controller {
        sheet.flag(
            "backup_missing",
            "Whether this region has members and no backup",
            own.needs_backup,
        );
        sheet.count(
            "regions_without_backup",
            "Regions of this global that have members and no backup",
            own.regions_without_backup.len(),
        );
    }
    let counts = controller.counts();
    sheet.counter("joins", "Nodes admitted with a secret", counts.joins);
    sheet.counter("reconnects", "Members admitted again by their key", counts.reconnects);
    sheet.counter("renewals", "Certificates renewed for members", counts.renewals);
    sheet.counter(
        "inventory_parts",
        "Changes to their lists of members that regions have sent",
        counts.inventory_parts,
    );
    let refusals = ALERTED_REASONS.map(|it| (it, 0)).into_iter().chain(counts.refusals);
    let refusals = refusals.map(|(reason, count)| (vec![("reason", reason.into())], count));
    sheet.counters("refusals", "Connections turned away", refusals);
}

fn ledger(sheet: &mut Sheet, census: Option<&Census>) {
    sheet.flag("ledger_readable", "Whether the ledger answered this scrape", census.is_some());
    let Some(census) = census else { return };
    let members = census.members.iter().map(|((tier, state), count)| {
        (vec![("tier", tier.to_string()), ("state", state.to_string())], *count)
    });
    sheet.counts("members", "Members of this controller", members);
    census.fleet.iter().for_each(|(name, help, count)| sheet.count(name, help, *count));
    for (name, percent) in [("median", 50), ("p99", 99), ("max", 100)] {
        sheet.measure(
            &format!("member_latency_{name}_seconds"),
            &format!("The round trip that {percent}% of the members' links stay within"),
            census.latency_ms(percent).map(seconds),
        );
    }
    let stored = census.stored_bytes.map(|it| it as f64);
    sheet.measure("stored_bytes", "Mail that waits in the built-in broker", stored);
}

/// Negative once it has passed.
fn until(time: Time, now: Time) -> f64 {
    time.seconds() as f64 - now.seconds() as f64
}

/// To the microsecond, which is all that was measured.
fn seconds(milliseconds: f32) -> f64 {
    (f64::from(milliseconds) * 1e3).round() / 1e6
}
