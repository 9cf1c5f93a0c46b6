//! Empties the outboxes: one batch at a time from each, removed once the next controller has it.

use std::{
    collections::BTreeMap, convert::Infallible, fmt::Display, pin::pin, sync::Arc, time::Duration,
};

use futures_util::FutureExt;
use meshjoin_agent::mail::stall::{QUIET_FOR, Stall};
use meshjoin_proto::{
    Backoff,
    identity::Label,
    mail::routing,
    wire::{MAX_MESSAGE_LEN, MailError},
};
use tokio::time::{sleep, timeout};

use super::{
    bridge::{Bridge, Outcomes},
    tasks,
};
use crate::{
    feed::{self, Fed, Feed, PULL_LETTERS},
    layout::Queue,
};

pub(super) async fn keep_forwarders(bridge: &Arc<Bridge>) {
    let (mut queues, mut running) = (bridge.store.queues.subscribe(), BTreeMap::new());
    loop {
        let is_outbox = |queue: &&Queue| matches!(queue, Queue::Outbox(_));
        let outboxes = queues.borrow_and_update().keys().filter(is_outbox).cloned().collect();
        tasks::one_for_each(&mut running, outboxes, &bridge.store.context.problems, |outbox| {
            let part = format!("messages for {}", outbox.consumer());
            let stall = Stall::new(&bridge.store.context.problems, part);
            Forwarder { bridge: bridge.clone(), outbox, stall }.run()
        });
        if queues.changed().await.is_err() {
            return;
        }
    }
}

struct Forwarder {
    bridge: Arc<Bridge>,
    outbox: Queue,
    stall: Stall,
}

impl Forwarder {
    fn region(&self) -> &Label {
        self.outbox.consumer()
    }

    async fn run(mut self) {
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
        loop {
            let Err(mut cause) = self.carry().await;
            if !self.stall.has_begun() {
                backoff.reset();
            }
            // Nothing is read again until there is somebody to hand it to.
            loop {
                self.note(&cause);
                sleep(backoff.next_delay()).await;
                match self.bridge.forward(self.region(), &[]).await {
                    Ok(_) => break,
                    Err(error) => cause = error,
                }
            }
        }
    }

    async fn carry(&mut self) -> Result<Infallible, MailError> {
        let store = self.bridge.store.clone();
        if store.streams.oldest(&self.outbox).await?.is_none() {
            self.stall.end();
        }
        store.streams.rewind(&self.outbox).await?;
        let (connection, ledger) = (store.streams.connection.clone(), store.streams.ledger.clone());
        let (mut feed, mut left_over) = (
            Feed::open(
                connection,
                self.outbox.clone(),
                Some(Box::new(move |date| ledger.age_of(date))),
            )
            .await?,
            None,
        );
        loop {
            let batch = next_batch(&mut feed, &mut left_over).await?;
            self.hand_over(batch).await?;
            self.stall.end();
        }
    }

    async fn hand_over(&mut self, batch: Vec<Fed>) -> Result<(), MailError> {
        let outcomes = self.forward(&batch).await;
        let (store, mut settled, mut delay) = (&self.bridge.store, Vec::new(), Ok(()));
        for (Fed { letter, ack, .. }, outcome) in batch.into_iter().zip(outcomes?) {
            delay = match outcome {
                None => Ok(()),
                Some(delay @ MailError::Unavailable(_)) => Err(delay),
                Some(refusal) => store.bounce(&letter, &refusal.to_string()).await,
            };
            if delay.is_err() {
                break;
            }
            settled.push(ack);
        }
        feed::acknowledge(&store.streams.connection, &settled).await.and(delay)
    }

    async fn forward(&mut self, batch: &[Fed]) -> Result<Outcomes, MailError> {
        let (bridge, region) = (self.bridge.clone(), self.region().clone());
        let letters: Vec<_> = batch.iter().map(|it| &it.letter).collect();
        let mut forwarding = pin!(bridge.forward(&region, &letters));
        loop {
            match timeout(QUIET_FOR, &mut forwarding).await {
                Ok(outcomes) => return outcomes,
                Err(_) => self.note(&"the bridge is slow or silent"),
            }
        }
    }

    fn note(&mut self, cause: &dyn Display) {
        self.stall.fail(format!("{} ({cause})", routing::waiting(self.region())));
    }
}

/// Waits for one letter, and adds those that have arrived with it.
async fn next_batch(feed: &mut Feed, left_over: &mut Option<Fed>) -> Result<Vec<Fed>, MailError> {
    let first = match left_over.take() {
        Some(first) => first,
        None => feed.next().await?,
    };
    let (mut bytes, mut batch) = (first.letter.body.len(), vec![first]);
    while batch.len() < PULL_LETTERS
        && let Some(next) = feed.next().now_or_never().transpose()?
    {
        bytes += next.letter.body.len();
        if bytes > MAX_MESSAGE_LEN {
            *left_over = Some(next);
            break;
        }
        batch.push(next);
    }
    Ok(batch)
}
