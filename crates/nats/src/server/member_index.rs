//! The agents that the ledger lists, read again as they change.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use meshjoin_controller::ledger::Ledger;
use meshjoin_proto::{
    identity::{Blob, KeyId, Label, PublicKey, Tier},
    ledger::{LedgerError, MemberRow, Standing},
    trust::Serial,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

/// Rows read in one transaction, so that joins get the ledger in between.
const PAGE: u64 = 1000;
const RETRY: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(10);

/// An agent that can log in.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Member {
    pub id: KeyId,
    /// Of each leaf that it may be using.
    pub keys: Vec<(Serial, PublicKey)>,
    /// In direct trust.
    pub pinned_leaves: Vec<Blob>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct MemberIndex {
    /// Everyone who has an inbox, the controller included.
    pub owners: BTreeMap<Label, KeyId>,
    /// Those agents that have a certificate.
    pub members: BTreeMap<Label, Member>,
}

pub(super) fn has_inbox(row: &MemberRow) -> bool {
    row.tier == Tier::Agent && row.standing == Standing::Approved
}

impl MemberIndex {
    pub async fn read(ledger: &Ledger) -> Result<Self, LedgerError> {
        let (mut index, config, mut after) = (Self::default(), ledger.config(), String::new());
        index.owners.extend(ledger.inputs().state.first_id().map(|id| (config.name().clone(), id)));
        loop {
            let rows = ledger.run(move |txn| txn.members_after(&after, PAGE)).await?;
            for row in rows.iter().filter(|row| has_inbox(row)) {
                index.owners.insert(row.name.clone(), row.id);
                let own = row.leaves.iter().filter(|leaf| leaf.holder.is_none());
                let keys: Vec<_> =
                    own.filter_map(|leaf| Some((leaf.terms.serial, leaf.key?))).collect();
                if !keys.is_empty() {
                    index.members.insert(
                        row.name.clone(),
                        Member { id: row.id, keys, pinned_leaves: row.pins() },
                    );
                }
            }
            match rows.last() {
                Some(last) if rows.len() as u64 == PAGE => after = last.name.to_string(),
                _ => return Ok(index),
            }
        }
    }

    pub async fn follow(ledger: Ledger, index: watch::Sender<Arc<Self>>) {
        let mut changes = ledger.member_changes().subscribe();
        loop {
            let started = Instant::now();
            // A failure is the ledger's, which reports it.
            let Ok(read) = Self::read(&ledger).await else {
                sleep(RETRY).await;
                continue;
            };
            super::tasks::publish(&index, Arc::new(read));
            sleep((started.elapsed() * 4).clamp(PAUSE, RETRY)).await;
            let _ = changes.changed().await;
        }
    }
}
