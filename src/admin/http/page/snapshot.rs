//! One reading of the ledger and of the regions below.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::timeout;

use super::{
    journal::Entry,
    tree::{Branch, Tree},
};
use crate::{
    admin::{Status, http::cache::Reading},
    enroll::parent::Registrar,
    identity::{Label, Text, Tier, Time},
    link::Context,
    store::{blocking, ledger::LedgerError},
    wire::{Answer, Member, MemberState, Question},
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
    pub async fn take(context: Arc<Context>, status: Status) -> Self {
        let (taken_at, dialled) = (context.clock.now(), context.dialled.borrow().clone());
        let mut tree = Tree::new(&status, &context.holdings.record(), &dialled);
        let (mut lists, mut audit) = (Vec::new(), Vec::new());
        if let Some(registrar) = &context.registrar {
            let home = registrar.charter().identity.region.clone();
            let stuck = |_| LedgerError::Unavailable("it does not answer; check its disk".into());
            let read = timeout(LEDGER_PATIENCE, read_ledger(&context, registrar)).await;
            match read.map_err(stuck).flatten() {
                Ok((members, entries)) => {
                    tree.add_controllers(&home, &members);
                    lists = ask_regions(&context, &members).await;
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
    context: &Context,
    registrar: &Registrar,
) -> Result<(Vec<Member>, Vec<Entry>), LedgerError> {
    let tail = registrar.ledger.run(|txn| txn.audit_tail(None, AUDIT_TAIL)).await?;
    Ok((context.members(registrar).await?, Entry::of_audit(tail)))
}

/// All at once, so that silent regions cost one timeout together.
async fn ask_regions(
    context: &Context,
    members: &[Member],
) -> Vec<(Label, Result<Vec<Member>, Text>)> {
    let is_approved = |it: &&Member| matches!(it.state, MemberState::Online | MemberState::Offline);
    let regions = members.iter().filter(|it| it.tier == Tier::Region).filter(is_approved);
    let asks: Vec<_> = regions.map(|it| ask(context, it.name.clone())).collect();
    join_all(asks).await
}

async fn ask(context: &Context, region: Label) -> (Label, Result<Vec<Member>, Text>) {
    let list = match context.ask(&region, Question::Members).await {
        Some(Answer::Members(members)) => Ok(members),
        Some(Answer::Refused(why) | Answer::TryLater(why)) => {
            Err(Text::new(format_args!("it cannot list its members: {why}")))
        }
        _ => Err(Text::new("it does not answer; its own controller lists its members")),
    };
    (region, list)
}
