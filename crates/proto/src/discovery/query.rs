//! Discovery over TCP: the same question as a probe, to a known host.

use std::time::Instant;

use super::Sighting;
use crate::{
    gate::{Purpose, Seal},
    identity::HostPort,
    wire::{DiscoveryNode, OutOfTurn, Request, Response},
};

/// A question that awaits its answer.
pub struct Query {
    seal: Option<Seal>,
    exporter: [u8; 32],
    asked_at: Instant,
}

impl Query {
    /// Asks on the tier of `seal`, or on NETWORK.
    pub fn new(seal: Option<&Seal>, exporter: [u8; 32], now: Instant) -> (Self, Request) {
        let request = seal.map_or(Request::NetworkQuery, |seal| {
            Request::Query(seal.request(Purpose::Query, &exporter, &()))
        });
        (Self { seal: seal.cloned(), exporter, asked_at: now }, request)
    }

    /// `None` means that the secret is not one of that controller's.
    pub fn answer(
        self,
        response: Response,
        address: &HostPort,
        now: Instant,
    ) -> Result<Option<Sighting>, OutOfTurn> {
        let node = match (response, self.seal) {
            (Response::Node(node), None) => Some(node),
            (Response::Sealed(sealed), Some(seal)) => {
                seal.open_reply(Purpose::Query, &self.exporter, &sealed)
            }
            (Response::Denied, Some(_)) => None,
            _ => return Err(OutOfTurn),
        };
        let latency = now.saturating_duration_since(self.asked_at);
        Ok(node
            .map(|node| Sighting::new(DiscoveryNode { address: address.clone(), ..node }, latency)))
    }
}
