//! Virtual time, and connections between machines. TLS is taken as given: each end is shown the
//! other's true key and chain, and both get the same exporter.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::{Duration, Instant},
};

use meshjoin_proto::{
    identity::{Blob, HostPort, PublicKey},
    wire::{self, Peer, Wire},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

/// A machine's place in the world's list.
pub type MachineId = usize;

pub struct Packet {
    pub connection: u64,
    pub from: MachineId,
    pub to: MachineId,
    pub body: Body,
}

pub enum Body {
    /// The dialler's half of the handshake.
    Open(Box<Peer>),
    Accept(Box<Peer>),
    Frame(Vec<u8>),
    Close,
}

pub struct Network {
    pub now: Instant,
    pub longest_delay: Duration,
    /// In a thousand.
    pub loss: u32,
    pub cut_off: BTreeSet<MachineId>,
    /// Who answers at each address.
    addresses: BTreeMap<HostPort, MachineId>,
    rng: StdRng,
    in_flight: BTreeMap<(Instant, u64), Packet>,
    count: u64,
    /// A stream never goes on past a gap.
    broken: BTreeSet<u64>,
}

pub type Shared = Rc<RefCell<Network>>;

impl Network {
    pub fn new(seed: u64, now: Instant) -> Self {
        let (cut_off, addresses, in_flight, broken) = Default::default();
        Self {
            now,
            longest_delay: Duration::from_millis(5),
            loss: 0,
            cut_off,
            addresses,
            rng: StdRng::seed_from_u64(seed),
            in_flight,
            count: 0,
            broken,
        }
    }

    /// A dial that is on its way to the former holder reaches nobody.
    pub fn give_address(&mut self, address: HostPort, to: MachineId) {
        let former = self.addresses.insert(address, to).filter(|it| *it != to);
        let is_dial = |it: &&Packet| Some(it.to) == former && matches!(it.body, Body::Open(_));
        self.broken.extend(self.in_flight.values().filter(is_dial).map(|it| it.connection));
    }

    pub fn next_arrival(&self) -> Option<Instant> {
        self.in_flight.keys().next().map(|(at, _)| *at)
    }

    /// Takes the next packet. `None` if it is lost.
    pub fn arrive(&mut self) -> Option<Packet> {
        let (_, packet) = self.in_flight.pop_first()?;
        let is_cut = self.cut_off.contains(&packet.from) || self.cut_off.contains(&packet.to);
        if is_cut || (self.loss > 0 && self.rng.random_ratio(self.loss, 1000)) {
            self.broken.insert(packet.connection);
        }
        (!self.broken.contains(&packet.connection)).then_some(packet)
    }
}

/// One end of a connection. Dropping it closes the connection.
pub struct Socket {
    pub id: u64,
    pub peer: MachineId,
    own: MachineId,
    network: Shared,
    /// Keeps its packets in order.
    last_arrival: Cell<Instant>,
}

impl Socket {
    pub fn dial(
        network: &Shared,
        own: MachineId,
        address: &HostPort,
        key: PublicKey,
        chain: Vec<Blob>,
    ) -> Self {
        let (connection, to) = {
            let mut network = network.borrow_mut();
            network.count += 1;
            (network.count, network.addresses[address])
        };
        let socket = Self::accept(network, connection, own, to);
        let exporter = std::array::from_fn(|at| connection.to_le_bytes()[at % 8]);
        socket.put(Body::Open(Peer { key, chain, exporter }.into()));
        socket
    }

    pub fn accept(network: &Shared, id: u64, own: MachineId, peer: MachineId) -> Self {
        Self { id, peer, own, network: network.clone(), last_arrival: network.borrow().now.into() }
    }

    pub fn send(&self, message: &impl Wire) {
        self.put(Body::Frame(wire::encode(message)));
    }

    pub fn put(&self, body: Body) {
        let network = &mut *self.network.borrow_mut();
        let at = self
            .last_arrival
            .get()
            .max(network.now + network.longest_delay.mul_f64(network.rng.random()));
        self.last_arrival.set(at);
        network.count += 1;
        network.in_flight.insert(
            (at, network.count),
            Packet { connection: self.id, from: self.own, to: self.peer, body },
        );
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.put(Body::Close);
    }
}
