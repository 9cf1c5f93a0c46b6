//! West's CA forges east's names, and each library gives the manual's table.

use std::{fs, process::Command, sync::Arc};

use meshjoin_agent::transport::provider;
use meshjoin_proto::{identity::PrivateKey, trust::Authority};
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, KeyIdMethod, SanType,
};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, UnixTime, pem::PemObject},
    server::WebPkiClientVerifier,
};

use crate::common::{
    Host, Output, Site,
    raw::{ca_key, new_key},
    until,
};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/verifiers");

fn subject(name: &str, region: &str) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::OrganizationName, "mesh.internal");
    subject.push(DnType::OrganizationalUnitName, region);
    subject.push(DnType::CommonName, name);
    subject
}

/// The regions whose DNS name, address, SPIFFE id and subject a leaf has.
fn forge(ca: &PrivateKey, [dns, address, id, unit]: [&str; 4]) -> String {
    let (mut issuer, mut leaf) = (CertificateParams::default(), CertificateParams::default());
    issuer.distinguished_name = subject("meshjoin CA 0", "west");
    issuer.key_identifier_method = KeyIdMethod::PreSpecified(ca.public().id().0.into());
    leaf.distinguished_name = subject(&format!("db.{unit}"), unit);
    leaf.subject_alt_names = vec![
        SanType::DnsName(format!("db.{dns}.mesh.internal").try_into().unwrap()),
        SanType::IpAddress([10, if address == "east" { 1 } else { 2 }, 0, 7].into()),
        SanType::URI(format!("spiffe://{id}.mesh.internal/service/db").try_into().unwrap()),
    ];
    leaf.serial_number = Some(u64::from(rand::random::<u32>()).into());
    leaf.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    leaf.use_authority_key_identifier_extension = true;
    leaf.signed_by(&new_key().public(), &rcgen::Issuer::new(issuer, ca)).unwrap().pem()
}

fn stolen_key(controller: &Host) -> PrivateKey {
    let ledger = rusqlite::Connection::open(controller.state_dir.join("ledger.sqlite")).unwrap();
    let json: Vec<u8> = ledger
        .query_row("SELECT CAST(body AS BLOB) FROM documents WHERE name = 'authority'", [], |it| {
            it.get(0)
        })
        .unwrap();
    ca_key(&serde_json::from_slice::<Authority>(&json).unwrap(), 0).unwrap()
}

fn passes(program: &str, words: &[&str]) -> bool {
    Output::of(Command::new(program).args(words), b"").code == 0
}

fn answers(command: &mut Command) -> Vec<bool> {
    Output::of(command, b"").ok().lines().map(|it| it == "yes").collect()
}

fn rustls_accepts(anchors: &str, chain: &str) -> bool {
    let read =
        |path| Vec::from_iter(CertificateDer::pem_file_iter(path).unwrap().map(Result::unwrap));
    let (mut roots, chain) = (RootCertStore::empty(), read(chain));
    roots.add_parsable_certificates(read(anchors));
    let verifier =
        WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider()).build().unwrap();
    verifier.verify_client_cert(&chain[0], &chain[1..], UnixTime::now()).is_ok()
}

fn nss_answers(site: &Site, anchors: &str, chains: &[String]) -> Vec<bool> {
    let database = format!("sql:{}", site.path("").display());
    assert!(passes("certutil", &["-d", &database, "-N", "--empty-password"]));
    for (at, anchor) in pem::parse_many(fs::read(anchors).unwrap()).unwrap().iter().enumerate() {
        let file = site.file("anchor.der", anchor.contents());
        assert!(passes(
            "certutil",
            &["-d", &database, "-A", "-t", "CT,,", "-n", &at.to_string(), "-i", &file]
        ));
    }
    chains
        .iter()
        .map(|chain| passes("vfychain", &["-d", &database, "-u", "0", "-a", chain]))
        .collect()
}

/// The manual's file for a verifier, and whether that refuses each of the four forgeries.
fn row_of(verifier: &str) -> (&'static str, [bool; 4]) {
    let is_its = |line: &&str| {
        line.split('|').nth(1).is_some_and(|it| it.split([' ', ',']).any(|word| word == verifier))
    };
    let row = include_str!("../../docs/certificates.md").lines().find(is_its).unwrap();
    let cells: Vec<_> = row.split('|').map(|it| it.trim_matches([' ', '`'])).collect();
    (cells[2], [3, 3, 4, 5].map(|at| cells[at] == "yes"))
}

#[test]
#[ignore = "needs openssl, Go, a JDK, certtool and certutil"]
fn each_library_refuses_what_the_manual_says_of_wests_forgeries() {
    let site = Site::new();
    let hq = site.global("hq");
    let [east, mut west] = ["east", "west"].map(|name| site.region_under(&hq, name));
    let verifier = site.agent(&east, "web1").with(&["--certs-formats", "pkcs12"]).joined();
    for (region, name, range) in [(&east, "east", "10.1.0.0/16"), (&west, "west", "10.2.0.0/16")] {
        region.cli(&["names", "allow", range]).ok();
        hq.cli(&["names", "grant", name, range]).ok();
    }
    // What it allows itself, and is not granted, counts nowhere else.
    west.cli(&["names", "allow", "10.1.0.0/16"]).ok();
    west.cli(&["service", "create", "db", "--on", "c1", "--ip", "10.2.0.7"]).ok();
    let honest = west.cert_file("services/db/cert.pem");
    until("the grant is in the files", || {
        passes("openssl", &["verify", "-CAfile", &verifier.cert_file("bundle.pem"), &honest])
            && rustls_accepts(&verifier.cert_file("roots.pem"), &honest)
    });
    west.stop();

    let (key, delegation) =
        (stolen_key(&west), pem::encode(&pem::parse_many(fs::read(&honest).unwrap()).unwrap()[1]));
    let mut chains = vec![honest];
    // The last is forged in nothing.
    for forged in 0..5 {
        let regions = std::array::from_fn(|at| if at == forged { "east" } else { "west" });
        chains.push(site.file(&format!("{forged}.pem"), forge(&key, regions) + &delegation));
    }

    for library in ["OpenSSL", "NSS", "Go", "GnuTLS", "Java", "rustls"] {
        let (file, refuses) = row_of(library);
        let (anchors, each) = (verifier.cert_file(file), chains.iter());
        let accepted = match library {
            "OpenSSL" => each
                .map(|it| {
                    passes(
                        "openssl",
                        &[
                            "verify",
                            "-no-CApath",
                            "-no-CAstore",
                            "-CAfile",
                            &anchors,
                            "-untrusted",
                            it,
                            it,
                        ],
                    )
                })
                .collect(),
            "GnuTLS" => each
                .map(|it| {
                    passes(
                        "certtool",
                        &["--verify", "--load-ca-certificate", &anchors, "--infile", it],
                    )
                })
                .collect(),
            "NSS" => nss_answers(&site, &anchors, &chains),
            "Go" => answers(
                Command::new("go")
                    .env("CGO_ENABLED", "0")
                    .args(["run", &format!("{SOURCES}/verify.go"), &anchors])
                    .args(each),
            ),
            "Java" => {
                assert_eq!(file, "roots.pem");
                answers(
                    Command::new("java")
                        .args([
                            "-XX:TieredStopAtLevel=1",
                            &format!("{SOURCES}/Verify.java"),
                            &verifier.cert_file("truststore.p12"),
                        ])
                        .args(each),
                )
            }
            _ => each.map(|it| rustls_accepts(&anchors, it)).collect(),
        };
        assert_eq!(accepted, [&[true][..], &refuses.map(|it| !it), &[true]].concat(), "{library}");
    }
}
