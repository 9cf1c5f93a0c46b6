//! `/peers`: the controllers that this one has verified, as a roster.

use std::net::SocketAddr;

use meshjoin_agent::Context;
use meshjoin_proto::{
    control::ControllerConfig,
    identity::{ExpectedIdentity, FullName, HostPort, Text},
};
use serde::Serialize;

use super::server::Ends;

#[derive(Serialize)]
pub struct Peers {
    nodes: Vec<Peer>,
}

#[derive(Serialize)]
struct Peer {
    node_id: String,
    host: HostPort,
    identity: ExpectedIdentity,
}

/// Itself and those that it has dialled. One that dialled in came from a port that nobody can dial.
pub fn list(context: &Context, config: &ControllerConfig, ends: Ends) -> Peers {
    let own = &config.ca.identity;
    let peer = |name: FullName, host| Peer {
        node_id: name.to_string(),
        host,
        identity: ExpectedIdentity::Dns(Text::new(format_args!("{name}.{}", own.domain))),
    };
    let mut nodes = vec![peer(own.full_name(), own_address(config, ends))];
    let dialled = context.parents.borrow();
    // On another machine, a loopback address would point at the client itself.
    let usable = dialled
        .values()
        .filter(|it| ends.client.is_loopback() || !it.peer.ip().to_canonical().is_loopback());
    nodes.extend(usable.map(|it| peer(it.name.clone(), it.address.clone())));
    nodes.sort_by(|a, b| a.node_id.cmp(&b.node_id));
    Peers { nodes }
}

fn own_address(config: &ControllerConfig, ends: Ends) -> HostPort {
    match config.advertised.first() {
        Some(advertised) => advertised.clone(),
        None if config.listener.ip().is_unspecified() => {
            SocketAddr::new(ends.local, config.listener.port()).into()
        }
        None => config.listener.into(),
    }
}
