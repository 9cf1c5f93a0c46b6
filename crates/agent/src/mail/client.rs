//! Sending and reading through the built-in broker.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use meshjoin_proto::{
    identity::{Blob, FullName},
    wire::{Call, Letter, MailError, MessageId, Reply, Slot},
};
use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};

use super::{Broker, Calls, Message, Reader};
use crate::Context;

const RETRY: Duration = Duration::from_millis(100);
const ACKS_PER_CALL: usize = 256;
/// How many messages a store may forget the acknowledgement of, before one is read twice.
const READ_KEPT: usize = 4096;

/// The ledger's epoch when one reader last got letters. In another, the number that it goes on
/// from may lie beyond letters that it has not seen, so it is served from the start.
#[derive(Default)]
pub struct ReaderEpoch(pub Mutex<Option<u64>>);

/// A controller's own inbox, which needs no link.
pub trait LocalStore: Send + Sync {
    fn call<'a>(
        &'a self,
        reader: &'a ReaderEpoch,
        call: Call,
    ) -> BoxFuture<'a, Result<Reply, MailError>>;
}

pub fn start_local(context: &Context, store: Arc<dyn LocalStore>) -> Arc<dyn Broker> {
    Client::start(context, Line::Local(store))
}

/// The way to the store.
#[derive(Clone)]
pub(super) enum Line {
    Local(Arc<dyn LocalStore>),
    Link(watch::Receiver<Option<Arc<Calls>>>),
}

impl Line {
    /// Over a link, the controller keeps the `reader`.
    async fn call(&self, reader: &ReaderEpoch, call: Call) -> Result<Reply, MailError> {
        match self {
            Self::Local(store) => store.call(reader, call).await,
            Self::Link(current) => {
                let calls = current.borrow().clone();
                calls
                    .ok_or_else(|| MailError::unavailable("there is no link yet"))?
                    .call(call)
                    .await
            }
        }
    }
}

/// Acknowledgements that the store has not confirmed.
type Unconfirmed = watch::Sender<HashSet<Slot>>;

/// What makes a message the same one, in whichever slot it lies.
type Key = (FullName, MessageId);

/// The messages that were acknowledged last. A store that has stepped back offers them again.
#[derive(Default)]
struct Read {
    keys: HashSet<Key>,
    oldest_first: VecDeque<(Key, Slot)>,
}

impl Read {
    fn add(&mut self, key: Key, slot: Slot) {
        self.keys.insert(key.clone());
        self.oldest_first.push_back((key, slot));
    }

    /// Call it only between fetches: a reply may hold what was acknowledged while it came.
    fn trim(&mut self, unconfirmed: &HashSet<Slot>) {
        while self.oldest_first.len() > READ_KEPT
            && let Some((key, _)) =
                self.oldest_first.pop_front_if(|(_, it)| !unconfirmed.contains(it))
        {
            self.keys.remove(&key);
        }
    }
}

pub(super) struct Client {
    line: Line,
    unconfirmed: Unconfirmed,
    read: Arc<Mutex<Read>>,
}

impl Client {
    pub fn start(context: &Context, line: Line) -> Arc<dyn Broker> {
        let client = Arc::new(Self { line, unconfirmed: Default::default(), read: Arc::default() });
        context.spawn_essential(client.clone().confirm());
        client
    }

    /// Sends whatever acknowledgements are waiting, in one call.
    async fn confirm(self: Arc<Self>) {
        let mut unconfirmed = self.unconfirmed.subscribe();
        loop {
            let waiting = unconfirmed.wait_for(|it| !it.is_empty()).await;
            let slots: Vec<_> = waiting
                .map(|it| it.iter().take(ACKS_PER_CALL).copied().collect())
                .unwrap_or_default();
            match self.line.call(&ReaderEpoch::default(), Call::Acknowledge(slots.clone())).await {
                Ok(_) => self
                    .unconfirmed
                    .send_modify(|all| slots.iter().for_each(|slot| _ = all.remove(slot))),
                Err(_) => sleep(RETRY).await,
            }
        }
    }
}

impl Broker for Client {
    fn send(
        &self,
        id: MessageId,
        to: FullName,
        body: Bytes,
    ) -> BoxFuture<'_, Result<(), MailError>> {
        Box::pin(async move {
            self.line
                .call(&ReaderEpoch::default(), Call::Post { id, to, body: Blob(body) })
                .await
                .map(drop)
        })
    }

    fn reader(&self) -> Box<dyn Reader> {
        let (line, unconfirmed) = (self.line.clone(), self.unconfirmed.clone());
        Box::new(Cursor {
            line,
            unconfirmed,
            read: self.read.clone(),
            epoch: Arc::default(),
            after: 0,
            fetching: None,
            fetched: VecDeque::new(),
            open: HashMap::new(),
        })
    }
}

/// The store may go back to the start of the inbox at any fetch, and number its letters anew.
struct Cursor {
    line: Line,
    unconfirmed: Unconfirmed,
    read: Arc<Mutex<Read>>,
    epoch: Arc<ReaderEpoch>,
    after: u64,
    /// It outlives a cancelled wait, since the store takes it that its reply has moved `after`.
    fetching: Option<BoxFuture<'static, Result<Reply, MailError>>>,
    fetched: VecDeque<(u64, Letter)>,
    /// Given out and not acknowledged.
    open: HashMap<Key, Slot>,
}

impl Cursor {
    async fn fetch(&mut self) -> Result<(), MailError> {
        let fetching = self.fetching.get_or_insert_with(|| {
            self.read.lock().trim(&self.unconfirmed.borrow());
            let (line, epoch, after) = (self.line.clone(), self.epoch.clone(), self.after);
            Box::pin(async move { line.call(&epoch, Call::Fetch { after }).await })
        });
        let reply = fetching.await;
        self.fetching = None;
        match reply {
            Ok(Reply::Letters(letters)) => {
                self.after = letters.last().map_or(self.after, |(seq, _)| *seq);
                self.fetched.extend(letters);
            }
            Ok(_) | Err(MailError::Unavailable(_)) => sleep(RETRY).await,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn release(&self, slot: Slot) {
        self.unconfirmed.send_modify(|all| _ = all.insert(slot));
    }
}

impl Reader for Cursor {
    fn next(&mut self) -> BoxFuture<'_, Result<Message, MailError>> {
        Box::pin(async {
            loop {
                while let Some((seq, Letter { id, from, kind, body, .. })) =
                    self.fetched.pop_front()
                {
                    let (key, slot) = ((from.clone(), id), Slot { seq, id });
                    let was_read = self.read.lock().keys.contains(&key);
                    if was_read {
                        self.release(slot);
                    } else if self.open.insert(key, slot).is_none() {
                        return Ok(Message { id, from, kind, body: body.0 });
                    }
                }
                self.fetch().await?;
            }
        })
    }

    fn acknowledge(&mut self, message: &Message) {
        if let Some((key, slot)) = self.open.remove_entry(&(message.from.clone(), message.id)) {
            self.read.lock().add(key, slot);
            self.release(slot);
        }
    }

    fn flush(&mut self) -> BoxFuture<'_, ()> {
        let mut unconfirmed = self.unconfirmed.subscribe();
        Box::pin(async move { drop(unconfirmed.wait_for(HashSet::is_empty).await) })
    }
}
