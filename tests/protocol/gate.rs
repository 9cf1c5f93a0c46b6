//! What opens the gate, and what does not.

use meshjoin::{DiscoveryNode, KeyId, Role, SecretKey, Tier};
use meshjoin_proto::{
    discovery::{Probe, answer_probe},
    gate::{Keyring, Purpose, Seal},
    wire::{self, Datagram, PROBE_LEN, Sealed},
};

const SALT: &[u8] = &[1; 32];

fn seal_and_keyring() -> (Seal, Keyring) {
    let seal = Seal::new(SecretKey::generate(), Tier::Agent);
    (seal.clone(), Keyring::new([seal, Seal::new(SecretKey::generate(), Tier::Region)]))
}

fn opens(keyring: &Keyring, purpose: Purpose, salt: &[u8], sealed: &Sealed) -> bool {
    keyring.open::<u8>(purpose, salt, sealed).is_some()
}

/// The bytes with each bit flipped in turn.
pub fn alterations(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..bytes.len() * 8).map(|bit| {
        let mut altered = bytes.to_vec();
        altered[bit / 8] ^= 1 << (bit % 8);
        altered
    })
}

#[test]
fn a_proof_holds_for_one_secret_tier_connection_and_purpose() {
    let (seal, keyring) = seal_and_keyring();
    let good = seal.request(Purpose::Join, SALT, &7u8);
    assert!(opens(&keyring, Purpose::Join, SALT, &good));
    assert!(!opens(&keyring, Purpose::Join, &[2; 32], &good));
    assert!(!opens(&keyring, Purpose::Query, SALT, &good));
    for other in
        [Seal::new(SecretKey::generate(), Tier::Agent), Seal::new(seal.key().clone(), Tier::Region)]
    {
        let request = other.request(Purpose::Join, SALT, &7u8);
        assert!(!opens(&keyring, Purpose::Join, SALT, &request));
        // Anyone can copy the right id from a probe.
        assert!(!opens(
            &keyring,
            Purpose::Join,
            SALT,
            &Sealed { ciphertext: request.ciphertext, ..good.clone() }
        ));
    }
}

#[test]
fn a_request_reflected_to_its_sender_is_no_reply() {
    let (seal, _) = seal_and_keyring();
    let request = seal.request(Purpose::Join, SALT, &7u8);
    assert_eq!(seal.open_reply::<([u8; 16], u8)>(Purpose::Join, SALT, &request), None);
}

#[test]
fn no_altered_request_or_reply_opens() {
    let (seal, keyring) = seal_and_keyring();
    let request = seal.request(Purpose::Join, SALT, &7u8);
    let reply = keyring.open::<u8>(Purpose::Join, SALT, &request).unwrap().0.reply(SALT, &9u8);
    assert_eq!(seal.open_reply(Purpose::Join, SALT, &reply), Some(9u8));
    let altered = |sealed: &Sealed| {
        alterations(&wire::encode(sealed))
            .filter_map(|it| wire::decode::<Sealed>(&it).ok())
            .collect::<Vec<_>>()
    };
    assert!(altered(&request).iter().all(|it| !opens(&keyring, Purpose::Join, SALT, it)));
    assert!(
        altered(&reply).iter().all(|it| seal.open_reply::<u8>(Purpose::Join, SALT, it).is_none())
    );
}

/// As large as the settings allow.
fn largest_record(tier: Tier) -> DiscoveryNode {
    let (label, host) =
        ("a".repeat(63).parse::<meshjoin::Label>().unwrap(), "b".repeat(60).parse().unwrap());
    let (address, members) =
        ("[::]:32005".parse().unwrap(), (tier != Tier::Network).then_some(u32::MAX));
    DiscoveryNode {
        tier,
        role: Role::Global,
        region: label.clone(),
        name: label,
        root: KeyId([0; 20]),
        address,
        advertised: vec![host; 16],
        members,
    }
}

#[test]
fn a_probe_gets_a_reply_no_larger_than_itself_that_fits_no_other_probe() {
    let ((seal, keyring), from) = (seal_and_keyring(), "127.0.0.9:5".parse().unwrap());
    let (probe, other) = (Probe::new(Some(seal.clone())), Probe::new(Some(seal)));
    for (datagram, tier) in probe.datagrams().iter().zip([Tier::Agent, Tier::Network]) {
        let reply = answer_probe(datagram, &keyring, largest_record).unwrap().to_bytes();
        assert!(reply.len() <= datagram.len());
        let node = probe.read_reply(&reply, from).unwrap();
        assert_eq!(
            (node.tier, node.address.to_string(), node.members.is_some()),
            (tier, "127.0.0.9:32005".into(), tier == Tier::Agent)
        );
        assert_eq!(other.read_reply(&reply, from), None);
        assert_eq!(answer_probe(&reply, &keyring, largest_record), None);
        assert_eq!(answer_probe(&datagram[..PROBE_LEN - 1], &keyring, largest_record), None);
    }
}

#[test]
fn no_altered_or_foreign_probe_gets_a_sealed_reply() {
    let ((seal, keyring), from) = (seal_and_keyring(), "127.0.0.9:5".parse().unwrap());
    let probe = Probe::new(Some(seal));
    let datagram = &probe.datagrams()[0];
    // The padding is free for later versions.
    let len = datagram.iter().rposition(|byte| *byte != 0).unwrap() + 1;
    assert!(alterations(datagram).take(8 * len).all(|it| !matches!(
        answer_probe(&it, &keyring, largest_record),
        Some(Datagram::Reply { .. })
    )));
    assert_eq!(answer_probe(datagram, &seal_and_keyring().1, largest_record), None);

    let [first, second] =
        [(); 2].map(|()| answer_probe(datagram, &keyring, largest_record).unwrap().to_bytes());
    assert_ne!(
        first[first.len() - 16..],
        second[second.len() - 16..],
        "two replies must not share a key"
    );
    assert!(alterations(&first).all(|it| probe.read_reply(&it, from).is_none()));
}
