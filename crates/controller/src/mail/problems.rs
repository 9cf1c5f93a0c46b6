//! Lists in `status` what keeps the built-in broker from storing or forwarding.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use meshjoin_agent::Problems;
use meshjoin_proto::{
    ledger::LedgerError,
    mail::{MailTxn, REGION_QUEUE, routing},
    wire::{MAX_MESSAGE_LEN, Slot},
};
use tokio::time::sleep;

use super::MailStore;

/// A letter that is first in its queue at two looks counts as stuck.
const LOOK_EVERY: Duration = Duration::from_secs(7);
/// Bounds the ledger's work for one look.
const MAX_QUEUES: usize = 32;

/// The first letter for each other region.
type Heads = BTreeMap<String, Slot>;

impl MailStore {
    pub(crate) async fn keep_listing_problems(self: Arc<Self>, problems: Arc<Problems>) {
        let mut before = Heads::new();
        loop {
            sleep(LOOK_EVERY).await;
            let look = self.transact(0, |mail| {
                let is_full = mail.txn.room()? < MAX_MESSAGE_LEN as u64;
                Ok((is_full.then(|| routing::nearly_full(&mail.home)), heads(mail)?))
            });
            // A failure is the ledger's, which reports it.
            let Ok((full, heads)) = look.await else { continue };
            problems.set("room for messages", full);
            let stuck = heads.iter().filter(|(region, head)| before.get(*region) == Some(head));
            let stuck: Vec<_> = stuck.map(|(region, _)| region.as_str()).collect();
            let problem = (!stuck.is_empty()).then(|| routing::waiting(stuck.join(", ")));
            problems.set("messages for other regions", problem);
            before = heads;
        }
    }
}

fn heads(mail: &mut MailTxn) -> Result<Heads, LedgerError> {
    let (mut heads, mut queue) = (Heads::new(), REGION_QUEUE.to_owned());
    for _ in 0..MAX_QUEUES {
        let Some(next) = mail.txn.next_queue(&queue)? else { break };
        queue = next.to_string();
        let head = mail.txn.letters(&queue, 0, 1, 0, mail.now)?.pop();
        heads.extend(head.map(|it| (it.letter.to.region.to_string(), it.slot())));
    }
    Ok(heads)
}
