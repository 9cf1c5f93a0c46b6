//! One connection to a NATS server. It never reconnects, so nothing is ever replayed out of order.

use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use meshjoin_agent::{Context, transport::PeerTls};
use meshjoin_proto::wire::MailError;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    io::{AsyncBufRead, AsyncWrite, AsyncWriteExt, BufReader, BufWriter},
    net::TcpStream,
    sync::{mpsc, oneshot, watch},
    time::{sleep, timeout},
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    layout::RELOADED,
    protocol::{self, Delivery, Heard},
};

const DIAL_PATIENCE: Duration = Duration::from_secs(20);
const PING_EVERY: Duration = Duration::from_secs(10);
/// Most answers come within this.
const MOMENT: Duration = Duration::from_millis(200);
const MAX_LEAVING: usize = 64;
const BUFFER: usize = 64 * 1024;
/// The subscription that every request's answer comes on.
const ANSWERS: u64 = 0;
const RELOADS: u64 = 1;
const NO_RESPONDERS: u16 = 503;

/// A server, and the DNS identity that its certificate must have.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Endpoint {
    pub address: SocketAddr,
    pub identity: String,
}

/// The connection closes when its last clone is dropped.
#[derive(Clone)]
pub(crate) struct Connection {
    shared: Arc<Shared>,
    _close: Arc<DropGuard>,
}

struct Shared {
    endpoint: Endpoint,
    outgoing: mpsc::Sender<Bytes>,
    /// What this connection's reply subjects start with.
    prefix: String,
    count: AtomicU64,
    requests: Mutex<HashMap<u64, oneshot::Sender<Delivery>>>,
    subscriptions: Mutex<HashMap<u64, mpsc::Sender<Delivery>>>,
    pings: Mutex<u64>,
    pongs: watch::Sender<u64>,
    reloads: watch::Sender<()>,
    lost: CancellationToken,
}

fn lost() -> MailError {
    MailError::unavailable("the connection to nats-server is closed")
}

impl Connection {
    /// Connects with this node's certificate and, if given, a user's name and password.
    pub async fn open(
        context: &Context,
        endpoint: &Endpoint,
        login: Option<(&str, &str)>,
    ) -> Result<Self, MailError> {
        let tls = PeerTls::new(context).client_config();
        let greeted = timeout(DIAL_PATIENCE, greet(endpoint, Arc::new(tls).into(), login)).await;
        let stream = greeted.unwrap_or_else(|late| Err(late.into())).map_err(|error| {
            MailError::unavailable(format!("nats-server at {}: {error}", endpoint.address))
        })?;
        let (outgoing, leaving) = mpsc::channel(MAX_LEAVING);
        let shared = Arc::new(Shared {
            endpoint: endpoint.clone(),
            outgoing,
            prefix: format!("_INBOX.{:032x}", rand::random::<u128>()),
            count: (RELOADS + 1).into(),
            pings: Mutex::default(),
            pongs: watch::Sender::default(),
            reloads: watch::Sender::default(),
            requests: Mutex::default(),
            subscriptions: Mutex::default(),
            lost: context.stopping.child_token(),
        });
        context.spawn(shared.clone().pump(stream, leaving));
        let connection = Self { _close: Arc::new(shared.lost.clone().drop_guard()), shared };
        connection.put(format!("SUB {}.* {ANSWERS}\r\n", connection.shared.prefix).into()).await?;
        Ok(connection)
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.shared.endpoint
    }

    /// From now on, a request that a reload has lost fails at once.
    pub(crate) async fn hear_of_reloads(&self) -> Result<(), MailError> {
        self.put(format!("SUB {RELOADED} {RELOADS}\r\n").into()).await
    }

    pub fn close(&self) {
        self.shared.lost.cancel();
    }

    pub fn is_lost(&self) -> bool {
        self.shared.lost.is_cancelled()
    }

    pub(crate) async fn until_lost(&self) -> MailError {
        self.shared.lost.cancelled().await;
        lost()
    }

    async fn put(&self, bytes: Bytes) -> Result<(), MailError> {
        self.shared.outgoing.send(bytes).await.map_err(|_| lost())
    }

    pub async fn publish(&self, subject: &str, reply: &str, body: &[u8]) -> Result<(), MailError> {
        self.put(protocol::publish(subject, reply, &[], body)).await
    }

    /// Returns once the server has dealt with all that was sent before.
    pub async fn flush(&self) -> Result<(), MailError> {
        self.shared.lost.run_until_cancelled(self.shared.round_trip()).await.ok_or_else(lost)
    }

    /// Ends once an answer to what was just published can no longer be on its way. The server
    /// gets `patience` for its own work. Time on the line, however slow, does not count.
    pub(crate) async fn overdue(&self, patience: impl Future<Output = ()>) {
        sleep(MOMENT).await;
        self.shared.round_trip().await;
        patience.await;
        self.shared.round_trip().await;
    }

    pub async fn request(
        &self,
        subject: &str,
        headers: &[(&str, String)],
        body: &[u8],
        patience: Duration,
    ) -> Result<Delivery, MailError> {
        let (shared, (sender, answer)) = (&*self.shared, oneshot::channel());
        let request = Request { shared, number: shared.count.fetch_add(1, Ordering::Relaxed) };
        shared.requests.lock().insert(request.number, sender);
        let mut reloads = shared.reloads.subscribe();
        let mut cause = "no answer in time";
        let patience = async {
            if timeout(patience, reloads.changed()).await.is_ok() {
                cause = "no answer after a reload";
                sleep(MOMENT).await;
            }
        };
        let exchange = async {
            let reply = format!("{}.{}", shared.prefix, request.number);
            self.put(protocol::publish(subject, &reply, headers, body)).await?;
            tokio::select! {
                biased;
                answer = answer => answer.map(Some).map_err(|_| lost()),
                () = self.overdue(patience) => Ok(None),
            }
        };
        let cause = match shared.lost.run_until_cancelled(exchange).await.ok_or_else(lost)?? {
            Some(answer) if answer.status() == Some(NO_RESPONDERS) => "nobody answers",
            Some(answer) => return Ok(answer),
            None => cause,
        };
        tracing::debug!("{subject}: {cause}");
        Err(MailError::unavailable(format!("{subject}: {cause}")))
    }

    /// The whole connection waits while `room` deliveries lie unread.
    pub async fn subscribe(&self, subject: &str, room: usize) -> Result<Subscription, MailError> {
        let (sender, deliveries) = mpsc::channel(room);
        let number = self.shared.count.fetch_add(1, Ordering::Relaxed);
        self.shared.subscriptions.lock().insert(number, sender);
        let subscription = Subscription { connection: self.clone(), number, deliveries };
        self.put(format!("SUB {subject} {number}\r\n").into()).await?;
        Ok(subscription)
    }
}

/// Forgets a request, however it ends.
struct Request<'a> {
    shared: &'a Shared,
    number: u64,
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        self.shared.requests.lock().remove(&self.number);
    }
}

pub(crate) struct Subscription {
    connection: Connection,
    number: u64,
    deliveries: mpsc::Receiver<Delivery>,
}

impl Subscription {
    /// Cancelling it loses nothing.
    pub async fn next(&mut self) -> Result<Delivery, MailError> {
        tokio::select! {
            biased;
            Some(delivery) = self.deliveries.recv() => Ok(delivery),
            error = self.connection.until_lost() => Err(error),
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let shared = &self.connection.shared;
        shared.subscriptions.lock().remove(&self.number);
        // If the queue is full, the server keeps the subscription and its messages are ignored.
        let _ = shared.outgoing.try_send(format!("UNSUB {}\r\n", self.number).into());
    }
}

type Stream = BufReader<TlsStream<TcpStream>>;

async fn greet(
    endpoint: &Endpoint,
    tls: TlsConnector,
    login: Option<(&str, &str)>,
) -> io::Result<Stream> {
    let mut tcp = BufReader::new(TcpStream::connect(endpoint.address).await?);
    tcp.get_ref().set_nodelay(true)?;
    // The server speaks first, in the clear. Nothing that it says there is used.
    protocol::read(&mut tcp).await?;
    let name = endpoint.identity.clone().try_into().map_err(io::Error::other)?;
    let mut stream = BufReader::with_capacity(BUFFER, tls.connect(name, tcp.into_inner()).await?);
    let (user, password) = login.unzip();
    let options = json!({
        "name": "meshjoin", "verbose": false, "tls_required": true, "headers": true,
        "no_responders": true, "pedantic": false, "user": user, "pass": password,
    });
    stream.write_all(format!("CONNECT {options}\r\nPING\r\n").as_bytes()).await?;
    stream.flush().await?;
    loop {
        match protocol::read(&mut stream).await? {
            Heard::Pong => return Ok(stream),
            Heard::Error(text) => return Err(io::Error::other(text)),
            _ => {}
        }
    }
}

impl Shared {
    /// Returns the count of pongs at which this one is answered.
    async fn ping(&self) -> Option<u64> {
        let slot = self.outgoing.reserve().await.ok()?;
        let mut pings = self.pings.lock();
        slot.send("PING\r\n".into());
        *pings += 1;
        Some(*pings)
    }

    /// The server has then read all that was sent before, and what it had queued has arrived.
    async fn round_trip(&self) {
        if let Some(count) = self.ping().await {
            let _ = self.pongs.subscribe().wait_for(|pongs| *pongs >= count).await;
        }
    }

    async fn pump(self: Arc<Self>, stream: Stream, leaving: mpsc::Receiver<Bytes>) {
        let (reader, writer) = tokio::io::split(stream);
        let ping = async {
            while self.ping().await.is_some() {
                sleep(PING_EVERY).await;
            }
        };
        let outcome = tokio::select! {
            () = self.lost.cancelled() => Ok(()),
            outcome = self.listen(BufReader::new(reader)) => outcome,
            outcome = speak(BufWriter::with_capacity(BUFFER, writer), leaving) => outcome,
            () = ping => Ok(()),
        };
        if let Err(error) = outcome {
            tracing::debug!("lost nats-server at {}: {error}", self.endpoint.address);
        }
        self.lost.cancel();
    }

    async fn listen(&self, mut reader: impl AsyncBufRead + Unpin) -> io::Result<()> {
        loop {
            match protocol::read(&mut reader).await? {
                Heard::Message { subscription: ANSWERS, delivery } => {
                    let number = delivery.subject.rsplit('.').next().and_then(|it| it.parse().ok());
                    if let Some(waiting) = number.and_then(|it| self.requests.lock().remove(&it)) {
                        let _ = waiting.send(delivery);
                    }
                }
                Heard::Message { subscription: RELOADS, .. } => self.reloads.send_replace(()),
                Heard::Message { subscription, delivery } => {
                    let subscriber = self.subscriptions.lock().get(&subscription).cloned();
                    if let Some(subscriber) = subscriber {
                        let _ = subscriber.send(delivery).await;
                    }
                }
                Heard::Ping => drop(self.outgoing.send("PONG\r\n".into()).await),
                Heard::Error(text) => return Err(io::Error::other(text)),
                Heard::Pong => self.pongs.send_modify(|pongs| *pongs += 1),
                Heard::Other => {}
            }
        }
    }
}

async fn speak(
    mut writer: impl AsyncWrite + Unpin,
    mut leaving: mpsc::Receiver<Bytes>,
) -> io::Result<()> {
    while let Some(bytes) = leaving.recv().await {
        writer.write_all(&bytes).await?;
        if leaving.is_empty() {
            writer.flush().await?;
        }
    }
    Ok(())
}
