//! Discovery over TCP: the same question as a probe, to a known host.

use tokio::time::Instant;

use super::Sighting;
use crate::{
    gate::{Purpose, Seal},
    identity::HostPort,
    transport::{Connection, ConnectionError},
    wire::{DiscoveryNode, Request, Response},
};

/// Asks on the tier of `seal`, or on NETWORK. `None` means that the secret is not one of its own.
pub async fn query(
    connection: &mut Connection,
    address: &HostPort,
    seal: Option<&Seal>,
) -> Result<Option<Sighting>, ConnectionError> {
    let (exporter, asked_at) = (connection.exporter, Instant::now());
    let request = seal.map_or(Request::NetworkQuery, |seal| {
        Request::Query(seal.request(Purpose::Query, &exporter, &()))
    });
    let node = match (connection.ask(&request).await?, seal) {
        (Response::Node(node), None) => Some(node),
        (Response::Sealed(sealed), Some(seal)) => {
            seal.open_reply(Purpose::Query, &exporter, &sealed)
        }
        (Response::Denied, Some(_)) => None,
        _ => return Err(ConnectionError::OutOfTurn),
    };
    Ok(node.map(|node| {
        Sighting::new(DiscoveryNode { address: address.clone(), ..node }, asked_at.elapsed())
    }))
}
