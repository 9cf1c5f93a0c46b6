//! Letters between two controllers.
//!
//! Each side forwards one batch at a time from the head of a queue, and removes it only once the
//! other has stored it. That keeps the order, and only the last batch can ever be repeated.

use std::{sync::Arc, time::Duration};

use tokio::{sync::mpsc, time::sleep};

use super::{
    Caller, Office,
    caller::reply_bytes,
    office::{BATCH_BYTES, BATCH_LETTERS},
    sorting::{REGION_QUEUE, Sorter},
};
use crate::{
    broker::{repeats::Source, routing::Licence},
    identity::Label,
    link::Lane,
    store::ledger::{LedgerError, Stored},
    trust::Bundle,
    wire::{self, Call, Letter, Mail, MailError, Relation, Reply},
};

const RETRY: Duration = Duration::from_millis(500);

#[derive(Clone)]
struct Neighbour {
    name: Label,
    relation: Relation,
}

pub(super) async fn serve(
    office: Arc<Office>,
    name: Label,
    relation: Relation,
    Lane { mut incoming, outgoing }: Lane,
) {
    let (neighbour, caller) = (Neighbour { name, relation }, Caller::new(outgoing.clone()));
    // Storing a batch must not keep this side from hearing the reply to its own.
    let (arrived, mut batches) = mpsc::channel(1);
    let listen = async {
        loop {
            match wire::decode(&incoming.recv().await?.bytes).ok()? {
                Mail::Reply { number, reply } => caller.hear(number, reply),
                Mail::Call { number, call: Call::Forward(letters) }
                    if letters.len() as u64 <= BATCH_LETTERS =>
                {
                    arrived.try_send((number, letters)).ok()?
                }
                Mail::Call { number, call: Call::Unknown(_) } => {
                    outgoing.send(reply_bytes(number, Ok(Reply::Unsupported))).await.ok()?
                }
                Mail::Unknown(_) => {}
                Mail::Call { .. } => return None::<()>,
            }
        }
    };
    let store = async {
        loop {
            let (number, letters): (u64, Vec<Letter>) = batches.recv().await?;
            let (neighbour, weight) =
                (neighbour.clone(), letters.iter().map(|it| it.body.len() + 2048).sum());
            let outcomes =
                office.sort(weight, move |sorter| neighbour.receive(sorter, &letters)).await;
            outgoing
                .send(reply_bytes(
                    number,
                    outcomes.map(Reply::Forwarded).map_err(MailError::unavailable),
                ))
                .await
                .ok()?;
        }
    };
    let _: Option<()> = tokio::select! {
        ended = listen => ended,
        ended = store => ended,
        ended = forward(&office, &neighbour, &caller) => ended,
    };
}

async fn forward(office: &Office, neighbour: &Neighbour, caller: &Caller) -> Option<()> {
    let own_queue = format!("{REGION_QUEUE}{}", neighbour.name);
    let mut bell = office.registrar.ledger.bells.listen(if neighbour.relation == Relation::Child {
        &own_queue
    } else {
        REGION_QUEUE
    });
    let mut record = office.registrar.setup.holdings.watch();
    let mut last_queue = String::new();
    loop {
        match forward_batch(office, neighbour, caller, &mut last_queue).await {
            Ok(true) => {}
            // A change of the bundle may change the routes.
            Ok(false) => tokio::select! {
                rung = bell.changed() => rung.ok()?,
                changed = record.changed() => changed.ok()?,
            },
            Err(error) => {
                tracing::debug!("could not forward to {}: {error}", neighbour.name);
                sleep(RETRY).await;
            }
        }
    }
}

/// Returns whether there was one.
async fn forward_batch(
    office: &Office,
    neighbour: &Neighbour,
    caller: &Caller,
    last_queue: &mut String,
) -> Result<bool, MailError> {
    let (asker, after) = (neighbour.clone(), last_queue.clone());
    let batch = office
        .sort(BATCH_BYTES as usize / 16, move |sorter| asker.next_batch(sorter, &after))
        .await
        .map_err(MailError::unavailable)?;
    let Some(first) = batch.first() else { return Ok(false) };
    *last_queue = first.queue.to_string();
    let outcomes =
        match caller.call(Call::Forward(batch.iter().map(|it| it.letter.clone()).collect())).await?
        {
            Reply::Forwarded(outcomes) if outcomes.len() == batch.len() => outcomes,
            _ => return Err(MailError::unavailable("it gave a wrong reply")),
        };
    let delay =
        outcomes.iter().flatten().find(|it| matches!(it, MailError::Unavailable(_))).cloned();
    let settle = move |sorter: &mut Sorter| {
        batch.iter().zip(&outcomes).try_for_each(|(stored, outcome)| match outcome {
            None => sorter.txn.remove_letter(stored.queue.as_str(), stored.slot()).map(drop),
            Some(MailError::Unavailable(_)) => Ok(()),
            Some(refusal) => sorter.bounce(stored, refusal),
        })
    };
    // The next batch must wait for this, since the other side remembers only the last.
    while office.sort(0, settle.clone()).await.is_err() {
        sleep(RETRY).await;
    }
    delay.map_or(Ok(true), Err)
}

impl Neighbour {
    /// The head of the next queue that goes this way. Queues take turns, starting after `after`.
    fn next_batch(&self, sorter: &mut Sorter, after: &str) -> Result<Vec<Stored>, LedgerError> {
        let mut queues = vec![format!("{REGION_QUEUE}{}", self.name)];
        if self.relation != Relation::Child {
            let mut cursor = REGION_QUEUE.to_owned();
            queues.clear();
            while let Some(queue) = sorter.txn.next_queue(&cursor)? {
                cursor = queue.to_string();
                queues.push(cursor.clone());
            }
        }
        if self.relation == Relation::Peer && !queues.is_empty() {
            let routes = sorter.record.bundle.as_ref().map(Bundle::routes).unwrap_or_default();
            let route = |queue: &str| routes.get(&queue.strip_prefix(REGION_QUEUE)?.parse().ok()?);
            queues.retain(|queue| route(queue).is_some_and(|route| route.via == self.name));
        }
        match queues.iter().find(|queue| queue.as_str() > after).or(queues.first()) {
            Some(queue) => sorter.txn.letters(queue, 0, BATCH_LETTERS, BATCH_BYTES, sorter.now),
            None => Ok(Vec::new()),
        }
    }

    fn receive(
        &self,
        sorter: &mut Sorter,
        letters: &[Letter],
    ) -> Result<Vec<Option<MailError>>, LedgerError> {
        let Some(source) = Source::of(sorter.record.bundle.as_ref(), &self.name, letters) else {
            return Ok(Vec::new());
        };
        let arrived = |it: &Letter| Letter { hops: it.hops.saturating_add(1), ..it.clone() };
        let letters: Vec<_> = letters.iter().map(arrived).collect();
        let keys: Vec<_> = letters.iter().map(|it| sorter.key_of(it)).collect();
        // The ledger's list of ids is bounded, and this neighbour may have been away for days.
        let mut last = source.load(sorter.txn)?;
        last.begin(&keys);
        let (home, mut outcomes) = (sorter.home.clone(), Vec::new());
        let licence = Licence::of(sorter.record.bundle.as_ref(), &home, &self.name);
        for (letter, key) in letters.iter().zip(keys) {
            let outcome = match licence.answer(letter, &key, &last, &outcomes) {
                Some(outcome) => outcome,
                None => sorter.take(letter)?,
            };
            last.note(key, &outcome);
            outcomes.push(outcome.err());
        }
        // A batch that only waits comes again and again, and is worth no write.
        if outcomes.iter().any(|it| !matches!(it, Some(MailError::Unavailable(_)))) {
            source.save(sorter.txn, &last)?;
        }
        Ok(outcomes)
    }
}
