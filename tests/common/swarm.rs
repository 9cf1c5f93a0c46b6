//! Many agents in one process. They run the product's own search, checks and link, and keep
//! their state in memory.

use std::{sync::Arc, time::Duration};

use meshjoin::{Candidate, Clock, Event, HostPort, Role, Secret};
use meshjoin_agent::{
    Context,
    discovery::hub::Hub,
    join::{Joiner, Uplinks},
};
use meshjoin_proto::join::JoinSettings;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;

use super::{Host, raw::new_key};

const PATIENCE: Duration = Duration::from_secs(120);

pub struct Swarm {
    pub agents: Vec<Arc<Context>>,
    settings: JoinSettings,
    hub: Hub<Candidate>,
    events: broadcast::Sender<Event>,
    stopping: CancellationToken,
}

impl Swarm {
    pub fn new(parent: &Host, heartbeat: Duration) -> Self {
        let (mut hub, address) = (Hub::default(), parent.address.parse::<HostPort>().unwrap());
        let settings = JoinSettings {
            role: Role::Agent,
            name: None,
            default_name: "swarm".parse().unwrap(),
            region: None,
            domain: None,
            trust: None,
            secret: parent.token("agent").parse::<Secret>().ok(),
            heartbeat,
            roams: false,
            accept_from: Vec::new(),
            parents: vec![address.clone()],
            probes_on: None,
            has_sources: false,
            is_proxied: Arc::new(|_| false),
        };
        hub.publisher("static").unwrap().replace([(address.to_string(), address.into())].into());
        Self {
            agents: Vec::new(),
            settings,
            hub,
            events: broadcast::Sender::new(1 << 16),
            stopping: CancellationToken::new(),
        }
    }

    pub fn grow(&mut self, count: usize) {
        for _ in 0..count {
            let own =
                Context::new(new_key(), Default::default(), Clock::new(std::time::SystemTime::now));
            let context = Arc::new(Context {
                events: self.events.clone(),
                stopping: self.stopping.child_token(),
                ..own
            });
            let joiner =
                Joiner::new(context.clone(), self.settings.clone(), Default::default(), None, None)
                    .unwrap();
            Uplinks::start(joiner, self.hub.subscribe_all(), watch::Sender::new(false));
            self.agents.push(context);
        }
    }

    /// Waits until every agent has a link, current trust and a certificate.
    pub async fn all_linked(&self) {
        for agent in &self.agents {
            let mut links = agent.parents.subscribe();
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
