//! A queue's letters in order, from a consumer that has just been rewound.

use std::time::Duration;

use futures_util::future::BoxFuture;
use meshjoin_proto::{
    identity::Time,
    mail::repeats::MAX_BATCH,
    wire::{Letter, MailError},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    connection::{Connection, Subscription},
    layout::{self, Queue},
    protocol::MAX_PAYLOAD,
};

pub(crate) const PULL_LETTERS: usize = MAX_BATCH;
const PULL_BYTES: usize = 2 * MAX_PAYLOAD;
/// A reload of the server can lose a waiting pull, which shows only when it should have ended.
const PULL_WAIT: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(3);

/// How old a letter with this date is. Only the controller needs that.
type AgeOf = Box<dyn Fn(Time) -> Duration + Send + Sync>;

pub(crate) struct Fed {
    pub letter: Letter,
    /// Its place in the stream.
    pub seq: u64,
    /// Where to acknowledge it.
    pub ack: String,
}

struct Pull {
    /// How many more it may bring.
    left: usize,
    /// If the server never says that it is over: the count of deliveries that it has made.
    lost: BoxFuture<'static, Result<Option<u64>, MailError>>,
}

pub(crate) struct Feed {
    pub connection: Connection,
    queue: Queue,
    age_of: Option<AgeOf>,
    subject: String,
    subscription: Subscription,
    pull: Option<Pull>,
    deliveries: u64,
    last_seq: u64,
}

impl Feed {
    pub async fn open(
        connection: Connection,
        queue: Queue,
        age_of: Option<AgeOf>,
    ) -> Result<Self, MailError> {
        let subject = format!("_INBOX.{:032x}", rand::random::<u128>());
        let subscription = connection.subscribe(&subject, 2 * PULL_LETTERS).await?;
        let (pull, deliveries, last_seq) = Default::default();
        Ok(Self { connection, queue, age_of, subject, subscription, pull, deliveries, last_seq })
    }

    /// Cancelling it loses nothing. After an error, only a rewind restores the order.
    pub async fn next(&mut self) -> Result<Fed, MailError> {
        loop {
            let Some(pull) = &mut self.pull else {
                self.pull = Some(Pull::start(&self.connection, &self.queue, &self.subject).await?);
                continue;
            };
            let delivery = tokio::select! {
                biased;
                delivery = self.subscription.next() => delivery?,
                made = &mut pull.lost => {
                    self.pull = None;
                    // Otherwise what that pull took would come only with its redelivery.
                    if made? != Some(self.deliveries) {
                        return Err(astray());
                    }
                    continue;
                }
            };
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
            pull.left -= 1;
            self.pull.take_if(|it| it.left == 0);
            let (seq, count) = layout::numbers_in(&ack).ok_or_else(|| {
                MailError::unavailable("this nats-server numbers its deliveries in an unknown form")
            })?;
            if count != self.deliveries + 1 {
                return Err(astray());
            }
            self.deliveries = count;
            // What is still unacknowledged after a while is delivered again.
            if seq > self.last_seq {
                self.last_seq = seq;
                if let Some(letter) = layout::letter_in(&delivery, |since| {
                    self.age_of.as_ref().map_or(Duration::ZERO, |age_of| age_of(since))
                }) {
                    return Ok(Fed { letter, seq, ack });
                }
            }
        }
    }
}

fn astray() -> MailError {
    MailError::unavailable("a delivery went astray, or to another reader")
}

impl Pull {
    async fn start(connection: &Connection, queue: &Queue, reply: &str) -> Result<Self, MailError> {
        let expires = PULL_WAIT.as_nanos() as u64;
        let pull = json!({ "batch": PULL_LETTERS, "max_bytes": PULL_BYTES, "expires": expires });
        let call = queue.consumer_call("MSG.NEXT");
        connection.publish(&call, reply, pull.to_string().as_bytes()).await?;
        let (connection, call) = (connection.clone(), queue.consumer_call("INFO"));
        let lost = Box::pin(async move {
            connection.overdue(sleep(PULL_WAIT)).await;
            let answer = connection.request(&call, &[], b"", PATIENCE).await?;
            let info: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
            Ok(info["delivered"]["consumer_seq"].as_u64())
        });
        Ok(Self { left: PULL_LETTERS, lost })
    }
}

/// Returns once the server has taken every one.
pub(crate) async fn acknowledge(connection: &Connection, acks: &[String]) -> Result<(), MailError> {
    let requests = acks.iter().map(|ack| connection.request(ack, &[], b"+ACK", PATIENCE));
    futures_util::future::try_join_all(requests).await.map(drop)
}
