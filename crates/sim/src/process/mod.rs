//! A running node. This is the simulator's driver: it only carries out what the shipped state
//! machines and ledger decisions say, as `meshjoin-agent` and `meshjoin-controller` do.

mod controller;
mod joining;
mod links;
mod mail;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

pub use controller::ControllerParts;
use meshjoin_proto::{
    control::{Caller, Grant, JoinRequest, Reception, members::Ending},
    discovery::Candidate,
    identity::{HostPort, KeyId, Label, Now, SecretId, Tier},
    join::{Intent, JoinAttempt, JoinClient, PendingCheck, Search},
    ledger::Order,
    link::{Downlink, Uplink},
    state::{NodeState, StateChange, StoredState},
    trust::{Leaf, Statement},
    wire::{self, Credentials, Revocation, SignedStatement, Wire},
};

use self::links::End;
use crate::{
    machine::Machine,
    network::{Body, MachineId, Packet, Shared, Socket},
};

/// How long the state directory lags behind memory.
const SAVE_DELAY: Duration = Duration::from_millis(5);
/// For each step before a link.
const PATIENCE: Duration = Duration::from_secs(10);
/// The timers of the chores and of a long search fire this late, as on a busy machine. It saves
/// most of a run's time.
const SLACK: Duration = Duration::from_secs(2);

/// What a process has of the world during one call.
pub struct Io<'a> {
    pub network: &'a Shared,
    pub machine: MachineId,
    pub now: Now,
    pub seen: &'a mut Vec<(MachineId, Seen)>,
}

impl Io<'_> {
    fn tell(&mut self, seen: Seen) {
        self.seen.push((self.machine, seen));
    }
}

/// What an operator could see happen on a machine.
#[derive(Debug)]
pub enum Seen {
    /// This controller has let in that machine's key, with this secret if it gave one.
    Admitted {
        machine: MachineId,
        key: KeyId,
        name: Label,
        secret: Option<SecretId>,
    },
    /// This node has taken that machine for its parent.
    Linked {
        parent: MachineId,
    },
    LinkEnded,
    /// This node has a new certificate in its files.
    Certificate(Box<Leaf>),
    /// This controller has confirmed the revocation of a name, by order.
    Revoked(Label, Ending, Revocation),
}

pub struct Process {
    pub state: Arc<NodeState>,
    /// What is in the state directory.
    pub saved: Arc<StoredState>,
    pub controller: Option<ControllerParts>,
    /// When it next has something to do.
    pub due: Instant,
    save_at: Option<Instant>,
    client: Arc<JoinClient>,
    search: Search<Socket>,
    search_due: Option<Instant>,
    searching_since: Instant,
    connections: BTreeMap<u64, Box<Connection>>,
}

struct Connection {
    socket: Socket,
    due: Instant,
    stage: Stage,
}

enum Stage {
    Dialling {
        candidate: Box<Candidate>,
        intent: Intent,
    },
    Checking {
        address: HostPort,
        pending: Box<PendingCheck>,
    },
    Asking {
        address: HostPort,
        region: Label,
        attempt: Box<JoinAttempt>,
    },
    Up(Box<End<Uplink>>),
    Greeting(Box<Reception>),
    /// For its own statement or, with `true`, for what it holds of this region.
    AwaitingStatement(Box<(Caller, JoinRequest)>, bool),
    /// For the statement of a caller that refuses this controller.
    Overtaken,
    /// Telling a controller that it is behind.
    Telling(Credentials),
    /// For a restored controller, while there is a link.
    Looking(Option<Box<PendingCheck>>, Box<Candidate>),
    /// Admitted, unless the key's earlier link answers a ping.
    AwaitingCloneCheck {
        admitted: Box<(Caller, JoinRequest, Grant)>,
        earlier: u64,
    },
    Down {
        end: Box<End<Downlink>>,
        instance: u64,
        orders: Vec<Order>,
    },
}

impl Process {
    /// `None` if a controller cannot start on this disk, or with this clock.
    /// A replica first reads what is `shared` through the ledger.
    pub fn start(
        machine: &Machine,
        shared: Vec<Arc<SignedStatement>>,
        io: &mut Io,
    ) -> Option<Self> {
        let file = serde_json::to_vec(&machine.disk.stored).expect("a record can be written");
        let state = Arc::new(NodeState::new(
            serde_json::from_slice(&file).expect("a record can be read again"),
            machine.disk.stored.new_key.as_ref().map_or(&machine.disk.key, |it| &it.key.0).clone(),
        ));
        let (client, now) = (Arc::new(JoinClient::new(machine.join_settings())), io.now.instant);
        let mut process = Self {
            saved: state.stored().clone(),
            state,
            controller: None,
            due: now,
            save_at: None,
            search: Search::new(client.clone(), now),
            search_due: Some(now),
            searching_since: now,
            client,
            connections: BTreeMap::new(),
        };
        if let Some(database) = &machine.disk.ledger {
            process.open_ledger(database.clone(), machine.controller_config(), io)?;
            if !shared.is_empty() {
                process.take_statements(shared, io);
            }
        }
        Some(process)
    }

    pub fn receive(&mut self, packet: Packet, io: &mut Io) {
        match (self.connections.remove(&packet.connection), packet.body) {
            (Some(connection), body) => self.advance(*connection, Some(body), io),
            (None, Body::Close) => {}
            (None, body) => {
                let socket = Socket::accept(io.network, packet.connection, io.machine, packet.from);
                if let Body::Open(peer) = body {
                    self.accept(socket, *peer, io);
                }
            }
        }
        self.work(io);
    }

    /// Does all that is due.
    pub fn work(&mut self, io: &mut Io) {
        let now = io.now.instant;
        loop {
            if let Some(id) =
                self.connections.iter().find(|(_, it)| it.due <= now).map(|(id, _)| *id)
                && let Some(connection) = self.connections.remove(&id)
            {
                self.advance(*connection, None, io);
            } else if self.search_due.is_some_and(|due| due <= now) {
                self.run_search(io);
            } else if self.controller.as_ref().is_some_and(|it| it.upkeep_due <= now) {
                self.run_upkeep(io);
            } else {
                break;
            }
        }
        if self.save_at.is_some_and(|at| at <= now) {
            self.save(io);
        }
        let own = [self.save_at, self.search_due, self.controller.as_ref().map(|it| it.upkeep_due)];
        self.due = own
            .into_iter()
            .flatten()
            .chain(self.connections.values().map(|it| it.due))
            .min()
            .unwrap_or(now + PATIENCE);
    }

    pub fn save(&mut self, io: &mut Io) {
        if let Some(leaf) = self.state.leaf.as_ref().filter(|_| self.state.leaf != self.saved.leaf)
        {
            io.tell(Seen::Certificate(leaf.clone().into()));
        }
        for (_, service) in self
            .state
            .services
            .iter()
            .filter(|(name, it)| self.saved.services.get(name) != Some(it))
        {
            io.tell(Seen::Certificate(service.credential.leaf.clone().into()));
        }
        (self.saved, self.save_at) = (self.state.stored().clone(), None);
    }

    /// The regions that it has a link with, and whether it has dialled them.
    pub fn neighbours(&self) -> impl Iterator<Item = (Label, bool)> {
        self.connections.values().filter_map(|it| match &it.stage {
            Stage::Up(end) => Some((end.link.status().name.region.clone(), true)),
            Stage::Down { end, .. } if end.link.grant().member().tier != Tier::Agent => {
                Some((end.link.grant().member().name.clone(), false))
            }
            _ => None,
        })
    }

    /// The machines that it has dialled a link to.
    pub fn parents(&self) -> impl Iterator<Item = MachineId> {
        self.connections
            .values()
            .filter(|it| matches!(it.stage, Stage::Up(_)))
            .map(|it| it.socket.peer)
    }

    /// Whether this is a link on which trust has been in step.
    pub fn is_settled(&self, connection: u64) -> bool {
        self.connections
            .get(&connection)
            .is_some_and(|it| matches!(&it.stage, Stage::Up(end) if end.link.status().is_settled))
    }

    /// `None` stands for its deadline.
    fn advance(
        &mut self,
        Connection { socket, stage, .. }: Connection,
        body: Option<Body>,
        io: &mut Io,
    ) {
        match stage {
            Stage::Dialling { .. } | Stage::Checking { .. } | Stage::Asking { .. } => {
                self.advance_join(socket, stage, body, io)
            }
            Stage::Telling(_) | Stage::Looking(..) => self.advance_aside(socket, stage, body, io),
            Stage::Up(end) => self.advance_uplink(socket, end, body, io),
            Stage::Down { end, instance, orders } => {
                self.advance_downlink(socket, end, instance, orders, body, io)
            }
            _ => self.advance_reception(socket, stage, body, io),
        }
    }

    fn keep(&mut self, socket: Socket, stage: Stage, due: Instant) {
        self.connections.insert(socket.id, Connection { socket, due, stage }.into());
    }

    /// Returns the statements that are for a controller's ledger.
    fn apply(&mut self, changes: impl IntoIterator<Item = StateChange>, io: &Io) -> Vec<Statement> {
        let (mut state, now) = (NodeState::clone(&self.state), io.now.instant);
        let own = changes.into_iter().flat_map(|change| state.apply(change).own).collect();
        if !Arc::ptr_eq(state.stored(), self.state.stored()) {
            self.save_at.get_or_insert(now + SAVE_DELAY);
            self.search_due = Some(now);
            self.controller.iter_mut().for_each(|it| it.upkeep_due = now);
            self.wake_links(now);
        }
        self.state = state.into();
        own
    }

    fn wake_links(&mut self, now: Instant) {
        let links = self
            .connections
            .values_mut()
            .filter(|it| matches!(it.stage, Stage::Up(_) | Stage::Down { .. }));
        links.for_each(|it| it.due = now);
    }
}

/// Anything that a node sends, its peer can read.
fn read<T: Wire>(bytes: &[u8]) -> T {
    wire::decode(bytes).expect("a node has sent a malformed frame")
}
