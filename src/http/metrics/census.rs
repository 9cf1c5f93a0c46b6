//! A controller's members and mail, as totals.

use std::{collections::BTreeMap, sync::Arc};

use meshjoin_agent::store::blocking;
use meshjoin_proto::{
    identity::Tier,
    ledger::LedgerError,
    wire::{Member, MemberState},
};

use crate::http::{ControllerView, cache::Reading, concerns::Concerns};

pub struct Census {
    /// Zeros included, so that a series exists before its first member does.
    pub members: BTreeMap<(Tier, MemberState), usize>,
    /// Of the live links, in ascending order.
    latencies_ms: Vec<f32>,
    /// `None` with a broker that does not say.
    pub stored_bytes: Option<u64>,
    /// Each metric of the whole fleet: its name, its help and its value.
    pub fleet: Vec<(&'static str, &'static str, usize)>,
}

impl Census {
    pub async fn take(controller: Arc<dyn ControllerView>) -> Result<Self, LedgerError> {
        let stored_bytes = controller.stored_bytes().await?;
        let (own, at) = (controller.members().await?, controller.inputs());
        let regions = controller.regions_members(&own).await?;
        Ok(blocking(move || Self {
            fleet: fleet(&Concerns::of(&own, &regions, at.now)),
            ..Self::of(&own, at.config.role.admits(), stored_bytes)
        })
        .await)
    }

    fn of(list: &[Member], tiers: &[Tier], stored_bytes: Option<u64>) -> Self {
        use MemberState::{Offline, Online, Pending, Revoked};
        let zeros = |&tier| [Online, Offline, Pending, Revoked].map(|state| ((tier, state), 0));
        let mut members: BTreeMap<_, _> = tiers.iter().flat_map(zeros).collect();
        for member in list {
            *members.entry((member.tier, member.state)).or_default() += 1;
        }
        let mut latencies_ms: Vec<_> = list.iter().filter_map(|it| it.latency_ms).collect();
        latencies_ms.sort_unstable_by(f32::total_cmp);
        Self { members, latencies_ms, stored_bytes, fleet: Vec::new() }
    }

    /// The latency that this share of the links stay within.
    pub fn latency_ms(&self, percent: usize) -> Option<f32> {
        let rank = (self.latencies_ms.len() * percent).div_ceil(100);
        self.latencies_ms.get(rank.checked_sub(1)?).copied()
    }
}

fn fleet(all: &Concerns) -> Vec<(&'static str, &'static str, usize)> {
    vec![
        ("fleet_regions_silent", "Regions and peers without a link", all.silent.len()),
        (
            "fleet_agents_online",
            "Agents with a link, here and in this global's regions",
            all.online,
        ),
        ("fleet_agents_offline", "Agents without one, operators aside", all.offline.len()),
        ("fleet_agents_unknown", "Agents of silent regions", all.unknown),
        ("fleet_approvals_waiting", "Nodes that wait for `approve`", all.pending.len()),
        (
            "fleet_certificates_expiring",
            "Agents with under a quarter of their certificate's lifetime left",
            all.expiring.len(),
        ),
        ("fleet_hooks_failing", "Hooks that online members report as failing", all.hooks.len()),
        ("fleet_problems", "Other problems that online members report", all.problems.len()),
    ]
}

impl Reading for Result<Census, LedgerError> {
    fn members(&self) -> usize {
        self.iter().flat_map(|it| it.members.values()).sum()
    }
}
