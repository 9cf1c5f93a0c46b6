//! A controller's members and mail, as totals.

use std::{collections::BTreeMap, sync::Arc};

use meshjoin_proto::{
    identity::Tier,
    ledger::LedgerError,
    wire::{Member, MemberState},
};

use crate::http::{ControllerView, cache::Reading};

pub struct Census {
    /// Zeros included, so that a series exists before its first member does.
    pub members: BTreeMap<(Tier, MemberState), usize>,
    /// Of the live links, in ascending order.
    latencies_ms: Vec<f32>,
    /// `None` with a broker that does not say.
    pub stored_bytes: Option<u64>,
}

impl Census {
    pub async fn take(controller: Arc<dyn ControllerView>) -> Result<Self, LedgerError> {
        let stored_bytes = controller.stored_bytes().await?;
        Ok(Self::of(
            &controller.members().await?,
            controller.inputs().config.role.admits(),
            stored_bytes,
        ))
    }

    fn of(list: &[Member], tiers: &[Tier], stored_bytes: Option<u64>) -> Self {
        use MemberState::{Offline, Online, Pending, Revoked};
        let zeros = |&tier| [Online, Offline, Pending, Revoked].map(|state| ((tier, state), 0));
        let mut members: BTreeMap<_, _> = tiers.iter().flat_map(zeros).collect();
        for member in list {
            *members.entry((member.tier, member.state)).or_default() += 1;
        }
        let mut latencies_ms: Vec<_> = list.iter().filter_map(|it| it.latency_ms).collect();
        latencies_ms.sort_by(f32::total_cmp);
        Self { members, latencies_ms, stored_bytes }
    }

    /// The latency that this share of the links stay within.
    pub fn latency_ms(&self, percent: usize) -> Option<f32> {
        let rank = (self.latencies_ms.len() * percent).div_ceil(100);
        self.latencies_ms.get(rank.checked_sub(1)?).copied()
    }
}

impl Reading for Result<Census, LedgerError> {
    fn members(&self) -> usize {
        self.iter().flat_map(|it| it.members.values()).sum()
    }
}
