//! The calls to JetStream that only the controller may make.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use meshjoin_controller::ledger::Ledger;
use meshjoin_proto::{
    identity::{FullName, KeyId, Label},
    wire::{Letter, MailError},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::control::Control;
use crate::{
    connection::Connection,
    layout::{self, Queue, Receipt},
    protocol::Delivery,
};

const PATIENCE: Duration = Duration::from_secs(10);
/// A write that takes longer has hung.
const WRITE_PATIENCE: Duration = Duration::from_secs(15);
/// The server holds every id of this period in memory.
const REPEAT_WINDOW: Duration = Duration::from_secs(120);
/// An outbox serves all senders, and so gets this many inboxes' room.
const OUTBOX_SHARE: u64 = 16;

const STREAM_EXISTS: u32 = 10058;
const STORE_FAILED: u32 = 10077;
const NOT_FOUND: u16 = 404;

pub(super) struct Streams {
    /// It carries nothing to or from members, who could hold it up like a disk that hangs.
    pub connection: Connection,
    pub control: Arc<Control>,
    pub ledger: Ledger,
    pub home: Label,
    /// `storage_limit`.
    pub limit: u64,
}

impl Streams {
    /// No slow line lies between, so all the time counts: a server that hangs may stop reading.
    async fn request(
        &self,
        subject: &str,
        headers: &[(&str, String)],
        body: &[u8],
        patience: Duration,
    ) -> Result<Delivery, MailError> {
        let answer = timeout(patience, self.connection.request(subject, headers, body, patience));
        answer.await.unwrap_or_else(|_| {
            tracing::debug!("{subject}: no answer in time");
            Err(MailError::unavailable(format!("{subject}: no answer in time")))
        })
    }

    async fn call(&self, subject: &str, body: Option<Value>) -> Result<Delivery, MailError> {
        let body = body.map(|it| it.to_string()).unwrap_or_default();
        let _steady = self.control.steady.read().await;
        self.request(subject, &[], body.as_bytes(), PATIENCE).await
    }

    /// Removes something that may be gone already.
    async fn remove(&self, subject: &str) -> Result<(), MailError> {
        match Receipt::read(&self.call(subject, None).await?)? {
            Receipt { error: Some(fault), .. } if fault.code == NOT_FOUND => Ok(()),
            receipt => receipt.checked().map(drop),
        }
    }

    /// Every queue, with the key of an inbox's owner.
    pub async fn list(&self) -> Result<BTreeMap<Queue, Option<KeyId>>, MailError> {
        self.survey(|stream| stream["config"]["description"].as_str()?.parse().ok()).await
    }

    pub async fn with_letters(&self) -> Result<Vec<Queue>, MailError> {
        let counts = self.survey(|stream| stream["state"]["messages"].as_u64()).await?;
        Ok(counts
            .into_iter()
            .filter(|(_, count)| *count > Some(0))
            .map(|(queue, _)| queue)
            .collect())
    }

    /// How many letters there are from each sender to each recipient, among those subjects.
    pub async fn count(
        &self,
        queue: &Queue,
        subjects: &str,
    ) -> Result<Vec<(FullName, FullName, u64)>, MailError> {
        let request = json!({ "subjects_filter": subjects });
        let answer =
            self.call(&format!("$JS.API.STREAM.INFO.{}", queue.stream()), Some(request)).await?;
        Receipt::read(&answer)?.checked()?;
        let info: Value = serde_json::from_slice(&answer.body).map_err(MailError::unavailable)?;
        let read =
            |(subject, count): (&String, &Value)| layout::names_in(subject).zip(count.as_u64());
        let counts = info["state"]["subjects"].as_object().into_iter().flatten().filter_map(read);
        Ok(counts.map(|((from, to), count)| (from, to, count)).collect())
    }

    /// Every queue, with what `read` finds in the server's description of it.
    async fn survey<T>(&self, read: impl Fn(&Value) -> T) -> Result<BTreeMap<Queue, T>, MailError> {
        #[derive(Deserialize)]
        struct Page {
            total: usize,
            streams: Option<Vec<Value>>,
        }

        let (mut found, mut offset) = (BTreeMap::new(), 0);
        loop {
            let answer =
                self.call("$JS.API.STREAM.LIST", Some(json!({ "offset": offset }))).await?;
            Receipt::read(&answer)?.checked()?;
            let page: Page =
                serde_json::from_slice(&answer.body).map_err(MailError::unavailable)?;
            let streams = page.streams.unwrap_or_default();
            found.extend(streams.iter().filter_map(|stream| {
                Some((Queue::of_stream(stream["config"]["name"].as_str()?)?, read(stream)))
            }));
            offset += streams.len();
            if streams.is_empty() || offset >= page.total {
                return Ok(found);
            }
        }
    }

    pub fn capacity(&self, queue: &Queue) -> u64 {
        let share = if matches!(queue, Queue::Inbox(_)) { 1 } else { OUTBOX_SHARE };
        self.limit.saturating_mul(share)
    }

    /// Creates a queue, or brings it up to date.
    pub(crate) async fn ensure(
        &self,
        queue: &Queue,
        owner: Option<KeyId>,
    ) -> Result<(), MailError> {
        let call = |verb, max_bytes: u64| {
            let config = json!({
                "name": queue.stream(), "description": owner, "subjects": [queue.subjects(&self.home)],
                "storage": "file", "retention": "workqueue", "discard": "new", "allow_direct": true,
                "max_bytes": max_bytes, "duplicate_window": REPEAT_WINDOW.as_nanos() as u64,
            });
            async move {
                let subject = format!("$JS.API.STREAM.{verb}.{}", queue.stream());
                Receipt::read(&self.call(&subject, Some(config)).await?)
            }
        };
        let mut receipt = call("CREATE", self.capacity(queue)).await?;
        if receipt.error.as_ref().is_some_and(|it| it.err_code == STREAM_EXISTS) {
            // Under a limit lower than what it holds, a stream would drop its oldest messages.
            receipt = call("UPDATE", self.capacity(queue).max(self.held(queue).await?)).await?;
        }
        receipt.checked()?;
        self.create_consumer(queue).await
    }

    async fn held(&self, queue: &Queue) -> Result<u64, MailError> {
        let answer = self.call(&format!("$JS.API.STREAM.INFO.{}", queue.stream()), None).await?;
        let info: Value = serde_json::from_slice(&answer.body).map_err(MailError::unavailable)?;
        info["state"]["bytes"].as_u64().ok_or_else(|| MailError::unavailable(&info["error"]))
    }

    async fn create_consumer(&self, queue: &Queue) -> Result<(), MailError> {
        let config = json!({
            "durable_name": queue.consumer(), "ack_policy": "explicit", "max_ack_pending": -1,
        });
        let request = json!({ "stream_name": queue.stream(), "config": config });
        let answer = self.call(&queue.consumer_call("DURABLE.CREATE"), Some(request)).await?;
        Receipt::read(&answer)?.checked().map(drop)
    }

    /// Makes the consumer start again at the oldest unacknowledged message. Left alone, it would
    /// deliver newer messages ahead of those that an earlier reader took and did not acknowledge.
    pub(crate) async fn rewind(&self, queue: &Queue) -> Result<(), MailError> {
        self.remove(&queue.consumer_call("DELETE")).await?;
        self.create_consumer(queue).await
    }

    pub async fn delete(&self, queue: &Queue) -> Result<(), MailError> {
        self.remove(&format!("$JS.API.STREAM.DELETE.{}", queue.stream())).await
    }

    /// `None` if the queue is full. The caller holds the queue's lock, so that no write is on its
    /// way when one fails.
    pub(crate) async fn append(&self, letter: &Letter) -> Result<Option<Receipt>, MailError> {
        let outcome = self.write(letter).await;
        if let Err(MailError::Unavailable(cause)) = &outcome
            && !self.connection.is_lost()
        {
            self.condemn(format!("it could not store a message: {cause}"));
        }
        outcome
    }

    /// Ends all work on this server, and has it replaced.
    pub(crate) fn condemn(&self, cause: impl std::fmt::Display) {
        self.control.condemn(cause);
        self.connection.close();
    }

    async fn write(&self, letter: &Letter) -> Result<Option<Receipt>, MailError> {
        let (subject, headers) = (
            layout::subject_between(&letter.from, &letter.to),
            layout::headers_of(letter, &self.home, self.ledger.now()),
        );
        let answer = self.request(&subject, &headers, &letter.body, WRITE_PATIENCE).await?;
        let receipt = Receipt::read(&answer)?;
        match &receipt.error {
            Some(it) if it.err_code == STORE_FAILED && is_about_size(&it.description) => Ok(None),
            _ => receipt.checked().map(Some),
        }
    }

    /// The place of the first message, which stays in the queue, and its letter if it is one.
    pub async fn oldest(&self, queue: &Queue) -> Result<Option<(u64, Option<Letter>)>, MailError> {
        self.first(queue, &queue.subjects(&self.home), 1).await
    }

    /// The same among those subjects, from that place on.
    pub async fn first(
        &self,
        queue: &Queue,
        subjects: &str,
        from: u64,
    ) -> Result<Option<(u64, Option<Letter>)>, MailError> {
        let request = json!({ "seq": from, "next_by_subj": subjects });
        let subject = format!("$JS.API.DIRECT.GET.{}", queue.stream());
        let answer = self.call(&subject, Some(request)).await?;
        match answer.header("Nats-Sequence").and_then(|it| it.parse().ok()) {
            Some(seq) => {
                Ok(Some((seq, layout::letter_in(&answer, |since| self.ledger.age_of(since)))))
            }
            None if answer.status() == Some(NOT_FOUND) => Ok(None),
            None => Err(MailError::unavailable(answer.head)),
        }
    }

    pub(crate) async fn discard(&self, queue: &Queue, seq: u64) -> Result<(), MailError> {
        let subject = format!("$JS.API.STREAM.MSG.DELETE.{}", queue.stream());
        let answer = self.call(&subject, Some(json!({ "seq": seq, "no_erase": true }))).await?;
        Receipt::read(&answer)?.checked().map(drop)
    }
}

/// The same code stands for a failing disk.
fn is_about_size(description: &str) -> bool {
    description.contains("maximum bytes") || description.contains("message to")
}
