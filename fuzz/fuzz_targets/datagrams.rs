//! UDP probes and replies, as a controller and a joiner take them.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use meshjoin_fuzz::{
    messages::{node, seal},
    plant,
};
use meshjoin_proto::{
    discovery::{Probe, answer_probe},
    gate::{Keyring, Purpose},
    identity::Tier,
    wire::{Datagram, DiscoveryNode, PROBE_LEN},
};

static KEYRING: LazyLock<Keyring> = LazyLock::new(|| Keyring::new([seal()]));

fuzz_target!(init: plant("datagrams", seeds()), |bytes: &[u8]| {
    let reply = answer_probe(bytes, &KEYRING, node);
    let Ok(datagram) = Datagram::from_bytes(bytes) else {
        assert_eq!(reply, None, "junk is answered");
        return;
    };
    // An address without a port grows when it is written out.
    let encoded = datagram.to_bytes();
    if encoded.len() <= PROBE_LEN {
        assert_eq!(Datagram::from_bytes(&encoded).unwrap(), datagram);
    }
    let deserves_reply = match &datagram {
        Datagram::NetworkProbe { .. } => true,
        Datagram::Probe { nonce, challenge } => {
            *challenge == seal().request(Purpose::Probe, nonce, &())
        }
        Datagram::NetworkReply { .. } | Datagram::Reply { .. } => false,
    };
    assert_eq!(reply.is_some(), deserves_reply);
    if let Some(reply) = reply {
        assert!(reply.to_bytes().len() <= bytes.len(), "a reply is larger than its probe");
    }
    check_as_joiner(bytes, datagram);
});

fn seeds() -> Vec<Vec<u8>> {
    let probes = Probe::new(Some(seal())).datagrams();
    let replies =
        probes.iter().map(|it| answer_probe(it, &KEYRING, node).unwrap().to_bytes()).collect();
    let addresses = ["192.0.2.1:7", "127.0.0.1:7", "[::ffff:127.0.0.1]:7", "c1.example"];
    let others = addresses.map(|address| {
        let (address, advertised) = (address.parse().unwrap(), Vec::new());
        let node = DiscoveryNode { address, advertised, ..node(Tier::Agent) };
        Datagram::NetworkReply { nonce: [0; 16], node }.to_bytes()
    });
    [probes, replies, others.into()].concat()
}

/// Anyone on the network sees a probe's nonce, and can answer it without the secret.
fn check_as_joiner(bytes: &[u8], datagram: Datagram) {
    let (probe, from) = (Probe::new(Some(seal())), "192.0.2.9:32005".parse().unwrap());
    assert_eq!(probe.read_reply(bytes, from), None, "a reply to another probe counts");
    let Ok(Datagram::Probe { nonce, .. }) = Datagram::from_bytes(&probe.datagrams()[0]) else {
        panic!("a probe does not decode");
    };
    let forged = match datagram {
        Datagram::NetworkReply { node, .. } => Datagram::NetworkReply { nonce, node },
        Datagram::Reply { fresh, node, .. } => Datagram::Reply { nonce, fresh, node },
        Datagram::NetworkProbe { .. } | Datagram::Probe { .. } => return,
    };
    if let Some(node) = probe.read_reply(&forged.to_bytes(), from) {
        assert_eq!((node.tier, node.members), (Tier::Network, None), "it passes for sealed");
        let ip = node.address.ip().expect("a stranger makes the joiner resolve a name");
        let ip = ip.to_canonical();
        assert!(!ip.is_loopback() && !ip.is_unspecified(), "a stranger points at this machine");
    }
}
