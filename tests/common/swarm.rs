//! Many agents in one process. They run the product's own search, checks and link, and keep
//! their state in memory.

use std::{sync::Arc, time::Duration};

use meshjoin::{
    Clock, Config, Event, HostPort, Secret,
    discovery::{Candidate, hub::Hub},
    enroll::child::Applicant,
    link::{Context, Uplinks},
    store::Holdings,
};
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;

use super::{Host, raw::new_key};

const PATIENCE: Duration = Duration::from_secs(120);

pub struct Swarm {
    pub agents: Vec<Arc<Context>>,
    config: Arc<Config>,
    hub: Hub<Candidate>,
    events: broadcast::Sender<Event>,
    stopping: CancellationToken,
}

impl Swarm {
    pub fn new(parent: &Host, heartbeat: Duration) -> Self {
        let (mut config, mut hub, address) =
            (Config::new(""), Hub::default(), parent.address.parse::<HostPort>().unwrap());
        (config.secrets.agent, config.heartbeat) =
            (parent.token("agent").parse::<Secret>().ok(), heartbeat);
        config.parent = vec![address.clone()];
        hub.publisher("static").unwrap().replace([(address.to_string(), address.into())].into());
        Self {
            agents: Vec::new(),
            config: Arc::new(config),
            hub,
            events: broadcast::Sender::new(1 << 16),
            stopping: CancellationToken::new(),
        }
    }

    pub fn grow(&mut self, count: usize) {
        for _ in 0..count {
            let (holdings, clock) = (
                Arc::new(Holdings::new(new_key(), Default::default())),
                Clock::new(std::time::SystemTime::now),
            );
            let applicant = Applicant::new(
                self.config.clone(),
                holdings.clone(),
                None,
                "swarm".parse().unwrap(),
            )
            .unwrap();
            let context = Context::new(
                holdings,
                None,
                Arc::default(),
                clock,
                self.events.clone(),
                self.stopping.child_token(),
                Default::default(),
            );
            let context = Arc::new(context);
            Uplinks::start(
                &context,
                Arc::new(applicant),
                self.hub.subscribe_all(),
                watch::Sender::new(false),
            );
            self.agents.push(context);
        }
    }

    /// Waits until every agent has a link, current trust and a certificate.
    pub async fn all_linked(&self) {
        for agent in &self.agents {
            let mut links = agent.dialled.subscribe();
            let linked = links.wait_for(|it| it.values().any(|link| link.is_settled));
            drop(tokio::time::timeout(PATIENCE, linked).await.expect("an agent never linked"));
        }
    }

    /// Call it without having yielded since the parent went away.
    pub async fn all_linked_again(&self) {
        let mut events = self.events.subscribe();
        for _ in &self.agents {
            while !matches!(
                tokio::time::timeout(PATIENCE, events.recv()).await.unwrap(),
                Ok(Event::Linked { .. })
            ) {}
        }
        self.all_linked().await;
    }
}

impl Drop for Swarm {
    fn drop(&mut self) {
        self.stopping.cancel();
    }
}
