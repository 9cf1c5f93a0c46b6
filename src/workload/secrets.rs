//! Envoy's resources, under the names that SPIRE gives them. Each is a part of a `DiscoveryResponse`.

use std::{collections::BTreeMap, sync::LazyLock};

use bytes::Bytes;
use meshjoin_agent::store::to_pem;
use meshjoin_proto::{
    identity::PrivateKey,
    trust::{Credential, Statement, profile::key_carrier},
};
use prost::Message;
use prost_types::Any;

use super::{
    messages::{
        DataSource, DiscoveryResponse, Extension, Secret, SpiffeValidator, TlsCertificate,
        TrustDomain, ValidationContext,
    },
    view::encode,
};

const TYPES: &str = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3";

/// The rest of a response.
pub fn envelope(number: u64) -> Bytes {
    encode(DiscoveryResponse {
        version: number.to_string(),
        resources: Vec::new(),
        type_url: format!("{TYPES}.Secret"),
        nonce: number.to_string(),
    })
}

fn any(kind: &str, message: impl Message) -> Any {
    Any { type_url: format!("{TYPES}.{kind}"), value: message.encode_to_vec() }
}

fn inline(text: &str) -> Option<DataSource> {
    (!text.is_empty()).then(|| DataSource { inline: text.into() })
}

fn resource(secret: Secret) -> (String, Bytes) {
    (
        secret.name.clone(),
        encode(DiscoveryResponse { resources: vec![any("Secret", secret)], ..Default::default() }),
    )
}

fn certificate(name: &str, chain: &str, key: &str) -> (String, Bytes) {
    resource(Secret {
        name: name.into(),
        certificate: Some(TlsCertificate { chain: inline(chain), key: inline(key) }),
        validation: None,
    })
}

fn one_domain(name: &str, anchors: &str, crls: &str) -> (String, Bytes) {
    let context =
        ValidationContext { trusted_ca: inline(anchors), crl: inline(crls), validator: None };
    resource(Secret { name: name.into(), certificate: None, validation: Some(context) })
}

/// Each is a trust domain, with its anchors and CRLs. This validator ignores the `crl` field, and honours those among the anchors.
fn all_domains(domains: impl Iterator<Item = (String, String)>) -> (String, Bytes) {
    let trust_domains =
        domains.map(|(name, pem)| TrustDomain { name, bundle: inline(&pem) }).collect();
    let config = Some(any("SPIFFECertValidatorConfig", SpiffeValidator { trust_domains }));
    let validator = Some(Extension { name: "envoy.tls.cert_validator.spiffe".into(), config });
    resource(Secret {
        name: "ALL".into(),
        certificate: None,
        validation: Some(ValidationContext { validator, ..Default::default() }),
    })
}

pub fn of_leaves(
    credentials: &[&Credential],
    default: Option<&Credential>,
) -> BTreeMap<String, Bytes> {
    let named = credentials.iter().map(|it| (it.leaf.identity.spiffe_id(), *it));
    let default = default.map(|it| ("default".into(), it));
    named
        .chain(default)
        .map(|(name, it)| {
            certificate(&name, &to_pem("CERTIFICATE", [&it.leaf.der]), &it.key.0.expose_pem())
        })
        .collect()
}

pub fn of_trust(home: &Statement, regions: &[&Statement]) -> BTreeMap<String, Bytes> {
    let anchors =
        |it: &Statement| to_pem("CERTIFICATE", it.anchors.iter().map(|it| &it.certificate));
    let crls =
        |it: &Statement| to_pem("X509 CRL", it.anchors.iter().filter_map(|it| it.crl.as_ref()));
    let named = regions
        .iter()
        .map(|it| (format!("spiffe://{}", it.dns_name()), *it))
        .chain([("ROOTCA".into(), home)]);
    let all = all_domains(regions.iter().map(|it| (it.dns_name(), anchors(it) + &crls(it))));
    named.map(|(name, it)| one_domain(&name, &anchors(it), &crls(it))).chain([all]).collect()
}

/// For a region that is not trusted. Envoy would keep its last anchors after an error, and check
/// nothing with none. So it gets one whose key is gone.
pub fn of_nobody(name: &str) -> Option<Bytes> {
    static ANCHOR: LazyLock<Option<String>> = LazyLock::new(|| {
        Some(to_pem("CERTIFICATE", [&key_carrier(&PrivateKey::generate().ok()?).ok()?]))
    });
    Some(one_domain(name, ANCHOR.as_ref()?, "").1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_those_that_envoy_has_accepted() {
        let lines = include_str!("../../tests/workload/accepted-by-envoy.txt").lines().skip(1);
        let accepted =
            Vec::from_iter(lines.map(|it| data_encoding::HEXLOWER.decode(it.as_bytes()).unwrap()));
        // Found by their armour, and not by the messages that are under test.
        let block =
            regex::Regex::new(r"(-----BEGIN [A-Z0-9 ]+-----\n[^-]+-----END [A-Z0-9 ]+-----\n)")
                .unwrap();
        let blocks = |at: usize| {
            Vec::from_iter(
                block
                    .find_iter(&String::from_utf8_lossy(&accepted[at]))
                    .map(|it| it.as_str().to_owned()),
            )
        };
        let domains = ["east", "hq", "west"].map(|it| format!("{it}.mesh.internal"));
        let made = [
            certificate("default", &blocks(0)[0], &"x".repeat(241)),
            all_domains(domains.into_iter().zip(blocks(1).chunks(2).map(<[_]>::concat))),
            one_domain("spiffe://west.mesh.internal", &blocks(2)[0], &blocks(2)[1]),
        ];
        assert_eq!(accepted, made.map(|(_, it)| [it, envelope(1)].concat()));
    }
}
