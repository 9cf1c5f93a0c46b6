//! Starts a controller's two servers, and the work that it does on them.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use meshjoin_agent::{Context, mail::stall::QUIET_FOR, store::blocking};
use meshjoin_controller::ledger::Ledger;
use meshjoin_proto::{
    identity::{PublicKey, Role},
    trust::{Leaf, Statement},
    wire::{BrokerOffer, MailError},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    NatsError, Settings,
    bridge::Bridge,
    bridge_plan::{self, BridgeAccount},
    control::Control,
    disk, forwarder, handler,
    member_index::MemberIndex,
    neighbours::Neighbours,
    plan::Plan,
    ports::{Settled, Wishes},
    program::{Program, Version},
    region_plan,
    replies::Replies,
    senders::Serving,
    store::{MailStore, Queues},
    streams::Streams,
    supervisor::{Supervisor, local},
    tasks::publish,
    topics,
};
use crate::{
    connection::{Connection, Endpoint},
    layout::{Queue, RELOADED, REQUESTS},
};

/// Another program can take a free port before the server binds it.
const PORT_ATTEMPTS: u32 = 3;
const MAX_WAITING_REQUESTS: usize = 64;
const REDIAL: Duration = Duration::from_millis(100);

pub(super) struct Service {
    context: Arc<Context>,
    ledger: Ledger,
    version: Version,
    /// Of the region's server.
    control: Arc<Control>,
    folder: PathBuf,
    storage_limit: u64,
    listen: SocketAddr,
    pub neighbours: Arc<Neighbours>,
    pub serving: Arc<Serving>,
    index: watch::Sender<Arc<MemberIndex>>,
    queues: watch::Sender<Queues>,
    accounts: watch::Sender<BTreeSet<BridgeAccount>>,
    bridge_server: watch::Receiver<Option<SocketAddr>>,
    /// Newest first, each with the region's fresh start at the time.
    own_keys: parking_lot::Mutex<Vec<(PublicKey, PublicKey)>>,
}

impl Service {
    pub async fn start(
        context: &Arc<Context>,
        ledger: Ledger,
        settings: &Settings,
    ) -> Result<Arc<Self>, NatsError> {
        let folder = &*settings.folder;
        let program = Program::installed().await?;
        if !program.version.can_sync_each_write() {
            tracing::warn!(
                "this nats-server confirms a message before it is synced to disk, so a power loss can lose the latest; 2.10 or later syncs first"
            );
        }
        let mut region = Supervisor::new(context, "nats-server", &program, folder.join("region"));
        let mut bridge =
            Supervisor::new(context, "the bridge's nats-server", &program, folder.join("bridge"));
        let wishes = Wishes {
            ip: ledger.config().listener.ip(),
            client_port: settings.client_port,
            bridge_port: settings.bridge_port,
            takes_bridges: ledger.config().role == Role::Global,
        };
        let index =
            MemberIndex::read(&ledger).await.map_err(|error| NatsError(error.to_string()))?;
        let (index, mut attempts) = (Arc::new(index), 1);
        let service = loop {
            unless_full(folder, region.await_vacancy().await).await?;
            unless_full(folder, bridge.await_vacancy().await).await?;
            let path = folder.to_owned();
            let settled = blocking(move || Settled::choose(&path, wishes)).await?;
            let path = folder.to_owned();
            unless_full(folder, blocking(move || settled.save(&path)).await).await?;

            let service = Arc::new(Self {
                context: context.clone(),
                ledger: ledger.clone(),
                version: program.version,
                control: region.control.clone(),
                folder: folder.join("region"),
                storage_limit: ledger.config().storage_limit,
                listen: SocketAddr::new(wishes.ip, settled.client_port),
                neighbours: Arc::new(Neighbours {
                    context: context.clone(),
                    settled,
                    known: Default::default(),
                }),
                index: watch::Sender::new(index.clone()),
                queues: Default::default(),
                accounts: Default::default(),
                bridge_server: bridge.address.subscribe(),
                own_keys: Default::default(),
                serving: Arc::default(),
            });
            let launched = service.launch(&mut region, &mut bridge).await;
            let Err(error) = unless_full(folder, launched).await else {
                break service;
            };
            region.stop().await;
            if attempts == PORT_ATTEMPTS {
                return Err(error);
            }
            attempts += 1;
        };

        let region_plans = watch::Sender::new(service.region_plan());
        let bridge_plans = watch::Sender::new(service.bridge_plan());
        region.keep(region_plans.subscribe());
        bridge.keep(bridge_plans.subscribe());
        context.spawn_essential(MemberIndex::follow(ledger, service.index.clone()));
        context.spawn_essential(service.clone().keep_planning(region_plans, bridge_plans));
        context.spawn_essential(service.clone().keep_serving());
        context.spawn_essential(topics::keep_repeating(context.clone(), service.endpoint()));
        Ok(service)
    }

    async fn launch(
        &self,
        region: &mut Supervisor,
        bridge: &mut Supervisor,
    ) -> Result<(), NatsError> {
        for (server, plan) in [(region, self.region_plan()), (bridge, self.bridge_plan())] {
            if let Some(plan) = plan {
                server.launch(plan).await?;
            }
        }
        Ok(())
    }

    pub fn offer(&self) -> BrokerOffer {
        let Settled { client_port, bridge_port, .. } = self.neighbours.settled;
        BrokerOffer::Nats { client_port, bridge_port }
    }

    pub fn endpoint(&self) -> Endpoint {
        let identity = self.ledger.config().ca.identity.dns_name();
        Endpoint { address: local(self.listen), identity }
    }

    fn region_plan(&self) -> Option<Arc<Plan>> {
        let (record, mut members) = (self.context.state.get(), self.index.borrow().members.clone());
        let (home, (leaf, key)) = record.home().zip(record.addressed_credential())?;
        // A member gets in only once the inbox of its name is its own.
        let queues = self.queues.borrow();
        members.retain(|name, member| {
            queues.get(&Queue::Inbox(name.clone())) == Some(&Some(member.id))
                && !home.has_revoked(member.id)
        });
        drop(queues);
        let crowded = region_plan::is_crowded(&members, &leaf.identity).then_some(
            "this region is near the most members that NATS can trust directly, beyond which nobody can connect; split it, or use the built-in broker",
        );
        self.context.problems.set("NATS members", crowded);
        Some(Arc::new(region_plan::plan(
            self.listen,
            self.version,
            home,
            (leaf, key),
            &self.own_keys(home, leaf),
            &members,
        )))
    }

    /// A reload cuts a connection whose key is no longer pinned, so the controller's last few stay.
    fn own_keys(&self, home: &Statement, leaf: &Leaf) -> Vec<PublicKey> {
        let mut keys = self.own_keys.lock();
        keys.retain(|(fresh_start, key)| *fresh_start == home.fresh_start() && *key != leaf.key);
        keys.truncate(2);
        keys.insert(0, (home.fresh_start(), leaf.key));
        keys.iter().map(|(_, key)| *key).collect()
    }

    fn bridge_plan(&self) -> Option<Arc<Plan>> {
        let (record, known) = (self.context.state.get(), self.neighbours.known.borrow().clone());
        let planned = bridge_plan::plan(
            self.listen.ip(),
            self.version,
            &self.neighbours.settled,
            &record,
            &known,
        );
        let (plan, accounts) = planned.unzip();
        publish(&self.accounts, accounts.unwrap_or_default());
        plan.map(Arc::new)
    }

    async fn keep_planning(
        self: Arc<Self>,
        region: watch::Sender<Option<Arc<Plan>>>,
        bridge: watch::Sender<Option<Arc<Plan>>>,
    ) {
        let (mut record, mut known) =
            (self.context.state.watch(), self.neighbours.known.subscribe());
        let (mut index, mut queues) = (self.index.subscribe(), self.queues.subscribe());
        loop {
            let (this, started) = (self.clone(), Instant::now());
            // With thousands of members this takes a while.
            let plans = blocking(move || (this.region_plan(), this.bridge_plan())).await;
            publish(&region, plans.0);
            publish(&bridge, plans.1);
            sleep(started.elapsed()).await;
            tokio::select! {
                _ = record.changed() => {}
                _ = known.changed() => {}
                _ = index.changed() => {}
                _ = queues.changed() => {}
            }
        }
    }

    async fn keep_serving(self: Arc<Self>) {
        let mut served_at = Instant::now();
        loop {
            let Err(cause) = self.serve(&mut served_at).await;
            let problem = (served_at.elapsed() > QUIET_FOR).then(|| {
                format!("no message can be sent: {cause}; see the server's log with --log debug")
            });
            self.context.problems.set("NATS", problem);
            sleep(REDIAL).await;
        }
    }

    /// A reload drops the answers to members' requests, who would otherwise wait for them in vain.
    /// So does the end of the connections before these.
    async fn keep_announcing_reloads(&self, replies: &Replies) {
        let mut reloads = self.control.reloads.subscribe();
        reloads.mark_changed();
        while reloads.changed().await.is_ok() {
            replies.send(vec![(RELOADED.into(), Vec::new())]).await;
        }
    }

    /// Does all the work until a connection is lost. The next call starts afresh from what the streams hold.
    async fn serve(&self, served_at: &mut Instant) -> Result<Infallible, MailError> {
        let _ = self.control.fault.subscribe().wait_for(Option::is_none).await;
        let connection = Connection::open(&self.context, &self.endpoint(), None).await?;
        let home = self.ledger.config().ca.identity.region.clone();
        let streams = Streams {
            connection: connection.clone(),
            control: self.control.clone(),
            ledger: self.ledger.clone(),
            home,
            limit: self.storage_limit,
        };
        let (context, ledger) = (self.context.clone(), self.ledger.clone());
        let store = Arc::new(MailStore::new(context, ledger, streams, self.queues.clone()));
        let index = self.index.borrow().clone();
        store.measure_room(&self.folder).await;
        let retiring = store.resume(&index).await?;
        let replies = Replies::open(self.context.clone(), self.endpoint()).await?;
        let listener = Connection::open(&self.context, &self.endpoint(), None).await?;
        let requests = listener.subscribe(REQUESTS, MAX_WAITING_REQUESTS).await?;
        self.context.problems.set("NATS", None::<String>);
        *self.serving.store.lock() = Arc::downgrade(&store);
        let bridge = Arc::new(Bridge {
            store: store.clone(),
            version: self.version,
            neighbours: self.neighbours.clone(),
            server: self.bridge_server.clone(),
            connections: Default::default(),
            last_batches: Default::default(),
        });
        // Members are told to ask again only once they will be heard. The handler must be reading by
        // then, or a flood of requests would stand before the answer to the flush.
        let announce = async {
            let _ = listener.flush().await;
            self.keep_announcing_reloads(&replies).await
        };
        let upkeep = async {
            tokio::join!(
                store.keep_queues(self.index.subscribe(), retiring),
                store.keep_sweeping(),
                store.keep_measuring_room(&self.folder),
                announce,
                bridge.keep_accounts(self.accounts.subscribe()),
                forwarder::keep_forwarders(&bridge),
            )
        };
        let cause = tokio::select! {
            cause = handler::serve(&store, requests, &replies) => cause,
            cause = connection.until_lost() => cause,
            _ = upkeep => MailError::unavailable("the node is stopping"),
        };
        connection.close();
        *served_at = Instant::now();
        Err(cause)
    }
}

/// A full disk must not take joins, renewal and revocation down with the mail. The supervisors
/// list it, and start the servers once there is space.
async fn unless_full(folder: &Path, step: Result<(), NatsError>) -> Result<(), NatsError> {
    match step {
        Err(_) if disk::is_too_full_to_start(folder).await => Ok(()),
        step => step,
    }
}
