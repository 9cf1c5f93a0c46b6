//! The agents that the ledger lists, read again as they change.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{
    enroll::parent::Registrar,
    identity::{Blob, KeyId, Label, PublicKey, Tier},
    store::ledger::{LedgerError, MemberRow, Standing},
};

/// Rows read in one transaction, so that joins get the ledger in between.
const PAGE: u64 = 1000;
const RETRY: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(10);

/// An agent that can log in.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Member {
    pub key: PublicKey,
    /// In direct trust.
    pub pinned_leaves: Vec<Blob>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Roll {
    /// Everyone who has an inbox, the controller included.
    pub owners: BTreeMap<Label, KeyId>,
    /// Those agents that have a certificate.
    pub members: BTreeMap<Label, Member>,
}

pub(super) fn has_inbox(row: &MemberRow) -> bool {
    row.tier == Tier::Agent && row.standing == Standing::Approved
}

impl Roll {
    pub async fn read(registrar: &Registrar) -> Result<Self, LedgerError> {
        let (mut roll, charter, mut after) = (Self::default(), registrar.charter(), String::new());
        roll.owners.insert(charter.identity.name.clone(), charter.key.id());
        loop {
            let rows = registrar.ledger.run(move |txn| txn.members_after(&after, PAGE)).await?;
            for row in rows.iter().filter(|row| has_inbox(row)) {
                roll.owners.insert(row.name.clone(), row.id);
                if let Some(key) = row.leaves.iter().find_map(|leaf| leaf.key) {
                    roll.members
                        .insert(row.name.clone(), Member { key, pinned_leaves: row.pins() });
                }
            }
            match rows.last() {
                Some(last) if rows.len() as u64 == PAGE => after = last.name.to_string(),
                _ => return Ok(roll),
            }
        }
    }

    pub async fn follow(registrar: Arc<Registrar>, roll: watch::Sender<Arc<Self>>) {
        let mut changes = registrar.member_changes().subscribe();
        loop {
            let started = Instant::now();
            // A failure is the ledger's, which reports it.
            let Ok(read) = Self::read(&registrar).await else {
                sleep(RETRY).await;
                continue;
            };
            super::tasks::publish(&roll, Arc::new(read));
            sleep((started.elapsed() * 4).clamp(PAUSE, RETRY)).await;
            let _ = changes.changed().await;
        }
    }
}
