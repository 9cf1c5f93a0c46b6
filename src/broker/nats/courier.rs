//! Empties the outboxes: one batch at a time from each, removed once the next controller has it.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use super::{
    bridge::Bridge,
    client::QUIET_FOR,
    feed::{self, Fed, Feed, PULL_LETTERS},
    layout::Queue,
    tasks,
};
use crate::{
    discovery::Backoff,
    identity::Label,
    wire::{MAX_MESSAGE_LEN, MailError},
};

/// It doubles each time that a batch goes unanswered, for the sake of a slow line.
const FIRST_PATIENCE: Duration = Duration::from_secs(4);
const LONGEST_PATIENCE: Duration = Duration::from_secs(128);

pub(super) async fn keep_couriers(bridge: &Arc<Bridge>) {
    let (mut queues, mut running) = (bridge.office.queues.subscribe(), BTreeMap::new());
    loop {
        let is_outbox = |queue: &&Queue| matches!(queue, Queue::Outbox(_));
        let outboxes = queues.borrow_and_update().keys().filter(is_outbox).cloned().collect();
        tasks::one_for_each(&mut running, outboxes, |outbox| {
            Courier { bridge: bridge.clone(), outbox, patience: FIRST_PATIENCE, stuck_since: None }
                .run()
        });
        if queues.changed().await.is_err() {
            return;
        }
    }
}

struct Courier {
    bridge: Arc<Bridge>,
    outbox: Queue,
    patience: Duration,
    stuck_since: Option<Instant>,
}

impl Courier {
    fn region(&self) -> &Label {
        self.outbox.consumer()
    }

    async fn run(mut self) {
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
        loop {
            let Err(mut cause) = self.carry().await;
            if self.stuck_since.is_none() {
                backoff.reset();
            }
            // Nothing is read again until there is somebody to hand it to.
            loop {
                self.note(Some(&cause));
                sleep(backoff.next_delay()).await;
                match self.bridge.forward(self.region(), &[], FIRST_PATIENCE).await {
                    Ok(_) => break,
                    Err(error) => cause = error,
                }
            }
        }
    }

    async fn carry(&mut self) -> Result<Infallible, MailError> {
        let office = self.bridge.office.clone();
        if office.streams.oldest(&self.outbox).await?.is_none() {
            self.note(None);
        }
        office.streams.rewind(&self.outbox).await?;
        let (connection, clock) = (office.streams.connection.clone(), office.context.clock.clone());
        let (mut feed, mut left_over) =
            (Feed::open(connection, self.outbox.clone(), clock).await?, None);
        loop {
            let batch = next_batch(&mut feed, &mut left_over).await?;
            self.hand_over(batch).await?;
            self.note(None);
        }
    }

    async fn hand_over(&mut self, batch: Vec<Fed>) -> Result<(), MailError> {
        let (letters, started): (Vec<_>, _) =
            (batch.iter().map(|it| &it.letter).collect(), Instant::now());
        let outcomes = self.bridge.forward(self.region(), &letters, self.patience).await;
        self.patience = (started.elapsed() * 2).clamp(FIRST_PATIENCE, LONGEST_PATIENCE);
        let (office, mut settled, mut delay) = (&self.bridge.office, Vec::new(), Ok(()));
        for (Fed { letter, ack, .. }, outcome) in batch.into_iter().zip(outcomes?) {
            delay = match outcome {
                None => Ok(()),
                Some(delay @ MailError::Unavailable(_)) => Err(delay),
                Some(refusal) => office.bounce(&letter, &refusal.to_string()).await,
            };
            if delay.is_err() {
                break;
            }
            settled.push(ack);
        }
        feed::acknowledge(&office.streams.connection, &settled).await.and(delay)
    }

    fn note(&mut self, cause: Option<&MailError>) {
        self.stuck_since = cause.map(|_| self.stuck_since.unwrap_or_else(Instant::now));
        let (region, is_long) =
            (self.region(), self.stuck_since.is_some_and(|it| it.elapsed() > QUIET_FOR));
        let problem = cause.filter(|_| is_long).map(|cause| {
            format!(
                "messages for {region} are waiting: {cause}; check that the controllers on the way run, and that nats_bridge_port is open on the global"
            )
        });
        self.bridge.office.context.notices.set(&format!("messages for {region}"), problem);
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.note(None);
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
