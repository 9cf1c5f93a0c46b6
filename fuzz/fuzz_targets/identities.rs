//! The identity in a certificate, and the names that it is made of.

#![no_main]

use std::{
    fmt::{Debug, Display},
    str::FromStr,
};

use libfuzzer_sys::fuzz_target;
use meshjoin_fuzz::{
    plant,
    region::{self, KEYS},
};
use meshjoin_proto::{
    identity::{
        Domain, Holder, HostName, HostPort, Identity, KeyId, Label, LocalUser, Pattern, Text,
    },
    trust::{Leaf, presented_key},
};
use rustls::pki_types::CertificateDer;

fuzz_target!(init: plant("identities", seeds()), |bytes: &[u8]| {
    let key = presented_key(bytes);
    if let Ok(leaf) = Leaf::read(bytes.into()) {
        assert_eq!(key, Ok(leaf.key), "the handshake proves another key than the leaf's");
        check_leaf(&leaf);
    }
    if let Ok(text) = str::from_utf8(bytes) {
        check_names(text);
    }
});

fn seeds() -> Vec<Vec<u8>> {
    let identities = region::identities();
    let addresses = ["192.0.2.1", "2001:db8::1"].map(|it| it.parse().unwrap());
    let mut seeds = vec![region::leaf(&identities[0], &addresses).to_vec(), b"[::1]:7".into()];
    let service = region::ca(&identities[3], 0).sign_service(
        &identities[3],
        KEYS[2].public(),
        &region::service(),
        &region::terms(),
    );
    seeds.extend([service.unwrap().to_vec(), b"*.example.com\n10.0.0.0/8".into()]);
    for it in &identities {
        seeds.extend([region::leaf(it, &[]).to_vec(), region::direct_leaf(it).to_vec()]);
        seeds.push(format!("{}\n{}\n{}", it.dns_name(), it.spiffe_id(), it.domain).into());
    }
    seeds
}

fn check_leaf(leaf: &Leaf) {
    let identity = &leaf.identity;
    assert!(
        leaf.addresses.is_empty()
            || matches!(identity.holder, Holder::Controller | Holder::Service)
    );
    assert!(leaf.aliases.is_empty() || identity.holder == Holder::Service);
    if leaf.is_signed_by(KEYS[0].public()) || leaf.is_self_signed() {
        let was_issued = region::identities().contains(identity) && leaf.key == KEYS[2].public();
        assert!(was_issued, "an altered leaf keeps its signature");
    }
    // The parser that rustls uses must not see another name in it.
    let der = CertificateDer::from(&leaf.der[..]);
    if let Ok(certificate) = webpki::EndEntityCert::try_from(&der) {
        assert!(
            certificate.valid_dns_names().all(|name| name == identity.dns_name()
                || leaf.aliases.iter().any(|it| it.as_str() == name))
        );
        assert!(certificate.valid_uri_names().all(|name| name == identity.spiffe_id()));
    }
    assert!(leaf.renew_at() <= leaf.not_after.max(leaf.issued_at()), "it is renewed too late");
    check_reissue(identity);
}

/// A certificate written for an identity reads as that identity.
fn check_reissue(identity: &Identity) {
    assert_eq!(Leaf::read(region::leaf(identity, &[])).unwrap().identity, *identity);
}

/// Up to three lines: a DNS name, a SPIFFE id and a domain.
fn check_names(text: &str) {
    let lines: Vec<_> = text.splitn(3, '\n').collect();
    for line in &lines {
        reads_back::<Label>(line);
        reads_back::<Domain>(line);
        reads_back::<HostPort>(line);
        reads_back::<HostName>(line);
        reads_back::<Pattern>(line);
        reads_back::<LocalUser>(line);
        reads_back::<KeyId>(line);
        reads_back::<Text>(line);
    }
    if let [dns_name, spiffe_id, domain] = lines[..]
        && let Ok(domain) = domain.parse()
        && let Some(identity) = Identity::from_names(dns_name, spiffe_id, domain)
    {
        assert_eq!((&*identity.dns_name(), &*identity.spiffe_id()), (dns_name, spiffe_id));
        check_reissue(&identity);
    }
}

fn reads_back<T: FromStr + Display + Debug + PartialEq>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        let written = value.to_string();
        assert!(!written.contains(char::is_control));
        assert_eq!(written.parse::<T>().ok(), Some(value));
    }
}
