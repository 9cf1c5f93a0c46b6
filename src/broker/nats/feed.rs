//! A queue's letters in order, from a consumer that has just been rewound.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::{
    connection::{Connection, Subscription},
    layout::{self, Queue},
    protocol::MAX_PAYLOAD,
};
use crate::{
    identity::Clock,
    wire::{Letter, MailError},
};

pub(super) const PULL_LETTERS: usize = 256;
const PULL_BYTES: usize = 2 * MAX_PAYLOAD;
/// A reload of the server can lose a waiting pull, which shows only when it should have ended.
const PULL_WAIT: Duration = Duration::from_secs(2);
const PULL_GRACE: Duration = Duration::from_secs(1);
const ACK_PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Fed {
    pub letter: Letter,
    /// Its place in the stream.
    pub seq: u64,
    /// Where to acknowledge it.
    pub ack: String,
}

pub(super) struct Feed {
    pub connection: Connection,
    queue: Queue,
    clock: Clock,
    subject: String,
    subscription: Subscription,
    /// How many more the present pull may bring, and when it is given up.
    pull: Option<(usize, Instant)>,
    deliveries: u64,
    last_seq: u64,
}

impl Feed {
    pub async fn open(
        connection: Connection,
        queue: Queue,
        clock: Clock,
    ) -> Result<Self, MailError> {
        let subject = format!("_INBOX.{:032x}", rand::random::<u128>());
        let subscription = connection.subscribe(&subject, 2 * PULL_LETTERS).await?;
        let (pull, deliveries, last_seq) = Default::default();
        Ok(Self { connection, queue, clock, subject, subscription, pull, deliveries, last_seq })
    }

    /// Cancelling it loses nothing. After an error, only a rewind restores the order.
    pub async fn next(&mut self) -> Result<Fed, MailError> {
        loop {
            let (left, deadline) = match self.pull {
                Some(pull) => pull,
                None => self.start_pull().await?,
            };
            self.pull = Some((left, deadline));
            let Ok(delivery) = timeout_at(deadline, self.subscription.next()).await else {
                self.pull = None;
                continue;
            };
            let delivery = delivery?;
            let Some(ack) = delivery.reply.clone() else {
                self.pull = None;
                match delivery.status() {
                    // The pull has run out of time or of bytes.
                    Some(408) => continue,
                    Some(409) if delivery.head.contains("MaxBytes") => continue,
                    Some(409) if delivery.head.contains("Batch Completed") => continue,
                    _ => return Err(MailError::unavailable(delivery.head)),
                }
            };
            self.pull = (left > 1).then(|| (left - 1, Instant::now() + PULL_WAIT + PULL_GRACE));
            let numbers = numbers_in(&ack).filter(|(_, count)| *count == self.deliveries + 1);
            let (seq, count) = numbers.ok_or_else(|| {
                MailError::unavailable("a delivery went astray, or to another reader")
            })?;
            self.deliveries = count;
            // What is still unacknowledged after a while is delivered again.
            if seq > self.last_seq {
                self.last_seq = seq;
                if let Some(letter) = layout::letter_in(&delivery, self.clock.now()) {
                    return Ok(Fed { letter, seq, ack });
                }
            }
        }
    }

    async fn start_pull(&self) -> Result<(usize, Instant), MailError> {
        let expires = PULL_WAIT.as_nanos() as u64;
        let pull = json!({ "batch": PULL_LETTERS, "max_bytes": PULL_BYTES, "expires": expires });
        let call = self.queue.consumer_call("MSG.NEXT");
        self.connection.publish(&call, &self.subject, pull.to_string().as_bytes()).await?;
        Ok((PULL_LETTERS, Instant::now() + PULL_WAIT + PULL_GRACE))
    }
}

/// The stream's and the consumer's count in `$JS.ACK.<stream>.<consumer>.<tries>.<a>.<b>.…`.
fn numbers_in(ack: &str) -> Option<(u64, u64)> {
    let mut tokens = ack.split('.').skip(5).map(str::parse);
    Some((tokens.next()?.ok()?, tokens.next()?.ok()?))
}

/// Returns once the server has taken every one.
pub(super) async fn acknowledge(connection: &Connection, acks: &[String]) -> Result<(), MailError> {
    let requests = acks.iter().map(|ack| connection.request(ack, &[], b"+ACK", ACK_PATIENCE));
    futures_util::future::try_join_all(requests).await.map(drop)
}
