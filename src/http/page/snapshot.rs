//! One reading of the ledger and of the regions below.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use meshjoin_agent::{Context, store::blocking};
use meshjoin_proto::{
    identity::{Label, Text, Tier, Time},
    ledger::LedgerError,
    wire::{Answer, Member, MemberState},
};
use tokio::time::timeout;

use super::{
    journal::Entry,
    tree::{Branch, Tree},
};
use crate::{
    admin::Status,
    http::{ControllerView, cache::Reading},
};

/// Far enough back to find something among a large region's renewals.
const AUDIT_TAIL: u64 = 1000;
/// The page is most wanted when the ledger is stuck.
const LEDGER_PATIENCE: Duration = Duration::from_secs(5);

pub struct Snapshot {
    pub taken_at: Time,
    pub branches: Vec<Branch>,
    pub audit: Vec<Entry>,
}

impl Reading for Snapshot {
    fn members(&self) -> usize {
        self.branches.iter().filter_map(|it| it.agents.as_ref()).map(Vec::len).sum()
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
        let (mut lists, mut audit) = (Vec::new(), Vec::new());
        if let Some(controller) = controller.as_deref() {
            let home = controller.inputs().config.region().clone();
            let stuck = |_| LedgerError::Unavailable("it does not answer; check its disk".into());
            let read = timeout(LEDGER_PATIENCE, read_ledger(controller)).await;
            match read.map_err(stuck).flatten() {
                Ok((members, entries)) => {
                    tree.add_controllers(&home, &members);
                    lists = ask_regions(controller, &members).await;
                    lists.push((home, Ok(members)));
                    audit = entries;
                }
                Err(error) => lists.push((home, Err(Text::new(error)))),
            }
        }
        blocking(move || {
            for (region, list) in lists {
                tree.add_agents(&region, list);
            }
            Self { taken_at, branches: tree.into_branches(), audit }
        })
        .await
    }
}

async fn read_ledger(
    controller: &dyn ControllerView,
) -> Result<(Vec<Member>, Vec<Entry>), LedgerError> {
    let tail = controller.audit_tail(AUDIT_TAIL).await?;
    Ok((controller.members().await?, Entry::of_audit(tail)))
}

/// All at once, so that silent regions cost one timeout together.
async fn ask_regions(
    controller: &dyn ControllerView,
    members: &[Member],
) -> Vec<(Label, Result<Vec<Member>, Text>)> {
    let is_approved = |it: &&Member| matches!(it.state, MemberState::Online | MemberState::Offline);
    let regions = members.iter().filter(|it| it.tier == Tier::Region).filter(is_approved);
    let asks: Vec<_> = regions.map(|it| ask(controller, it.name.clone())).collect();
    join_all(asks).await
}

async fn ask(controller: &dyn ControllerView, region: Label) -> (Label, Result<Vec<Member>, Text>) {
    let list = match controller.ask_for_members(region.clone()).await {
        Some(Answer::Members(members)) => Ok(members),
        Some(Answer::Refused(why) | Answer::TryLater(why)) => {
            Err(Text::new(format_args!("it cannot list its members: {why}")))
        }
        _ => Err(Text::new("it does not answer; its own controller lists its members")),
    };
    (region, list)
}
