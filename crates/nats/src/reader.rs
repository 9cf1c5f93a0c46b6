//! Reading an inbox, across lost connections and restarts of the server.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures_util::future::BoxFuture;
use meshjoin_agent::{
    Problems,
    mail::{
        Message, Reader,
        stall::{QUIET_FOR, Stall},
    },
};
use meshjoin_proto::{
    Backoff,
    identity::{FullName, Text},
    wire::{MailError, MessageId},
};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    client::{Line, ask},
    feed::{self, Fed, Feed, PULL_LETTERS},
    layout::{Queue, REWIND},
};

/// JetStream forgets the ids of read messages when it restarts, so the reader remembers these many.
const IDS_KEPT: usize = 65_536;
const RETRY: Duration = Duration::from_millis(200);
const MAX_IGNORED: u32 = 10;
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

type Key = (FullName, MessageId);

#[derive(Clone)]
struct Ack {
    /// The identity of the server. On another one, the subject would name another message.
    server: String,
    subject: String,
}

/// What a node has acknowledged. It outlives each reader.
#[derive(Default)]
pub(crate) struct Acknowledgements {
    done: Mutex<(HashSet<Key>, VecDeque<Key>)>,
    /// No longer than the inbox: reading stops too while the server is away.
    untold: watch::Sender<VecDeque<Ack>>,
}

impl Acknowledgements {
    fn remember(&self, key: Key) {
        let (known, order) = &mut *self.done.lock();
        if known.insert(key.clone()) {
            order.push_back(key);
        }
        if order.len() > IDS_KEPT {
            order.pop_front().map(|oldest| known.remove(&oldest));
        }
    }

    fn tell(&self, ack: Ack) {
        self.untold.send_modify(|untold| untold.push_back(ack));
    }

    async fn flush(&self) {
        let _ = self.untold.subscribe().wait_for(VecDeque::is_empty).await;
    }

    pub(crate) async fn tell_server(self: Arc<Self>, line: Arc<Line>) {
        let mut untold = self.untold.subscribe();
        while untold.wait_for(|it| !it.is_empty()).await.is_ok() {
            let batch: Vec<_> = untold.borrow().iter().take(PULL_LETTERS).cloned().collect();
            tell_batch(&line, &batch).await;
            self.untold.send_modify(|untold| drop(untold.drain(..batch.len())));
        }
    }
}

/// Waits for as long as the server is away. One that is there may ignore an acknowledgement for
/// good, as when its streams were lost, and that must not hold up all later ones.
async fn tell_batch(line: &Line, batch: &[Ack]) {
    let mut ignored = 0;
    while ignored < MAX_IGNORED && !line.is_superseded() {
        if let Ok(connection) = line.connection().await {
            let here = batch.iter().filter(|it| it.server == connection.endpoint().identity);
            let subjects: Vec<_> = here.map(|it| it.subject.clone()).collect();
            if feed::acknowledge(&connection, &subjects).await.is_ok() {
                return;
            }
            ignored += u32::from(!connection.is_lost());
        }
        sleep(RETRY).await;
    }
}

pub(crate) struct InboxReader {
    line: Arc<Line>,
    acknowledgements: Arc<Acknowledgements>,
    feed: Option<Feed>,
    /// Being opened. It is kept so that a caller who cancels often still gets somewhere.
    opening: Option<BoxFuture<'static, Result<Feed, MailError>>>,
    /// Handed out and not yet acknowledged, with their places in the stream.
    held: HashMap<Key, (u64, Ack)>,
    stall: Stall,
}

impl InboxReader {
    pub fn new(
        line: Arc<Line>,
        acknowledgements: Arc<Acknowledgements>,
        problems: &Arc<Problems>,
    ) -> Self {
        let stall = Stall::new(problems, "reading");
        Self { line, acknowledgements, feed: None, opening: None, held: HashMap::new(), stall }
    }

    async fn next_new(&mut self) -> Result<Message, MailError> {
        let feed = match &mut self.feed {
            Some(feed) => feed,
            None => {
                let start =
                    || Box::pin(rewind(self.line.clone(), self.acknowledgements.clone())) as _;
                let opened = self.opening.get_or_insert_with(start).await;
                self.opening = None;
                self.feed.insert(opened?)
            }
        };
        loop {
            let Fed { letter, seq, ack } = feed.next().await?;
            let ack = Ack { server: feed.connection.endpoint().identity.clone(), subject: ack };
            let key = (letter.from.clone(), letter.id);
            match self.held.get_mut(&key) {
                Some(held) if held.0 == seq => held.1 = ack,
                Some(_) => self.acknowledgements.tell(ack),
                None if self.acknowledgements.done.lock().0.contains(&key) => {
                    self.acknowledgements.tell(ack)
                }
                None => {
                    self.held.insert(key, (seq, ack));
                    return Ok(letter.into());
                }
            }
        }
    }
}

async fn rewind(
    line: Arc<Line>,
    acknowledgements: Arc<Acknowledgements>,
) -> Result<Feed, MailError> {
    let (connection, context) = (line.connection().await?, &line.context);
    let name = context.state.get().name.clone();
    let name = name.ok_or_else(|| MailError::unavailable("this node has not joined"))?;
    // An acknowledgement that meets the rewind is lost, and has to be sent again.
    let _ = timeout(FLUSH_PATIENCE, acknowledgements.flush()).await;
    ask(&connection, REWIND, &[], b"").await?;
    Feed::open(connection, Queue::Inbox(name), None).await
}

impl Reader for InboxReader {
    fn next(&mut self) -> BoxFuture<'_, Result<Message, MailError>> {
        Box::pin(async {
            let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
            while !self.line.is_superseded() {
                match timeout(QUIET_FOR, self.next_new()).await {
                    Ok(Err(MailError::Unavailable(cause))) => {
                        tracing::debug!("will open the inbox again: {cause}");
                        self.stall.fail(format!(
                            "the inbox cannot be read: {cause}; see `meshjoin status` on the controller"
                        ));
                        self.feed = None;
                    }
                    Ok(outcome) => {
                        self.stall.end();
                        return outcome;
                    }
                    // It is open, and merely empty.
                    Err(_) if self.feed.is_some() => self.stall.end(),
                    Err(_) => {}
                }
                sleep(backoff.next_delay()).await;
            }
            let advice = "the controller has changed to the built-in broker; open the inbox again";
            Err(MailError::Refused(Text::new(advice)))
        })
    }

    fn acknowledge(&mut self, message: &Message) {
        let key = (message.from.clone(), message.id);
        if let Some((_, ack)) = self.held.remove(&key) {
            self.acknowledgements.remember(key);
            self.acknowledgements.tell(ack);
        }
    }

    fn flush(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(self.acknowledgements.flush())
    }
}
