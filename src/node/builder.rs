//! Starting a node.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use meshjoin_agent::{
    Clock, Context,
    discovery::{Source, hub::Hub, sources, supervise, udp::Prober},
    hook::{Hook, Runner},
    join::{Joiner, OwnRegion, Uplinks},
    link::Channels,
    mail::{Brokers, Mailer},
    store::{CertsDir, Delivery, StateDir, StoreError, blocking},
};
use meshjoin_proto::{
    gate::Seal,
    identity::{PrivateKey, Role},
    join::JoinSettings,
    state::StoredState,
    trust::Leaf,
};
use tokio::{net::TcpListener, sync::watch};

use super::{Error, Inner, Node, Running, remembered, reporter};
use crate::{
    admin::ControlSocket,
    config::{Config, ConfigError, secret_variables},
};

pub(super) const RETRY: Duration = Duration::from_secs(1);

/// A node that is about to start.
pub struct Builder {
    config: Config,
    sources: Vec<Box<dyn Source>>,
    clock: Clock,
    is_one_shot: bool,
    guard: Option<Vec<String>>,
}

impl Builder {
    pub(super) fn new(config: Config) -> Self {
        Self {
            config,
            sources: Vec::new(),
            clock: Clock::new(std::time::SystemTime::now),
            is_one_shot: false,
            guard: None,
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

    /// See [`Runner::guard`].
    pub(crate) fn guard(mut self, guard: Option<Vec<String>>) -> Self {
        self.guard = guard;
        self
    }

    /// See [`Node::start`].
    pub async fn start(self) -> Result<Node, Error> {
        let Self { config, mut sources, clock, is_one_shot, guard } = self;
        let Opened { config, dir, key, record, certs, leaf } =
            blocking(move || open_state(config, is_one_shot)).await?;
        let (probing, searching) = watch::channel(false);
        sources.extend(sources::from_settings(
            &config.parent,
            &config.sources,
            config.proxy.as_ref(),
            &dir.rosters_path(),
        ));
        if config.probes() && remembered::may_get_parent(&config, &record) {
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

        let context = Context {
            without_files: config.services_without_files(),
            ..Context::new(key, record, clock)
        };
        let (context, dir) = (Arc::new(context), Arc::new(dir));
        let runner = Runner {
            secret_variables: secret_variables(),
            guard,
            tasks: context.tasks.clone(),
            stopping: context.stopping.clone(),
        };
        let hook = Arc::new(Hook::new(
            config.on_change.clone(),
            config.on_change_interval,
            certs,
            runner,
            dir.clone(),
            context.problems.clone(),
        ));
        let delivery = Arc::new(Delivery::new(
            context.clone(),
            dir.clone(),
            hook.clone(),
            config.certs_formats.clone(),
            &config.service,
            leaf,
        ));
        let _stop = context.stopping.clone().drop_guard();
        let (http, dns, running) = Default::default();
        let inner = Inner {
            config: config.into(),
            context,
            dir,
            delivery,
            hook,
            hub,
            http,
            #[cfg(feature = "http")]
            page: Default::default(),
            dns,
            is_one_shot,
            running,
        };
        let node = Node { inner: inner.into(), _stop };
        for (source, publisher) in sources.into_iter().zip(publishers) {
            node.inner.context.spawn_essential(supervise(source, publisher));
        }
        match node.inner.launch(probing).await {
            Ok(()) => Ok(node),
            Err(error) => {
                node.shutdown().await;
                Err(error)
            }
        }
    }
}

struct Opened {
    config: Config,
    dir: StateDir,
    key: PrivateKey,
    record: StoredState,
    certs: CertsDir,
    /// The one in the certificate files.
    leaf: Option<Leaf>,
}

/// It blocks. Settings are checked before anything is created.
fn open_state(config: Config, is_one_shot: bool) -> Result<Opened, Error> {
    if !config.state_dir.exists() {
        check(config.clone(), &Default::default(), is_one_shot)?;
    }
    let group = config.certs_group.as_deref().map(super::offline::group_id).transpose()?;
    let state = StateDir::lock(&config.state_dir)?;
    let mut record = state.record()?;
    let mut config = check(config, &record.clone().confirmed(), is_one_shot)?;
    if record.is_unconfirmed() && remembered::contradicts(&config, &record) {
        tracing::info!("dropping the region that a failed join had left");
        state.wipe()?;
        record = Default::default();
    }
    let key = state.key(&mut record)?;
    let is_new = record.role.is_none() || record.is_unconfirmed();
    let is_provisional =
        is_new && is_one_shot && config.role().is_controller() && !config.is_replica();
    if std::mem::replace(&mut record.is_provisional, is_provisional) != is_provisional {
        state.save(&record)?;
    }
    let path = std::path::absolute(config.certs_dir()).unwrap_or_else(|_| config.certs_dir());
    let certs = CertsDir { path, group, user: None };
    let is_inside = certs.path.starts_with(state.path());
    if !is_inside {
        certs.claim(&record)?;
        record.certs_dir = Some(certs.path.clone());
    }
    let known = record.service_dirs.clone();
    record.service_dirs.retain(|it| it.exists());
    for dir in config.service.values_mut().filter_map(|it| it.dir.as_mut()) {
        *dir = std::path::absolute(&*dir).map_err(StoreError::io("find", dir))?;
        CertsDir { path: dir.clone(), ..certs.clone() }.claim(&record)?;
        record.service_dirs.extend((!record.service_dirs.contains(dir)).then(|| dir.clone()));
    }
    // A key that has been on disk is replaced.
    let without_files = config.services_without_files();
    let stored_keys =
        record.services.extract_if(.., |name, _| without_files.contains(name)).count();
    if record.service_dirs != known || stored_keys > 0 {
        state.save(&record)?;
    }
    state.let_through(group.filter(|_| is_inside))?;
    let leaf = record.leaf.as_ref().and_then(|_| certs.leaf());
    Ok(Opened { config, dir: state, key, record, certs, leaf })
}

fn check(config: Config, record: &StoredState, is_one_shot: bool) -> Result<Config, ConfigError> {
    let config = remembered::settle(config, record)?;
    let needs_parent = is_one_shot || !config.role().is_controller();
    if needs_parent && !remembered::seeks_parent(&config, record) {
        return Err(remembered::no_secret(&config, record));
    }
    Ok(config)
}

impl Inner {
    async fn launch(self: &Arc<Self>, probing: watch::Sender<bool>) -> Result<(), Error> {
        let context = &self.context;
        #[cfg(feature = "http")]
        self.start_http()?;
        #[cfg(feature = "dns")]
        self.start_dns()?;
        match self.config.role() {
            Role::Agent => self.start_agent(probing)?,
            #[cfg(feature = "controller")]
            _ => self.start_controller(probing).await?,
            #[cfg(not(feature = "controller"))]
            _ => return Err(Error::NotController),
        }
        for key in self.config.unused_settings() {
            tracing::warn!("{key} has no effect on an agent; set it on the controller");
        }
        #[cfg(feature = "workload")]
        if let Some(path) = self.config.workload_socket.as_ref().filter(|_| !self.is_one_shot) {
            crate::workload::start(path, context, self.clone()).await?;
        }
        let socket = ControlSocket::bind(self.dir.clone())?;
        context.spawn_to_its_end(
            socket.serve(self.clone(), context.stopping.clone().cancelled_owned()),
        );
        // It is never dropped halfway, since it holds the state directory while it writes.
        context.spawn_to_its_end(self.delivery.clone().keep_current());
        if !self.is_one_shot {
            let (this, has_file) =
                (self.clone(), self.config.role().is_controller() && !self.config.is_replica());
            context.spawn_to_its_end(
                self.delivery.clone().mend(move || has_file && this.running().is_ok()),
            );
            for hook in self.delivery.services.hooks().chain([&self.hook]) {
                context.spawn_essential(hook.clone().keep_running());
            }
            context.spawn_essential(reporter::report(self.clone()));
        }
        Ok(())
    }

    fn start_agent(&self, probing: watch::Sender<bool>) -> Result<(), Error> {
        #[cfg(feature = "nats")]
        let connect_nats = Some(meshjoin_nats::connect as _);
        #[cfg(not(feature = "nats"))]
        let connect_nats = None;
        let (builtin, channels) =
            (!self.is_one_shot).then(|| meshjoin_agent::mail::connect(&self.context)).unzip();
        let mailer = builtin.map(|builtin| {
            Mailer::new(self.context.clone(), Brokers::Offered { builtin, connect_nats }).into()
        });
        let uplinks = self.start_uplinks(None, channels, probing)?;
        self.running.get_or_init(|| Running {
            uplinks,
            mailer,
            #[cfg(feature = "controller")]
            operator: None,
        });
        Ok(())
    }

    /// Runs `try_start` now and, if the address is not up yet, goes on trying in the background.
    pub(super) fn start_port(
        self: &Arc<Self>,
        setting: &'static str,
        try_start: impl Fn(&Arc<Self>) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let this = self.clone();
        let attempt = move || {
            let outcome = try_start(&this);
            this.context.problems.set(setting, outcome.as_ref().err());
            outcome
        };
        match attempt() {
            Err(error) if error.is_absent_address() => self.context.spawn_essential(async move {
                while attempt().is_err() {
                    tokio::time::sleep(RETRY).await;
                }
            }),
            outcome => outcome?,
        }
        Ok(())
    }

    /// Starts the search. It idles while there is no parent to look for, which lost history can change.
    pub(super) fn start_uplinks(
        &self,
        region: Option<Arc<dyn OwnRegion>>,
        channels: Option<Arc<dyn Channels>>,
        probing: watch::Sender<bool>,
    ) -> Result<Uplinks, Error> {
        let (config, proxy) = (&self.config, self.config.proxy.clone());
        if !remembered::may_get_parent(config, &self.context.state.get())
            && !config.parent.is_empty()
            && config.role() == Role::Region
        {
            let fault = remembered::no_secret(config, &Default::default());
            self.context.problems.set("parent", Some(format!("parent is set, but {fault}")));
        }
        let settings = JoinSettings {
            role: config.role(),
            name: config.name.clone(),
            default_name: remembered::host_label(),
            region: config.region.clone(),
            domain: config.domain.clone(),
            trust: config.trust,
            secret: config.join_secret().cloned(),
            heartbeat: config.heartbeat,
            roams: config.roam,
            accept_from: config.accept_from.clone(),
            parents: config.parent.clone(),
            probes_on: config.probes().then_some(config.discovery_port),
            has_sources: config.sources.any(),
            is_proxied: Arc::new(move |address| {
                proxy.as_ref().is_some_and(|it| it.serves(address))
            }),
        };
        let joiner = Joiner::new(
            self.context.clone(),
            settings,
            (config.discovery_scope(), self.hub.clone()),
            region,
            channels,
        )?;
        Ok(Uplinks::start(joiner, self.hub.subscribe_all(), probing))
    }
}

/// Also returns the address, in which a port of 0 has been replaced.
pub(super) fn listen(
    setting: &'static str,
    address: SocketAddr,
) -> Result<(TcpListener, SocketAddr), Error> {
    let bound = meshjoin_agent::transport::bind(address)
        .and_then(|it| it.local_addr().map(|address| (it, address)));
    bound.map_err(|source| Error::Listen { setting, address, source })
}
