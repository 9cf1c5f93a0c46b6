//! What a probe holds and which replies count, apart from any socket.

use std::net::SocketAddr;

use crate::{
    gate::{Keyring, Purpose, Seal},
    identity::{HostPort, Tier},
    wire::{self, Datagram, DiscoveryNode, Nonce, PROBE_LEN},
};

/// What a reply adds to its record, at most: header, nonces, secret id and tag.
const REPLY_OVERHEAD: usize = 72;

pub struct Probe {
    nonce: Nonce,
    seal: Option<Seal>,
}

impl Probe {
    pub fn new(seal: Option<Seal>) -> Self {
        Self { nonce: rand::random(), seal }
    }

    /// The sealed probe, if there is a secret, then the NETWORK one.
    pub fn datagrams(&self) -> Vec<Vec<u8>> {
        let nonce = self.nonce;
        let sealed = self.seal.iter().map(|seal| Datagram::Probe {
            nonce,
            challenge: seal.request(Purpose::Probe, &nonce, &()),
        });
        sealed.chain([Datagram::NetworkProbe { nonce }]).map(|it| it.to_bytes()).collect()
    }

    /// The record in a reply to this probe, with the address at which to dial it.
    pub fn read_reply(&self, bytes: &[u8], mut from: SocketAddr) -> Option<DiscoveryNode> {
        let mut node = match Datagram::from_bytes(bytes).ok()? {
            Datagram::NetworkReply { nonce, node } if nonce == self.nonce => {
                DiscoveryNode { tier: Tier::Network, members: None, ..node }
            }
            Datagram::Reply { nonce, fresh, node } if nonce == self.nonce => {
                self.seal.as_ref()?.open_reply(Purpose::Probe, &[nonce, fresh].concat(), &node)?
            }
            _ => return None,
        };
        let listens_on = node.address.ip()?.to_canonical();
        if listens_on.is_unspecified() {
            from.set_port(node.address.port());
            node.address = HostPort::Socket(from);
        }
        (from.ip().is_loopback() || !listens_on.is_loopback()).then_some(node)
    }
}

/// A controller's reply to a datagram, if it gets one. It is never larger than the probe.
pub fn answer_probe(
    bytes: &[u8],
    keyring: &Keyring,
    describe: impl Fn(Tier) -> DiscoveryNode,
) -> Option<Datagram> {
    let describe = |tier| {
        let mut node = describe(tier);
        while wire::encode(&node).len() + REPLY_OVERHEAD > PROBE_LEN
            && node.advertised.pop().is_some()
        {}
        node
    };
    match Datagram::from_bytes(bytes).ok()? {
        Datagram::NetworkProbe { nonce } => {
            Some(Datagram::NetworkReply { nonce, node: describe(Tier::Network) })
        }
        Datagram::Probe { nonce, challenge } => {
            let (proof, ()) = keyring.open(Purpose::Probe, &nonce, &challenge)?;
            // Several controllers share the secret and the probe. This keeps their keys apart.
            let fresh: Nonce = rand::random();
            let node = describe(proof.tier());
            Some(Datagram::Reply {
                nonce,
                fresh,
                node: proof.reply(&[nonce, fresh].concat(), &node),
            })
        }
        Datagram::NetworkReply { .. } | Datagram::Reply { .. } => None,
    }
}
