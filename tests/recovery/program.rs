//! What a program that reads `bundle.pem` and `crl.pem` makes of a certificate.

use std::{fs, sync::Arc};

use meshjoin_agent::store::StateDir;
use meshjoin_proto::{
    identity::Blob,
    trust::{Issuer, Leaf, Statement},
};
use tokio_rustls::rustls::{
    RootCertStore, crypto::aws_lc_rs, pki_types::UnixTime, server::WebPkiClientVerifier,
};

use crate::common::{Host, eventually, until};

/// The certificate in `cert.pem` now, as a thief would copy it.
pub fn leaf(host: &Host) -> Blob {
    host.certificates("cert.pem").remove(0)
}

/// The number of the CA that signed it.
pub fn issuer(host: &Host) -> u64 {
    match Leaf::read(leaf(host)).unwrap().issuer {
        Issuer::Ca(number) => number,
        Issuer::Itself => panic!("direct trust has no CA"),
    }
}

/// The contents of these files, as they were at one moment.
pub fn read_together<const N: usize>(host: &Host, names: [&str; N]) -> [String; N] {
    eventually("the files hold still", || {
        let folder = fs::canonicalize(host.cert_file("cert.pem")).ok()?.parent()?.to_owned();
        let texts = names.iter().map(|name| fs::read_to_string(folder.join(name)).ok());
        texts.collect::<Option<Vec<_>>>()?.try_into().ok()
    })
}

pub fn accepts(verifier: &Host, leaf: &Blob) -> bool {
    let [bundle, crls] = read_together(verifier, ["bundle.pem", "crl.pem"])
        .map(|text| pem::parse_many(text).unwrap());
    // Direct trust has no CRLs, and pins the leaves themselves.
    if crls.is_empty() {
        return bundle.iter().any(|pinned| pinned.contents() == &leaf[..]);
    }
    let mut roots = RootCertStore::empty();
    bundle.iter().for_each(|ca| roots.add(ca.contents().into()).unwrap());
    // rustls cannot check those of another region. The `verifiers` tests have what can.
    roots.roots.iter_mut().for_each(|it| it.name_constraints = None);
    WebPkiClientVerifier::builder_with_provider(
        Arc::new(roots),
        Arc::new(aws_lc_rs::default_provider()),
    )
    .with_crls(crls.into_iter().map(|it| it.into_contents().into()))
    .build()
    .unwrap()
    .verify_client_cert(&leaf[..].into(), &[], UnixTime::now())
    .is_ok()
}

#[track_caller]
pub fn wait_until_accepted(verifier: &Host, subject: &Host) {
    until("the certificate verifies", || accepts(verifier, &leaf(subject)));
}

#[track_caller]
pub fn wait_until_refused(verifier: &Host, leaf: &Blob) {
    until("the certificate is refused", || !accepts(verifier, leaf));
}

/// Whether the node has stored what this controller last said of its region.
pub fn has_news(node: &Host, controller: &Host) -> bool {
    let record = |host: &Host| StateDir::peek(&host.state_dir).unwrap().unwrap();
    let said: Statement = record(controller).home().unwrap().clone();
    let file = format!("regions/{}.pem", said.region);
    let crls = node.certificates("crl.pem");
    record(node).held(&said.region).is_some_and(|it| it.statement == said)
        && said.anchors.iter().all(|it| {
            node.certificates(&file).contains(&it.certificate)
                && it.crl.as_ref().is_none_or(|crl| crls.contains(crl))
        })
}

#[track_caller]
pub fn wait_for_news(node: &Host, controller: &Host) {
    until("the node has heard its controller's latest", || has_news(node, controller));
}
