//! Counts the frames that arrive, for the runs that measure them.

use std::ops::AddAssign;

use meshjoin_proto::{
    identity::Role,
    wire::{self, Frame},
};

use crate::{
    network::{Body, Packet},
    world::World,
};

/// Without TLS and TCP.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub messages: u64,
    pub bytes: u64,
}

impl AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        (self.messages, self.bytes) = (self.messages + other.messages, self.bytes + other.bytes);
    }
}

/// In both directions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub with_agents: Count,
    pub between_controllers: Count,
    /// Of agents. These are in neither of the others.
    pub heartbeats: Count,
}

impl World {
    pub fn count_traffic(&mut self, packet: &Packet) {
        let (Some(traffic), Body::Frame(bytes)) = (&mut self.traffic, &packet.body) else { return };
        let ends = [packet.from, packet.to].map(|id| &self.machines[id]);
        let has_agent = ends.iter().any(|it| it.settings.role == Role::Agent);
        let is_link =
            ends.iter().flat_map(|it| &it.process).any(|it| it.is_settled(packet.connection));
        let is_heartbeat = is_link
            && bytes.len() < 32
            && matches!(wire::decode(bytes), Ok(Frame::Ping { .. } | Frame::Pong { .. }));
        let count = match (has_agent, is_heartbeat) {
            (true, true) => &mut traffic.heartbeats,
            (true, false) => &mut traffic.with_agents,
            (false, true) => return,
            (false, false) => &mut traffic.between_controllers,
        };
        *count += Count { messages: 1, bytes: bytes.len() as u64 };
    }

    pub fn traffic_of(&mut self, work: impl FnOnce(&mut Self)) -> Traffic {
        self.traffic = Some(Traffic::default());
        work(self);
        self.traffic.take().unwrap_or_default()
    }
}
