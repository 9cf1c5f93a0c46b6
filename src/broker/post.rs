//! A node's messages, whichever broker its region uses.

use std::{
    net::SocketAddr,
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};

use super::{Broker, Inbox, builtin, nats, stall::Stall};
use crate::{
    config::{BrokerKind, Config},
    discovery::Backoff,
    identity::{FullName, Role, Target, Text},
    link::Context,
    wire::{BrokerOffer, MAX_MESSAGE_LEN, MailError, MessageId},
};

/// How long a reader that is just closing may take.
const READER_PATIENCE: Duration = Duration::from_secs(3);

enum Side {
    Controller {
        broker: Arc<dyn Broker>,
        office: Option<Arc<builtin::Office>>,
    },
    /// The join reply says which of the two to use.
    Agent {
        builtin: Arc<dyn Broker>,
        nats: OnceLock<Arc<dyn Broker>>,
    },
}

pub struct Post {
    context: Arc<Context>,
    side: Side,
    reader_turn: Arc<Mutex<()>>,
}

impl Post {
    /// Call it before any link is made. `folder` is for the NATS server's files.
    pub async fn start(
        context: &Arc<Context>,
        config: &Config,
        folder: &Path,
    ) -> Result<Arc<Self>, nats::NatsError> {
        let side = match (&context.registrar, config.broker) {
            (None, _) => Side::Agent { builtin: builtin::connect(context), nats: OnceLock::new() },
            (Some(registrar), BrokerKind::Builtin) => {
                let (broker, office) = builtin::start(context, registrar.clone(), config);
                Side::Controller { broker, office: Some(office) }
            }
            (Some(registrar), BrokerKind::Nats) => {
                let (broker, offer) =
                    nats::start(context, registrar.clone(), config, folder).await?;
                registrar.broker.get_or_init(|| offer);
                tracing::info!(
                    "NATS cannot report storage per sender, so the quota pass leaves it alone; each inbox has its own limit"
                );
                Side::Controller { broker, office: None }
            }
        };
        Ok(Arc::new(Self { context: context.clone(), side, reader_turn: Arc::default() }))
    }

    /// The built-in broker's store, on a controller that runs it.
    pub fn office(&self) -> Option<&Arc<builtin::Office>> {
        match &self.side {
            Side::Controller { office, .. } => office.as_ref(),
            Side::Agent { .. } => None,
        }
    }

    /// `None` while an agent has no link to tell it.
    fn current(&self) -> Option<(BrokerKind, Arc<dyn Broker>)> {
        Some(match &self.side {
            Side::Controller { broker, office } => (
                if office.is_some() { BrokerKind::Builtin } else { BrokerKind::Nats },
                broker.clone(),
            ),
            Side::Agent { builtin, nats } => {
                let offer = self.context.dialled.borrow().values().next()?.broker;
                match offer {
                    BrokerOffer::Unknown(_) => return None,
                    BrokerOffer::Builtin => (BrokerKind::Builtin, builtin.clone()),
                    BrokerOffer::Nats { .. } => (
                        BrokerKind::Nats,
                        nats.get_or_init(|| nats::connect(&self.context)).clone(),
                    ),
                }
            }
        })
    }

    pub fn describe(&self) -> Option<(BrokerKind, Option<SocketAddr>)> {
        self.current().map(|(kind, broker)| (kind, broker.address()))
    }

    pub(super) async fn broker(&self) -> Arc<dyn Broker> {
        let mut links = self.context.dialled.subscribe();
        loop {
            if let Some((_, broker)) = self.current() {
                return broker;
            }
            let _ = links.changed().await;
        }
    }

    /// Runs `work`, unless this agent is revoked or the node stops first.
    pub(super) async fn while_member<T>(
        &self,
        work: impl Future<Output = Result<T, MailError>>,
    ) -> Result<T, MailError> {
        let mut record = self.context.holdings.watch();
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
        let mut stall = Stall::new(&self.context.notices, "sending");
        self.while_member(async {
            loop {
                let broker = self.broker().await;
                let home = self.context.holdings.record().home().map(|it| it.region.clone());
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
        Ok(Inbox { post: self.clone(), reader: None, _turn })
    }
}
