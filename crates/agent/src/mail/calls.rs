//! Calls over one link's mail lane, each matched with its reply.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering},
};

use bytes::Bytes;
use meshjoin_proto::wire::{self, Call, Mail, MailError, Reply};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

/// Unanswered calls stay within this, at no less than [`MIN_WEIGHT`] each, so 256 at most.
const WINDOW: usize = 4 * 1024 * 1024;
const MIN_WEIGHT: usize = 16 * 1024;

type Answer = Result<Reply, MailError>;
/// A call keeps its share of the window until it is answered, even if its caller has left.
type Waiting = HashMap<u64, (oneshot::Sender<Answer>, OwnedSemaphorePermit)>;

pub struct Calls {
    outgoing: mpsc::Sender<Bytes>,
    window: std::sync::Arc<Semaphore>,
    count: AtomicU64,
    /// `None` once the link has ended.
    waiting: Mutex<Option<Waiting>>,
}

fn link_lost<E>(_: E) -> MailError {
    MailError::unavailable("the link is down")
}

impl Calls {
    pub fn new(outgoing: mpsc::Sender<Bytes>) -> Self {
        Self {
            outgoing,
            window: Semaphore::new(WINDOW).into(),
            count: 0.into(),
            waiting: Mutex::new(Some(HashMap::new())),
        }
    }

    pub async fn call(&self, call: Call) -> Answer {
        let number = self.count.fetch_add(1, Ordering::Relaxed);
        let bytes = wire::encode(&Mail::Call { number, call });
        let share = self
            .window
            .clone()
            .acquire_many_owned(bytes.len().clamp(MIN_WEIGHT, WINDOW) as u32)
            .await
            .map_err(link_lost)?;
        let (slot, (reply, answer)) =
            (self.outgoing.reserve().await.map_err(link_lost)?, oneshot::channel());
        self.waiting.lock().as_mut().ok_or(()).map_err(link_lost)?.insert(number, (reply, share));
        slot.send(bytes.into());
        answer.await.map_err(link_lost)?
    }

    pub fn hear(&self, number: u64, answer: Answer) {
        if let Some((reply, _)) = self.waiting.lock().as_mut().and_then(|it| it.remove(&number)) {
            let _ = reply.send(answer);
        }
    }

    pub(crate) fn hang_up(&self) {
        *self.waiting.lock() = None;
        self.window.close();
    }
}

pub fn reply_bytes(number: u64, reply: Answer) -> Bytes {
    wire::encode(&Mail::Reply { number, reply }).into()
}
