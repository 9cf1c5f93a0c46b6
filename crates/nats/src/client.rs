//! A node's own use of its region's server, the same on an agent and on the controller.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use meshjoin_agent::{
    Context, Problems,
    mail::{Broker, Reader, stall::QUIET_FOR},
};
use meshjoin_proto::{
    identity::FullName,
    wire::{BrokerOffer, MailError, MessageId},
};
use tokio::{
    sync::{Mutex, Semaphore},
    time::Instant,
};

use super::{
    connection::{Connection, Endpoint},
    layout::{REPEAT_KEY, Receipt, SEND},
    reader::{Acknowledgements, InboxReader},
};

/// The controller says when it may have lost a request. Asking again sooner only adds to its queue.
const PATIENCE: Duration = Duration::from_secs(10);
/// Many waiting senders make one attempt to connect between them.
const REDIAL_PAUSE: Duration = Duration::from_millis(100);

/// What one member may have unanswered. The controller turns more away at once.
pub(crate) const MEMBER_WINDOW: usize = 4 * 1024 * 1024;
pub(crate) fn weight(len: usize) -> usize {
    len.max(16 * 1024)
}

/// Connects on first use, since most agents send no messages.
pub(crate) struct Line {
    pub context: Arc<Context>,
    /// A controller's own server. An agent's is whichever its parent offers.
    own: Option<Endpoint>,
    state: Mutex<State>,
}

#[derive(Default)]
enum State {
    #[default]
    Unused,
    Up(Connection),
    Down {
        since: Instant,
        tried_at: Instant,
        cause: MailError,
    },
}

impl Line {
    /// Whether the parent has come back with the built-in broker.
    pub(crate) fn is_superseded(&self) -> bool {
        self.own.is_none()
            && self.context.parents.borrow().values().any(|it| it.broker == BrokerOffer::Builtin)
    }

    fn endpoint(&self) -> Option<Endpoint> {
        self.own.clone().or_else(|| {
            let context = &self.context;
            let link = context.parents.borrow().values().next()?.clone();
            let BrokerOffer::Nats { client_port, .. } = link.broker else { return None };
            let mut address = link.peer;
            address.set_port(client_port);
            let identity = format!("{}.{}", link.name, context.state.get().home()?.domain);
            Some(Endpoint { address, identity })
        })
    }

    pub async fn connection(&self) -> Result<Connection, MailError> {
        let (mut state, context) = (self.state.lock().await, &self.context);
        let endpoint = self.endpoint().ok_or_else(|| MailError::unavailable("the link is down"))?;
        let since = match &*state {
            State::Up(open) if !open.is_lost() && *open.endpoint() == endpoint => {
                return Ok(open.clone());
            }
            State::Down { tried_at, cause, .. } if tried_at.elapsed() < REDIAL_PAUSE => {
                return Err(cause.clone());
            }
            State::Down { since, .. } => *since,
            State::Unused | State::Up(_) => Instant::now(),
        };
        let opening = async {
            let connection = Connection::open(context, &endpoint, None).await?;
            connection.hear_of_reloads().await.map(|()| connection)
        };
        let outcome = opening.await;
        let problem = outcome.as_ref().err().filter(|_| since.elapsed() > QUIET_FOR).map(|cause| {
            format!("{cause}; check that nats_port is open on the controller, and both clocks")
        });
        context.problems.set("NATS connection", problem);
        *state = match outcome.clone() {
            Ok(connection) => State::Up(connection),
            Err(cause) => State::Down { since, tried_at: Instant::now(), cause },
        };
        outcome
    }
}

/// Puts a request to the controller.
pub(crate) async fn ask(
    connection: &Connection,
    subject: &str,
    headers: &[(&str, String)],
    body: &[u8],
) -> Result<(), MailError> {
    Receipt::read(&connection.request(subject, headers, body, PATIENCE).await?)?.checked().map(drop)
}

pub(crate) struct Client {
    line: Arc<Line>,
    acknowledgements: Arc<Acknowledgements>,
    window: Semaphore,
    problems: Arc<Problems>,
}

impl Client {
    pub fn start(context: &Arc<Context>, own: Option<Endpoint>) -> Arc<dyn Broker> {
        let line = Line { context: context.clone(), own, state: Mutex::default() };
        let (line, acknowledgements) = (Arc::new(line), Arc::new(Acknowledgements::default()));
        context.spawn_essential(acknowledgements.clone().tell_server(line.clone()));
        // Half, so that requests which were given up on leave room for their retries.
        Arc::new(Self {
            line,
            acknowledgements,
            window: Semaphore::new(MEMBER_WINDOW / 2),
            problems: context.problems.clone(),
        })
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
            let _share = self.window.acquire_many(weight(body.len()) as u32).await;
            let connection = self.line.connection().await?;
            ask(&connection, &format!("{SEND}.{to}"), &[(REPEAT_KEY, id.to_string())], &body).await
        })
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::new(InboxReader::new(self.line.clone(), self.acknowledgements.clone(), &self.problems))
    }

    fn address(&self) -> Option<SocketAddr> {
        self.line.endpoint().map(|it| it.address)
    }
}
