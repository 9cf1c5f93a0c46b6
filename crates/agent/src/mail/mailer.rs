//! A node's messages, whichever broker its region uses.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use meshjoin_proto::{
    Backoff,
    identity::{FullName, Role, Target, Text},
    wire::{BrokerOffer, MAX_MESSAGE_LEN, MailError, MessageId},
};
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};

use super::{Broker, BrokerKind, Inbox, stall::Stall};
use crate::Context;

/// How long a reader that is just closing may take.
const READER_PATIENCE: Duration = Duration::from_secs(3);

/// The brokers that a node may use.
pub enum Brokers {
    /// A controller's.
    Own(BrokerKind, Arc<dyn Broker>),
    /// An agent's. Its parent says which to use.
    Offered { builtin: Arc<dyn Broker>, connect_nats: Option<Connect> },
}

type Current = (BrokerKind, Arc<dyn Broker>);
type Connect = fn(&Arc<Context>) -> Arc<dyn Broker>;

pub struct Mailer {
    context: Arc<Context>,
    brokers: Brokers,
    /// Made at its first use.
    nats: OnceLock<Arc<dyn Broker>>,
    reader_turn: Arc<Mutex<()>>,
}

impl Mailer {
    pub fn new(context: Arc<Context>, brokers: Brokers) -> Self {
        Self { context, brokers, nats: OnceLock::new(), reader_turn: Arc::default() }
    }

    /// `None` while an agent has no link to tell it.
    fn current(&self) -> Result<Option<Current>, MailError> {
        let (builtin, connect_nats) = match &self.brokers {
            Brokers::Own(kind, broker) => return Ok(Some((*kind, broker.clone()))),
            Brokers::Offered { builtin, connect_nats } => (builtin, connect_nats),
        };
        let offer = self.context.parents.borrow().values().next().map(|link| link.broker);
        let lacking = |why| Err(MailError::Refused(Text::new(why)));
        match (offer, connect_nats) {
            (None, _) => Ok(None),
            (Some(BrokerOffer::Builtin), _) => Ok(Some((BrokerKind::Builtin, builtin.clone()))),
            (Some(BrokerOffer::Nats { .. }), Some(connect)) => Ok(Some((
                BrokerKind::Nats,
                self.nats.get_or_init(|| connect(&self.context)).clone(),
            ))),
            (Some(BrokerOffer::Nats { .. }), None) => {
                lacking("this region's broker is NATS; build meshjoin with its feature `nats`")
            }
            (Some(BrokerOffer::Unknown(_)), _) => {
                lacking("this region's broker is one of a later meshjoin; upgrade this node")
            }
        }
    }

    /// The broker in use and its address, or why this agent can never use its region's.
    pub fn describe(&self) -> Result<Option<(BrokerKind, Option<SocketAddr>)>, MailError> {
        Ok(self.current()?.map(|(kind, broker)| (kind, broker.address())))
    }

    pub(super) async fn broker(&self) -> Result<Arc<dyn Broker>, MailError> {
        let mut links = self.context.parents.subscribe();
        loop {
            if let Some((_, broker)) = self.current()? {
                return Ok(broker);
            }
            let _ = links.changed().await;
        }
    }

    /// Runs `work`, unless this agent is revoked or the node stops first.
    pub(super) async fn while_member<T>(
        &self,
        work: impl Future<Output = Result<T, MailError>>,
    ) -> Result<T, MailError> {
        let mut record = self.context.state.watch();
        let revoked = record.wait_for(|it| {
            it.role == Some(Role::Agent) && it.parents.iter().any(|parent| parent.has_revoked_us)
        });
        tokio::select! {
            biased;
            () = async { drop(revoked.await) } => Err(MailError::Revoked),
            () = self.context.stopping.cancelled() => Err(MailError::unavailable("the node is stopping")),
            outcome = work => outcome,
        }
    }

    /// Returns once the message is durably stored, waiting for as long as the broker is away.
    pub async fn send(&self, to: Target, body: Bytes) -> Result<(MessageId, FullName), MailError> {
        if body.len() > MAX_MESSAGE_LEN {
            return Err(MailError::TooLarge);
        }
        let id = MessageId::new(self.context.clock.now());
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
        let mut stall = Stall::new(&self.context.problems, "sending");
        self.while_member(async {
            loop {
                let broker = self.broker().await?;
                let home = self.context.state.get().home().map(|it| it.region.clone());
                let to = to.clone().seen_from(
                    &home.ok_or_else(|| MailError::unavailable("this node has not joined"))?,
                );
                match broker.send(id, to.clone(), body.clone()).await {
                    Err(MailError::Unavailable(cause)) => {
                        tracing::debug!("will send {id} again: {cause}");
                        stall.fail(format!("a message cannot be sent yet: {cause}; see `meshjoin status` on the controller"));
                    }
                    outcome => return outcome.map(|()| (id, to)),
                }
                sleep(backoff.next_delay()).await;
            }
        })
        .await
    }

    pub async fn inbox(self: &Arc<Self>) -> Result<Inbox, MailError> {
        let busy = |_| {
            MailError::Refused(Text::new(
                "another reader has this node's inbox open; close that one first",
            ))
        };
        let _turn =
            timeout(READER_PATIENCE, self.reader_turn.clone().lock_owned()).await.map_err(busy)?;
        Ok(Inbox { mailer: self.clone(), reader: None, _turn })
    }
}
