//! Starting a node.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use tokio::sync::{broadcast, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Error, Inner, Node, Running, controller::Premises, delivery::Delivery, hook::Hook, remembered,
    reporter,
};
use crate::{
    admin::ControlSocket,
    config::{Config, ConfigError},
    discovery::{Source, hub::Hub, sources, supervise, udp::Prober},
    enroll::{child::Applicant, parent::Registrar},
    gate::Seal,
    identity::Clock,
    link::{Context, Uplinks},
    notices::Notices,
    store::{CertsDir, Holdings, StateDir, blocking},
    trust::TrustError,
};

const EVENT_BUFFER: usize = 1024;

pub struct Builder {
    config: Config,
    sources: Vec<Box<dyn Source>>,
    clock: Clock,
    is_one_shot: bool,
}

impl Builder {
    pub(super) fn new(config: Config) -> Self {
        Self {
            config,
            sources: Vec::new(),
            clock: Clock::new(std::time::SystemTime::now),
            is_one_shot: false,
        }
    }

    /// Adds a discovery source. As with any other, the node then probes only if `multicast` is set.
    pub fn source(mut self, source: impl Source) -> Self {
        self.config.sources.has_custom = true;
        self.sources.push(Box::new(source));
        self
    }

    /// Replaces the system's time of day.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.clock = clock;
        self
    }

    /// For a node that only runs [`Node::join`]: it opens no port, and leaves `on_change` to that.
    pub fn one_shot(mut self) -> Self {
        self.is_one_shot = true;
        self
    }

    pub async fn start(self) -> Result<Node, Error> {
        let Self { config, mut sources, clock, is_one_shot } = self;
        let (config, state, holdings, certs) =
            blocking(move || open_state(config, is_one_shot)).await?;
        let (config, state, holdings) = (Arc::new(config), Arc::new(state), Arc::new(holdings));
        let premises = match config.role().is_controller() {
            true => Some(Premises::open(&config, &state, &holdings, is_one_shot).await?),
            false => None,
        };

        let bind = |address| {
            crate::transport::bind(address).map_err(|source| Error::Listen {
                setting: "http",
                address,
                source,
            })
        };
        let http_listener = config.http.filter(|_| !is_one_shot).map(bind).transpose()?;
        let http = http_listener.as_ref().and_then(|it| it.local_addr().ok());

        let (probing, searching) = watch::channel(false);
        sources.extend(sources::from_config(&config, &state.rosters_path()));
        if config.probes() && remembered::seeks_parent(&config, &holdings.record()) {
            let seal =
                config.join_secret().map(|it| Seal::new(it.key.clone(), config.role().joins_on()));
            sources.push(Box::new(Prober {
                interfaces: config.interface.clone(),
                port: config.discovery_port,
                seal,
                searching,
            }));
        }
        let mut hub = Hub::default();
        let publishers: Result<Vec<_>, _> =
            sources.iter().map(|it| hub.publisher(it.name())).collect();
        let publishers = publishers.map_err(|error| ConfigError::new(error.to_string()))?;

        let (notices, events, stopping) = (
            Arc::new(Notices::default()),
            broadcast::Sender::new(EVENT_BUFFER),
            CancellationToken::new(),
        );
        let hook = Arc::new(Hook::new(
            config.on_change.clone(),
            certs.path.clone(),
            state.clone(),
            notices.clone(),
        ));
        let delivery = Arc::new(Delivery::new(
            state.clone(),
            certs,
            holdings.clone(),
            hook.clone(),
            notices.clone(),
        ));
        let _stop = stopping.clone().drop_guard();
        let tasks = TaskTracker::new();
        let inner = Arc::new(Inner {
            config,
            clock,
            state,
            holdings,
            notices,
            delivery,
            hook,
            hub,
            http,
            is_one_shot,
            events,
            stopping,
            tasks,
            running: OnceLock::new(),
        });
        let node = Node { inner: inner.clone(), _stop };
        for (source, publisher) in sources.into_iter().zip(publishers) {
            inner.spawn(supervise(source, publisher));
        }
        if let Some(listener) = http_listener {
            inner.spawn(crate::admin::http::serve(listener, inner.clone()));
        }
        match inner.launch(premises, probing).await {
            Ok(()) => Ok(node),
            Err(error) => {
                node.shutdown().await;
                Err(error)
            }
        }
    }
}

/// It blocks. Settings are checked before anything is created.
fn open_state(
    config: Config,
    is_one_shot: bool,
) -> Result<(Config, StateDir, Holdings, CertsDir), Error> {
    if !config.state_dir.exists() {
        check(config.clone(), &Default::default(), is_one_shot)?;
    }
    let group = config.certs_group.as_deref().map(super::offline::group_id).transpose()?;
    let state = StateDir::lock(&config.state_dir)?;
    let mut record = state.record()?;
    let config = check(config, &record, is_one_shot)?;
    let key = state.key(&mut record)?;
    let path = std::path::absolute(config.certs_dir()).unwrap_or_else(|_| config.certs_dir());
    let certs = CertsDir { path, group };
    certs.claim(&key.expose_pem())?;
    match group {
        _ if !certs.path.starts_with(state.path()) => record.certs_dir = Some(certs.path.clone()),
        Some(group) => state.let_through(group)?,
        None => {}
    }
    Ok((config, state, Holdings::new(key, record), certs))
}

fn check(
    config: Config,
    record: &crate::store::Record,
    is_one_shot: bool,
) -> Result<Config, ConfigError> {
    let config = remembered::settle(config, record)?;
    let needs_parent = is_one_shot || !config.role().is_controller();
    if needs_parent && !remembered::seeks_parent(&config, record) {
        return Err(remembered::no_secret(&config));
    }
    Ok(config)
}

impl Inner {
    async fn launch(
        self: &Arc<Self>,
        premises: Option<Premises>,
        probing: watch::Sender<bool>,
    ) -> Result<(), Error> {
        match premises {
            None => self.run(None, probing).await?,
            Some(premises) if self.clock.now().is_plausible() => {
                self.run_controller(premises, probing).await?
            }
            Some(premises) => {
                self.notices.set("clock", Some(TrustError::ClockNotSet(self.clock.now())));
                self.spawn(self.clone().await_clock(premises, probing));
            }
        }
        for key in self.config.unused_settings() {
            tracing::warn!("{key} has no effect on an agent; set it on the controller");
        }
        let socket = ControlSocket::bind(self.state.clone())?;
        self.tasks.spawn(socket.serve(self.clone(), self.stopping.clone().cancelled_owned()));
        // It is never dropped halfway, since it holds the state directory while it writes.
        self.tasks.spawn(self.delivery.clone().keep_current(self.stopping.clone()));
        if !self.is_one_shot {
            self.spawn(self.hook.clone().keep_running());
            self.spawn(reporter::report(self.clone()));
        }
        Ok(())
    }

    async fn await_clock(self: Arc<Self>, premises: Premises, probing: watch::Sender<bool>) {
        while !self.clock.now().is_plausible() {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        let failure = self.run_controller(premises, probing).await.err();
        self.notices
            .set("clock", failure.map(|error| format!("the controller could not start: {error}")));
    }

    /// Starts the links, and the search if there is a parent to look for.
    pub(super) async fn run(
        &self,
        registrar: Option<Arc<Registrar>>,
        probing: watch::Sender<bool>,
    ) -> Result<(), Error> {
        let (holdings, notices, clock) =
            (self.holdings.clone(), self.notices.clone(), self.clock.clone());
        let context = Context::new(
            holdings,
            registrar.clone(),
            notices,
            clock,
            self.events.clone(),
            self.stopping.clone(),
            self.tasks.clone(),
        );
        let context = Arc::new(context);
        let post = match self.is_one_shot {
            true => None,
            false => Some(
                crate::broker::Post::start(&context, &self.config, &self.state.nats_path()).await?,
            ),
        };
        let mut uplinks = None;
        if remembered::seeks_parent(&self.config, &self.holdings.record()) {
            let applicant = Applicant::new(
                self.config.clone(),
                self.holdings.clone(),
                registrar,
                remembered::host_label(),
            )?;
            uplinks = Some(Uplinks::start(
                &context,
                Arc::new(applicant),
                self.hub.subscribe_all(),
                probing,
            ));
        } else if !self.config.parent.is_empty()
            && self.config.role() == crate::identity::Role::Region
        {
            self.notices.set(
                "parent",
                Some(format!("parent is set, but {}", remembered::no_secret(&self.config))),
            );
        }
        self.running.get_or_init(|| Running { context, uplinks, post });
        Ok(())
    }
}
