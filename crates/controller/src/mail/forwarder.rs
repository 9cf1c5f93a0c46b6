//! Drives the forwarding of letters to and from one neighbouring region.

use std::{sync::Arc, time::Duration};

use meshjoin_agent::{
    link::Lane,
    mail::{Calls, reply_bytes},
};
use meshjoin_proto::{
    identity::Label,
    mail::{BATCH_BYTES, BATCH_LETTERS, Bridge, MailTxn, REGION_QUEUE},
    wire::{self, Call, Letter, Mail, MailError, Relation, Reply},
};
use tokio::{sync::mpsc, time::sleep};

use super::MailStore;

const RETRY: Duration = Duration::from_millis(500);

pub(super) async fn serve(
    store: Arc<MailStore>,
    name: Label,
    relation: Relation,
    Lane { mut incoming, outgoing }: Lane,
) {
    let (neighbour, calls) = (Bridge { name, relation }, Calls::new(outgoing.clone()));
    // Storing a batch must not keep this side from hearing the reply to its own.
    let (arrived, mut batches) = mpsc::channel(1);
    let listen = async {
        loop {
            match wire::decode(&incoming.recv().await?.bytes).ok()? {
                Mail::Reply { number, reply } => calls.hear(number, reply),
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
    let receive = async {
        loop {
            let (number, letters): (u64, Vec<Letter>) = batches.recv().await?;
            let (neighbour, weight) =
                (neighbour.clone(), letters.iter().map(|it| it.body.len() + 2048).sum());
            let outcomes =
                store.transact(weight, move |mail| neighbour.receive(mail, &letters)).await;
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
        ended = receive => ended,
        ended = forward(&store, &neighbour, &calls) => ended,
    };
}

async fn forward(store: &MailStore, neighbour: &Bridge, calls: &Calls) -> Option<()> {
    let own_queue = format!("{REGION_QUEUE}{}", neighbour.name);
    let mut news = store.ledger.queues().listen(if neighbour.relation == Relation::Child {
        &own_queue
    } else {
        REGION_QUEUE
    });
    let mut record = store.context.state.watch();
    let mut last_queue = String::new();
    loop {
        match forward_batch(store, neighbour, calls, &mut last_queue).await {
            Ok(true) => {}
            // A change of the bundle may change the routes.
            Ok(false) => tokio::select! {
                woken = news.changed() => woken.ok()?,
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
    store: &MailStore,
    neighbour: &Bridge,
    calls: &Calls,
    last_queue: &mut String,
) -> Result<bool, MailError> {
    let (asker, after) = (neighbour.clone(), last_queue.clone());
    let batch = store
        .transact(BATCH_BYTES as usize / 16, move |mail| asker.next_batch(mail, &after))
        .await
        .map_err(MailError::unavailable)?;
    let Some(first) = batch.first() else { return Ok(false) };
    *last_queue = first.queue.to_string();
    let outcomes = match calls
        .call(Call::Forward(batch.iter().map(|it| it.letter.clone()).collect()))
        .await?
    {
        Reply::Forwarded(outcomes) if outcomes.len() == batch.len() => outcomes,
        _ => return Err(MailError::unavailable("it gave a wrong reply")),
    };
    let delay =
        outcomes.iter().flatten().find(|it| matches!(it, MailError::Unavailable(_))).cloned();
    let settle = move |mail: &mut MailTxn| Bridge::settle(mail, &batch, &outcomes);
    // The next batch must wait for this, since the other side remembers only the last.
    while store.transact(0, settle.clone()).await.is_err() {
        sleep(RETRY).await;
    }
    delay.map_or(Ok(true), Err)
}
