//! Starting the parts that only a controller runs, and what `status` says of them.

use std::{io::ErrorKind, net::SocketAddr, sync::Arc, time::Duration};

use meshjoin_agent::{
    Part,
    link::Channels,
    mail::{BrokerKind, Brokers, Mailer, Outboxes, start_local},
    store::{StoreError, blocking},
};
use meshjoin_controller::{
    Controller, Listener, certified_addresses, keep_global_informed, keep_up, ledger::Ledger,
    mail::MailStore, respond,
};
use meshjoin_proto::{
    control::{ControllerConfig, Inputs, LedgerView, catching_up, merging, startup, tokens},
    gate::Seal,
    identity::{Holder, Identity, Label, Role, Tier, TrustMode},
    ledger::{LedgerError, commit},
    state::NodeState,
    trust::{CaConfig, TrustError},
    wire::{BrokerOffer, Relation},
};
use tokio::{net::TcpListener, sync::watch};

use super::{
    Error, Inner, Operator, Running,
    builder::{RETRY, listen},
    ledger,
    status::ControllerReport,
};
use crate::{
    admin::{CaStatus, ControllerStatus, ParentStatus},
    config::ConfigError,
};

/// A controller's port. It is bound first, so that a fault shows at once.
struct BoundListener {
    /// `None` for a node that only joins.
    socket: Option<TcpListener>,
    address: SocketAddr,
}

/// A controller's broker: for its own messages, and for its links.
struct Mail {
    own: Brokers,
    offer: BrokerOffer,
    channels: Arc<dyn Channels>,
    /// With the built-in broker.
    store: Option<Arc<MailStore>>,
    outboxes: Arc<dyn Outboxes>,
}

impl Inner {
    /// If something is in the way that passes by itself, it goes on trying in the background.
    pub(super) async fn start_controller(
        self: &Arc<Self>,
        probing: watch::Sender<bool>,
    ) -> Result<(), Error> {
        let mut listener = BoundListener { socket: None, address: self.config.listen_address() };
        if self.try_controller(&mut listener, &probing).await? {
            return Ok(());
        }
        let this = self.clone();
        self.context.spawn_essential(async move {
            loop {
                tokio::time::sleep(RETRY).await;
                match this.try_controller(&mut listener, &probing).await {
                    Ok(true) => return,
                    Ok(false) => {}
                    Err(error) => this
                        .context
                        .problems
                        .set(Part::Start, Some(format!("the controller cannot start: {error}"))),
                }
            }
        });
        Ok(())
    }

    /// Returns false if its address is not up, its clock is not set or PostgreSQL is away.
    async fn try_controller(
        self: &Arc<Self>,
        listener: &mut BoundListener,
        probing: &watch::Sender<bool>,
    ) -> Result<bool, Error> {
        let obstacle = match self.run_controller(listener, probing.clone()).await {
            Ok(()) => None,
            Err(unset @ Error::Trust(TrustError::ClockNotSet(_))) => Some(unset),
            Err(absent) if absent.is_absent_address() => Some(absent),
            Err(away @ Error::Ledger(LedgerError::Unavailable(_))) if self.config.is_replica() => {
                Some(away)
            }
            Err(error) => return Err(error),
        };
        self.context.problems.set(Part::Start, obstacle.as_ref());
        Ok(obstacle.is_none())
    }

    async fn run_controller(
        self: &Arc<Self>,
        listener: &mut BoundListener,
        probing: watch::Sender<bool>,
    ) -> Result<(), Error> {
        let Self { config, context, .. } = &**self;
        if listener.socket.is_none() && !self.is_one_shot {
            let (socket, address) = listen("listen", listener.address)?;
            *listener = BoundListener { socket: Some(socket), address };
        }
        let own = Arc::new(self.controller_config(listener.address).await?);
        let at =
            Inputs { config: own.clone(), state: context.state.get(), now: context.clock.now() };
        let (is_new, settings, dir, clock) =
            (at.state.bundle.is_none(), config.clone(), self.dir.clone(), context.clock.clone());
        let (opened, started) = blocking(move || {
            let mut opened = ledger::open(&settings, &dir, &at, clock)?;
            if !at.now.is_plausible() {
                return Err(Error::from(TrustError::ClockNotSet(at.now)));
            }
            let at = Inputs { now: opened.clock.now(), ..at };
            let started = commit(&mut *opened.database, None, |txn| startup::start(txn, &at))?;
            Ok((opened, started))
        })
        .await?;
        context.state.apply(started.value).await;
        match self.delivery.flush().await {
            // A region that already exists is better served from memory than not at all.
            Err(StoreError::Io { source, .. })
                if source.kind() == ErrorKind::StorageFull && !is_new => {}
            written => written?,
        }
        let ledger = Ledger::start(
            opened.database,
            started.cache,
            own.clone(),
            context.state.clone(),
            opened.clock,
        )?;
        let start = async {
            let controller = Controller::new(context.clone(), ledger.clone())?;
            // Before the broker, which would return all mail for the regions that it has not heard of.
            #[cfg(feature = "postgres")]
            if let Some(server) = opened.server.filter(|_| !self.is_one_shot) {
                context.spawn_essential(
                    meshjoin_controller::replicas::join(controller.clone(), server).await,
                );
            }
            self.start_parts(&controller, probing).await.map(|mail| (controller, mail))
        };
        let (controller, mail) = match start.await {
            Ok(parts) => parts,
            Err(error) => {
                ledger.close().await;
                return Err(error);
            }
        };
        controller.commands.get_or_init(|| Arc::downgrade(self) as _);
        let Some((socket, (broker, channels))) = listener.socket.take().zip(mail) else {
            return Ok(());
        };

        if config.multicast != Some(false) {
            let (interfaces, problems) = (config.interface.clone(), context.problems.clone());
            context.spawn_essential(
                respond(ledger, interfaces, config.discovery_port, own.listener, problems).await,
            );
        }
        let balancers = config.proxy_protocol_from.clone();
        context.spawn_essential(
            Arc::new(Listener { controller: controller.clone(), balancers, broker, channels })
                .accept(socket),
        );
        if own.role == Role::Region {
            context.spawn_essential(keep_global_informed(controller.clone()));
        }
        context.spawn_essential(keep_up(controller));
        tracing::info!(
            "{} controller {} is listening on {}",
            own.role,
            own.ca.identity.full_name(),
            own.listener
        );
        if is_new && config.secrets.agent.is_none() {
            tracing::info!("to let agents join, read their secret with `meshjoin token show`");
        }
        Ok(())
    }

    /// Starts the broker and the uplinks. Returns what the listener needs.
    async fn start_parts(
        &self,
        controller: &Arc<Controller>,
        probing: watch::Sender<bool>,
    ) -> Result<Option<(BrokerOffer, Arc<dyn Channels>)>, Error> {
        let ledger = &controller.ledger;
        let mail = if self.is_one_shot { None } else { Some(self.start_broker(ledger).await?) };
        let (for_links, store) = (
            mail.as_ref().map(|it| (it.offer, it.channels.clone())),
            mail.as_ref().and_then(|it| it.store.clone()),
        );
        let uplinks = self.start_uplinks(
            Some(controller.clone()),
            mail.as_ref().map(|it| it.channels.clone()),
            probing,
        )?;
        let outboxes = mail.as_ref().map(|it| it.outboxes.clone());
        let mailer = mail.map(|it| Mailer::new(self.context.clone(), it.own).into());
        let operator = Some(Operator {
            controller: controller.clone(),
            store,
            outboxes,
            remote: None,
            delivery: Arc::downgrade(&self.delivery),
            config: self.config.clone(),
        });
        self.running.get_or_init(|| Running { uplinks, mailer, operator });
        Ok(for_links)
    }

    async fn start_broker(&self, ledger: &Ledger) -> Result<Mail, Error> {
        let Self { config, context, .. } = self;
        #[cfg(feature = "nats")]
        if config.broker == BrokerKind::Nats {
            let settings = meshjoin_nats::Settings {
                folder: self.dir.nats_path(),
                client_port: config.nats_port,
                bridge_port: config.nats_bridge_port,
            };
            let meshjoin_nats::Running { broker, offer, channels, outboxes } =
                meshjoin_nats::start(context, ledger.clone(), &settings).await?;
            tracing::info!(
                "NATS cannot report storage per sender, so the quota pass leaves it alone; each inbox has its own limit"
            );
            return Ok(Mail {
                own: Brokers::Own(BrokerKind::Nats, broker),
                offer,
                channels,
                store: None,
                outboxes,
            });
        }
        let store = meshjoin_controller::mail::start(context, ledger.clone(), config.storage_check);
        let own = Brokers::Own(BrokerKind::Builtin, start_local(context, store.clone()));
        Ok(Mail {
            own,
            offer: BrokerOffer::Builtin,
            channels: store.clone(),
            outboxes: store.clone(),
            store: Some(store),
        })
    }

    async fn controller_config(
        &self,
        listener: SocketAddr,
    ) -> Result<ControllerConfig, ConfigError> {
        let config = &self.config;
        let names = config.name.clone().zip(config.region.clone());
        let (name, region) =
            names.ok_or_else(|| ConfigError::new("a controller needs a name and a region"))?;
        let seal = |&tier| Some(Seal::new(config.secrets.get(tier)?.key.clone(), tier));
        Ok(ControllerConfig {
            ca: CaConfig {
                identity: Identity {
                    holder: Holder::Controller,
                    name,
                    region,
                    domain: config.domain.clone().unwrap_or_default(),
                },

                trust: config.trust.unwrap_or(TrustMode::RegionalCa),
                addresses: certified_addresses(listener, &config.advertise).await,
                certificate_lifetime: config.certificate_lifetime,
                ca_lifetime: config.ca_lifetime,
            },
            role: config.role(),
            listener,
            advertised: config.advertise.clone(),
            secrets: config.role().admits().iter().filter_map(seal).collect(),
            heartbeat: config.heartbeat,
            forget_after: config.forget_after,
            storage_limit: config.storage_limit,
            global_may: config.global_may,
            accept_from: config.accept_from.clone(),
        })
    }

    pub(super) fn operator(&self) -> Result<Operator, Error> {
        self.running()?.operator.clone().ok_or(Error::NotController)
    }

    fn controller(&self) -> Option<&Controller> {
        Some(&self.running.get()?.operator.as_ref()?.controller)
    }

    /// The regions and peers that have dialled in.
    pub(super) fn linked_controllers(&self) -> Vec<(Tier, ParentStatus)> {
        let links = self.controller().into_iter().flat_map(|it| it.links.controllers());
        links
            .map(|it| {
                (
                    it.tier,
                    ParentStatus {
                        name: it.node.clone(),
                        region: it.name.clone(),
                        address: it.address.into(),
                        latency_ms: it.latency_ms(),
                    },
                )
            })
            .collect()
    }

    pub(super) fn controller_report(&self) -> Option<ControllerReport> {
        let controller @ Controller { ledger, .. } = self.controller()?;
        let (view, state, fault) = (ledger.view(), self.context.state.get(), ledger.fault());
        let authority = &view.authority;
        let disputed = state.bundle.iter().flat_map(|it| it.disputed_names()).map(|name| {
            format!("two regions claim the name {name}, and the second claimant is refused here; run `meshjoin forget --region {name}` on the global of the wrong one")
        });

        Some(ControllerReport {
            status: ControllerStatus {
                listen: ledger.config().listener,
                members: view.cache.members,
                online: controller.count_online(),
                region_id: Some(authority.statement().root()),
                needs_backup: authority.facts().needs_backup,
                regions_without_backup: regions_without_backup(&state).cloned().collect(),
                replicas: state.replicas().iter().map(|it| it.name.clone()).collect(),
                ca: authority.ca_not_after().map(|not_after| CaStatus {
                    number: authority.newest_ca() as usize,
                    not_after,
                }),
            },
            can_admit: fault.is_none() && authority.stop().is_none(),
            problems: fault
                .iter()
                .map(ToString::to_string)
                .chain(disputed)
                .chain(recovery_problems(&view, &ledger.inputs()))
                .chain(naming_problems(&view, &ledger.inputs()))
                .collect(),
            reminders: reminders(&view, &state),
        })
    }

    pub(super) async fn close_ledger(&self) {
        if let Some(Controller { ledger, .. }) = self.controller() {
            ledger.store_clock().await;
            ledger.close().await;
        }
    }
}

/// A global's own regions that have members and no backup.
fn regions_without_backup(state: &NodeState) -> impl Iterator<Item = &Label> {
    let children = state
        .home()
        .into_iter()
        .flat_map(|it| it.introduced())
        .filter(|(_, it)| it.relation == Relation::Child);
    children
        .map(|(name, _)| name)
        .filter(|name| state.held(name).is_some_and(|it| it.statement.facts().needs_backup))
}

fn reminders(view: &LedgerView, state: &NodeState) -> Vec<String> {
    const HOW: &str = "`meshjoin secret new --output backup.key`, then `meshjoin backup FILE --key-file backup.key`";
    let (authority, mut problems) = (&view.authority, Vec::new());
    if authority.stop().is_some() {
        return problems;
    }
    problems.extend(authority.facts().needs_backup.then(|| format!("this region has members and no backup; take one, once, with {HOW}, and keep both elsewhere")));
    problems.extend((view.cache.pending > 0).then(|| format!("{} waiting for approval; `meshjoin members` lists them, `meshjoin audit NAME` says why, and `meshjoin approve NAME` lets one in", view.cache.pending)));
    let regions: Vec<_> = regions_without_backup(state).map(Label::as_str).collect();
    problems.extend((!regions.is_empty()).then(|| {
        format!(
            "these regions have members and no backup: {}; on the controller of each, run {HOW}",
            regions.join(", ")
        )
    }));
    problems
}

fn recovery_problems(view: &LedgerView, at: &Inputs) -> Vec<String> {
    let authority = &view.authority;
    if let Some(stop) = authority.stop() {
        return vec![stop.to_string()];
    }
    let mut problems = Vec::from_iter(
        authority
            .catch_up()
            .map(|_| format!("this controller admits nobody yet: {}", catching_up::refusal())),
    );
    const RIVAL: &str = "a node holds a statement of this region that this controller never made or has lost, by a key that it does not believe; if members stay away, or one that you have revoked is back, stop this controller and run `meshjoin restore --stolen` here";
    let has_met_rival = authority.has_met_rival(at.now, merging::RIVAL_SHOWN_FOR);
    problems.extend(has_met_rival.then(|| RIVAL.into()));
    const MISLED: &str = "this controller took in lost history from a CA before it heard that the CA may be stolen; if `members`, `service list` or `names` show a change that is not yours, stop it and run `meshjoin restore --stolen` here";
    problems.extend(authority.was_misled(at.now).then(|| MISLED.into()));
    problems.extend(tokens::suspended(view, &at.config).map(|(tier, is_set)| {
        let step = if is_set { format!("put a new one in discovery_secret_{tier}, and restart") } else { format!("run `meshjoin token rotate --tier {tier}`") };
        format!("the {tier} secret is suspended, since it may be in other hands, so whoever joins with it waits for `approve`; {step}")
    }));
    problems
}

fn naming_problems(view: &LedgerView, at: &Inputs) -> Vec<String> {
    const NOTICE: Duration = Duration::from_secs(30 * 24 * 3600);
    let endorsement = view.authority.facts().root.as_ref().and_then(|it| it.endorsement.as_ref());
    let expiring = endorsement.filter(|it| at.now + NOTICE > it.not_after).map(|it| {
        format!("the organisation's chain for the root is valid until {}; have `meshjoin root request` signed again, and run `meshjoin root install`", it.not_after)
    });
    let is_endorsed = at
        .state
        .bundle
        .as_ref()
        .and_then(|it| it.top()?.facts().root.as_ref()?.endorsed_at())
        .is_some();
    let is_lost =
        view.authority.endorsement_lost_at().is_some_and(|it| at.now.distance(it) < NOTICE);
    let step = "on the global or, with none, here, have `meshjoin root request` signed, and run `meshjoin root install`";
    let lost = (is_lost && !is_endorsed).then(|| {
        format!(
            "the root has changed, and your organisation's CA has not signed the new one; {step}"
        )
    });
    expiring.into_iter().chain(lost).collect()
}
