//! A controller's store of letters, as its links and its own node use it.

use std::sync::Arc;

use meshjoin_agent::{Context, mail::ReaderEpoch};
use meshjoin_proto::{
    identity::Text,
    ledger::LedgerError,
    mail::{BATCH_BYTES, BATCH_LETTERS, MailTxn, Mailbox},
    wire::{Call, MailError, Reply},
};
use tokio::sync::{Mutex, Semaphore};

use crate::ledger::Ledger;

/// Mail in the ledger's queue stays within this, which bounds how long a join or a revocation
/// waits behind it.
const BULK: usize = 4 * 1024 * 1024;
const MIN_WEIGHT: usize = 16 * 1024;

pub struct MailStore {
    pub(super) context: Arc<Context>,
    pub(super) ledger: Ledger,
    bulk: Semaphore,
    /// An outbox can be long, so only one is read at a time.
    pub(super) outbox_turn: Mutex<()>,
}

impl MailStore {
    pub(super) fn new(context: Arc<Context>, ledger: Ledger) -> Self {
        Self { context, ledger, bulk: Semaphore::new(BULK), outbox_turn: Mutex::default() }
    }

    /// Runs `work` in a transaction. `weight` is about how many bytes it moves.
    pub(super) async fn transact<T: Send + 'static>(
        &self,
        weight: usize,
        mut work: impl FnMut(&mut MailTxn) -> Result<T, LedgerError> + Send + 'static,
    ) -> Result<T, LedgerError> {
        let _share = self.bulk.acquire_many(weight.clamp(MIN_WEIGHT, BULK) as u32).await;
        self.ledger.decide(move |txn, at| work(&mut MailTxn::new(txn, at))).await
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
                let mailbox = mailbox.clone();
                self.transact(body.len(), move |mail| {
                    mail.post(&mailbox, id, to.clone(), body.clone())
                })
                .await
                .map(|it| it.map(|()| Reply::Done))
            }
            Call::Fetch { after } => self.fetch(mailbox, reader, after).await.map(Ok),
            Call::Acknowledge(slots) if slots.len() as u64 <= BATCH_LETTERS => {
                let remove = move |mail: &mut MailTxn| {
                    slots
                        .iter()
                        .try_for_each(|slot| mail.txn.remove_letter(&queue, *slot).map(drop))
                };
                self.transact(0, remove).await.map(|()| Ok(Reply::Done))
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
        mailbox: &Mailbox,
        reader: &ReaderEpoch,
        after: u64,
    ) -> Result<Reply, LedgerError> {
        let mut news = self.ledger.queues().listen(&mailbox.queue());
        loop {
            let (mailbox, known) = (mailbox.clone(), *reader.0.lock());
            let (epoch, found) = self
                .transact(BATCH_BYTES as usize / 16, move |mail| {
                    let epoch = mail.txn.epoch();
                    let after = if known == Some(epoch) { after } else { 0 };
                    Ok((epoch, mail.fetch(&mailbox, after)?))
                })
                .await?;
            let Some(found) = found else { continue };
            if !found.is_empty() {
                *reader.0.lock() = Some(epoch);
                return Ok(Reply::Letters(
                    found.into_iter().map(|it| (it.seq, it.letter)).collect(),
                ));
            }
            let _ = news.changed().await;
        }
    }

    pub async fn stored_bytes(&self) -> Result<u64, LedgerError> {
        self.ledger.run(|txn| txn.stored_bytes()).await
    }
}
