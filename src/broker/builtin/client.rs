//! Sending and reading through the built-in broker.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::{sync::watch, time::sleep};

use super::{Caller, Office, sorting::Mailbox};
use crate::{
    broker::{Broker, Message, Reader},
    identity::{Blob, FullName},
    link::Context,
    wire::{Call, Letter, MailError, MessageId, Reply, Slot},
};

const RETRY: Duration = Duration::from_millis(100);
const ACKS_PER_CALL: usize = 256;

/// The way to the store.
#[derive(Clone)]
pub(super) enum Line {
    Local(Arc<Office>),
    Link(watch::Receiver<Option<Arc<Caller>>>),
}

impl Line {
    async fn call(&self, call: Call) -> Result<Reply, MailError> {
        match self {
            Self::Local(office) => {
                office
                    .answer(
                        &Mailbox::Controller(office.registrar.charter().identity.name.clone()),
                        call,
                    )
                    .await
            }
            Self::Link(current) => {
                let caller = current.borrow().clone();
                caller
                    .ok_or_else(|| MailError::unavailable("there is no link yet"))?
                    .call(call)
                    .await
            }
        }
    }

    /// Whether the link has been replaced since the last time this was asked.
    fn is_new(&mut self) -> bool {
        match self {
            Self::Local(_) => false,
            Self::Link(current) => current.borrow_and_update().has_changed(),
        }
    }
}

/// Acknowledgements that the store has not confirmed.
type Unconfirmed = watch::Sender<HashSet<Slot>>;

pub(super) struct Client {
    line: Line,
    unconfirmed: Unconfirmed,
}

impl Client {
    pub fn start(context: &Context, line: Line) -> Arc<dyn Broker> {
        let client = Arc::new(Self { line, unconfirmed: Default::default() });
        context.spawn(client.clone().confirm());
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
            match self.line.call(Call::Acknowledge(slots.clone())).await {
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
        Box::pin(
            async move { self.line.call(Call::Post { id, to, body: Blob(body) }).await.map(drop) },
        )
    }

    fn reader(&self) -> Box<dyn Reader> {
        let (line, unconfirmed) = (self.line.clone(), self.unconfirmed.clone());
        Box::new(Cursor {
            line,
            unconfirmed,
            after: 0,
            fetched: VecDeque::new(),
            open: HashMap::new(),
            skipped: HashSet::new(),
        })
    }
}

struct Cursor {
    line: Line,
    unconfirmed: Unconfirmed,
    after: u64,
    fetched: VecDeque<(u64, Letter)>,
    /// Given out and not acknowledged.
    open: HashMap<(FullName, MessageId), Slot>,
    /// What this node had already read when the cursor last went back to the start.
    skipped: HashSet<Slot>,
}

impl Cursor {
    async fn fetch(&mut self) -> Result<(), MailError> {
        // Behind a new link may be a restored store, whose numbers have gone back.
        if self.line.is_new() || self.after == 0 {
            self.after = 0;
            self.skipped =
                self.open.values().chain(self.unconfirmed.borrow().iter()).copied().collect();
        }
        match self.line.call(Call::Fetch { after: self.after }).await {
            Ok(Reply::Letters(letters)) => {
                self.after = letters.last().map_or(self.after, |(seq, _)| *seq);
                let is_new = |(seq, letter): &(u64, Letter)| {
                    !self.skipped.contains(&Slot { seq: *seq, id: letter.id })
                };
                self.fetched.extend(letters.into_iter().filter(is_new));
            }
            Ok(_) | Err(MailError::Unavailable(_)) => sleep(RETRY).await,
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Reader for Cursor {
    fn next(&mut self) -> BoxFuture<'_, Result<Message, MailError>> {
        Box::pin(async {
            loop {
                if let Some((seq, Letter { id, from, kind, body, .. })) = self.fetched.pop_front() {
                    self.open.insert((from.clone(), id), Slot { seq, id });
                    return Ok(Message { id, from, kind, body: body.0 });
                }
                self.fetch().await?;
            }
        })
    }

    fn acknowledge(&mut self, message: &Message) {
        if let Some(slot) = self.open.remove(&(message.from.clone(), message.id)) {
            self.unconfirmed.send_modify(|all| _ = all.insert(slot));
        }
    }

    fn flush(&mut self) -> BoxFuture<'_, ()> {
        let mut unconfirmed = self.unconfirmed.subscribe();
        Box::pin(async move { drop(unconfirmed.wait_for(HashSet::is_empty).await) })
    }
}
