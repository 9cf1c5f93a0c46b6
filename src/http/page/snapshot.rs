//! One reading of the ledger, with what it knows of the regions below.

use std::{sync::Arc, time::Duration};

use meshjoin_agent::{Context, store::blocking};
use meshjoin_proto::{
    identity::{Label, Time},
    ledger::LedgerError,
    wire::Member,
};
use tokio::time::timeout;

use super::{
    alerts::{self, Alert, Totals},
    journal::{self, Entry},
    tree::{Branch, Tree},
};
use crate::{
    admin::Status,
    http::{ControllerView, RegionList, cache::Reading, concerns::Concerns},
};

/// Far enough back to find something among a large region's renewals.
const AUDIT_TAIL: u64 = 1000;
/// The page is most wanted when the ledger is stuck.
const LEDGER_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Snapshot {
    pub taken_at: Time,
    pub branches: Vec<Branch>,
    pub audit: Vec<Entry>,
    pub alerts: Vec<Alert>,
    /// On a controller whose ledger has answered.
    pub totals: Option<Totals>,
    own_members: usize,
}

impl Reading for Snapshot {
    fn members(&self) -> usize {
        self.own_members
    }
}

impl Snapshot {
    pub async fn take(
        context: Arc<Context>,
        controller: Option<Arc<dyn ControllerView>>,
        status: Status,
    ) -> Self {
        let (taken_at, dialled) = (context.clock.now(), context.parents.borrow().clone());
        let mut tree = Tree::new(&status, &context.state.get(), &dialled);
        let mut snapshot = Self { taken_at, ..Self::default() };
        let Some((controller, about)) = controller.zip(status.controller) else {
            return Self { branches: tree.into_branches(), ..snapshot };
        };
        let home = controller.inputs().config.region().clone();
        let stuck = |_| LedgerError::Unavailable("it does not answer; check its disk".into());
        let read =
            timeout(LEDGER_PATIENCE, read_ledger(&*controller)).await.map_err(stuck).flatten();
        blocking(move || {
            match read {
                Ok((own, regions, audit)) => {
                    let concerns = Concerns::of(&own, &regions, taken_at);
                    let agents = |region: &Label| match regions
                        .binary_search_by(|it| it.region.cmp(region))
                    {
                        Ok(at) => regions[at].members.as_deref().map_or(&[][..], Vec::as_slice),
                        Err(_) => &own[..],
                    };
                    snapshot.alerts = alerts::list(&concerns, &about, &home, agents);
                    (snapshot.totals, snapshot.audit, snapshot.own_members) =
                        (Some(Totals::of(&concerns)), audit, own.len());
                    tree.add_members(&home, own);
                    regions.into_iter().for_each(|it| tree.add_region(it));
                }
                Err(error) => tree.note(&home, error),
            }
            Self { branches: tree.into_branches(), ..snapshot }
        })
        .await
    }
}

async fn read_ledger(
    controller: &dyn ControllerView,
) -> Result<(Vec<Member>, Vec<RegionList>, Vec<Entry>), LedgerError> {
    let (tail, own) = (controller.audit_tail(AUDIT_TAIL).await?, controller.members().await?);
    let regions = controller.regions_members(&own).await?;
    Ok((own, regions, journal::of_audit(tail)))
}
