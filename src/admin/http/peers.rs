//! `/peers`: the controllers that this one has verified, as a roster.

use std::net::SocketAddr;

use serde::Serialize;

use super::server::Ends;
use crate::{
    enroll::parent::{Contact, Registrar},
    identity::{ExpectedIdentity, FullName, HostPort, Text},
    link::Context,
};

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
pub fn list(context: &Context, registrar: &Registrar, ends: Ends) -> Peers {
    let own = &registrar.charter().identity;
    let peer = |name: FullName, host| Peer {
        node_id: name.to_string(),
        host,
        identity: ExpectedIdentity::Dns(Text::new(format_args!("{name}.{}", own.domain))),
    };
    let mut nodes = vec![peer(own.full_name(), own_address(&registrar.setup.contact, ends))];
    let dialled = context.dialled.borrow();
    // On another machine, a loopback address would point at the client itself.
    let usable = dialled
        .values()
        .filter(|it| ends.client.is_loopback() || !it.peer.ip().to_canonical().is_loopback());
    nodes.extend(usable.map(|it| peer(it.name.clone(), it.address.clone())));
    nodes.sort_by(|a, b| a.node_id.cmp(&b.node_id));
    Peers { nodes }
}

fn own_address(contact: &Contact, ends: Ends) -> HostPort {
    match contact.advertised.first() {
        Some(advertised) => advertised.clone(),
        None if contact.listener.ip().is_unspecified() => {
            SocketAddr::new(ends.local, contact.listener.port()).into()
        }
        None => contact.listener.into(),
    }
}
