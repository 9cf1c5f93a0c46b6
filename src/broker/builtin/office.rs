//! A controller's store of letters, as its links and its own node use it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::sorting::{Mailbox, Sorter};
use crate::{
    enroll::parent::Registrar,
    identity::{FullName, Text},
    store::ledger::{AuditEntry, AuditEvent, LedgerError, Marks},
    wire::{Call, Letter, MAX_MESSAGE_LEN, MailError, MessageKind, Reply},
};

/// Mail in the ledger's queue stays within this, which bounds how long a join or a revocation
/// waits behind it.
const BULK: usize = 4 * 1024 * 1024;
const MIN_WEIGHT: usize = 16 * 1024;
/// The most that one fetch or one forward carries.
pub(super) const BATCH_LETTERS: u64 = crate::broker::repeats::MAX_BATCH as u64;
pub(super) const BATCH_BYTES: u64 = MAX_MESSAGE_LEN as u64;

/// The ledger's epoch when one reader last got letters. In another, the number that it goes on
/// from may lie beyond letters that it has not seen, so it is served from the start.
#[derive(Default)]
pub(super) struct ReaderEpoch(Mutex<Option<u64>>);

pub struct Office {
    pub(super) registrar: Arc<Registrar>,
    limit: u64,
    bulk: Semaphore,
}

impl Office {
    pub fn new(registrar: Arc<Registrar>, limit: u64) -> Self {
        Self { registrar, limit, bulk: Semaphore::new(BULK) }
    }

    /// Runs `work` in a transaction. `weight` is about how many bytes it moves.
    pub(super) async fn sort<T: Send + 'static>(
        &self,
        weight: usize,
        mut work: impl FnMut(&mut Sorter) -> Result<T, LedgerError> + Send + 'static,
    ) -> Result<T, LedgerError> {
        let _share = self.bulk.acquire_many(weight.clamp(MIN_WEIGHT, BULK) as u32).await;
        let (holdings, limit) = (self.registrar.setup.holdings.clone(), self.limit);
        let job = self.registrar.transact(move |txn, charter, now| {
            work(&mut Sorter {
                txn,
                home: charter.identity.full_name(),
                record: holdings.record(),
                limit,
                now,
            })
        });
        job.await
    }

    /// Answers a call from the owner of `mailbox`, who can name no other sender and no other inbox.
    pub(super) async fn answer(
        &self,
        mailbox: &Mailbox,
        reader: &ReaderEpoch,
        call: Call,
    ) -> Result<Reply, MailError> {
        let queue = mailbox.queue();
        let answer = match call {
            Call::Post { id, to, body } => {
                let from = FullName {
                    node: mailbox.name().clone(),
                    region: self.registrar.charter().identity.region.clone(),
                };
                let (letter, mailbox) = (
                    Letter { id, from, to, kind: MessageKind::Ordinary, age_ms: 0, hops: 0, body },
                    mailbox.clone(),
                );
                self.sort(letter.body.len(), move |sorter| sorter.post(&mailbox, &letter))
                    .await
                    .map(|it| it.map(|()| Reply::Done))
            }
            Call::Fetch { after } => self.fetch(queue, reader, after).await.map(Ok),
            Call::Acknowledge(slots) if slots.len() as u64 <= BATCH_LETTERS => {
                let remove = move |sorter: &mut Sorter| {
                    slots
                        .iter()
                        .try_for_each(|slot| sorter.txn.remove_letter(&queue, *slot).map(drop))
                };
                self.sort(0, remove).await.map(|()| Ok(Reply::Done))
            }
            Call::Unknown(_) => return Ok(Reply::Unsupported),
            Call::Acknowledge(_) | Call::Forward(_) => {
                return Err(MailError::Refused(Text::new("a member may not make that call")));
            }
        };
        answer.map_err(MailError::unavailable)?
    }

    async fn fetch(
        &self,
        queue: String,
        reader: &ReaderEpoch,
        after: u64,
    ) -> Result<Reply, LedgerError> {
        let mut bell = self.registrar.ledger.bells.listen(&queue);
        loop {
            let (queue, known) = (queue.clone(), *reader.0.lock());
            let (epoch, found) = self
                .sort(BATCH_BYTES as usize / 16, move |sorter| {
                    let epoch = sorter.txn.epoch();
                    let after = if known == Some(epoch) { after } else { 0 };
                    Ok((
                        epoch,
                        sorter.txn.letters(
                            &queue,
                            after,
                            BATCH_LETTERS,
                            BATCH_BYTES,
                            sorter.now,
                        )?,
                    ))
                })
                .await?;
            if !found.is_empty() {
                *reader.0.lock() = Some(epoch);
                return Ok(Reply::Letters(
                    found.into_iter().map(|it| (it.seq, it.letter)).collect(),
                ));
            }
            let _ = bell.changed().await;
        }
    }

    /// Clears every mark of a sender in one write. Returns whether it was stopped.
    pub async fn resume(&self, sender: FullName) -> Result<bool, LedgerError> {
        self.registrar
            .transact(move |txn, charter, now| {
                let marks = txn.account(&sender.to_string())?.marks;
                if marks != Marks::default() {
                    txn.set_marks(&sender.to_string(), Marks::default())?;
                    let name = Some(sender.node.clone())
                        .filter(|_| sender.region == charter.identity.region);
                    txn.audit(&AuditEntry {
                        name,
                        ..AuditEntry::new(now, AuditEvent::Resumed, &sender)
                    })?;
                }
                Ok(marks.is_stopped)
            })
            .await
    }

    pub async fn stored_bytes(&self) -> Result<u64, LedgerError> {
        self.registrar.ledger.run(|txn| txn.stored_bytes()).await
    }
}
