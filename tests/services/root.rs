//! The root stays, and leads to each region for as much as that is granted.

use std::sync::Arc;

use meshjoin_agent::transport::provider;
use meshjoin_proto::identity::Blob;
use rustls::{RootCertStore, pki_types::UnixTime, server::WebPkiClientVerifier};

use super::{create, leaf_of};
use crate::{
    common::{Federation, Host, Site, until},
    recovery::safe::Backup,
};

fn root(host: &Host) -> String {
    host.cli(&["root", "show"]).ok()
}

/// By a program that has this root, and perhaps that node's CRLs.
fn leads_to(root: &str, crls: Option<&Host>, chain: &[Blob]) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add(pem::parse(root).unwrap().contents().into()).unwrap();
    let crls = crls
        .into_iter()
        .flat_map(|it| it.certificates("roots-crl.pem"))
        .map(|it| it.to_vec().into());
    let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider())
        .with_crls(crls)
        .allow_unknown_revocation_status()
        .build()
        .unwrap();
    let chain = Vec::from_iter(chain.iter().map(|it| it[..].into()));
    verifier.verify_client_cert(&chain[0], &chain[1..], UnixTime::now()).is_ok()
}

#[track_caller]
fn wait_for_chain(root: &str, host: &Host, file: &str) -> Vec<Blob> {
    crate::common::eventually("its chain leads to the root", || {
        Some(host.certificates(file)).filter(|it| leads_to(root, None, it))
    })
}

#[test]
fn a_dropped_ca_a_withdrawn_grant_and_a_withdrawn_region_are_in_the_roots_crl() {
    let site = Site::new();
    let Federation { alice, bob, east: _east, west, hq } = Federation::start(&site);
    west.cli(&["names", "allow", "example.com"]).ok();
    create(&west, "shop --on bob --dns shop.example.com");
    leaf_of(&bob, "shop");
    let (narrow, first) = (root(&alice), wait_for_chain(&root(&alice), &bob, "cert.pem"));
    hq.cli(&["names", "grant", "west", "example.com"]).ok();
    let wide = root(&hq);
    let shop = wait_for_chain(&wide, &bob, "services/shop/cert.pem");
    assert!(
        leads_to(&narrow, None, &bob.certificates("cert.pem")) && !leads_to(&narrow, None, &shop)
    );
    let wait_until_listed =
        |chain: &[Blob]| until("the chain is refused", || !leads_to(&wide, Some(&alice), chain));
    until("alice has the grant", || root(&alice) == wide && leads_to(&wide, Some(&alice), &shop));

    hq.cli(&["names", "withdraw", "west", "example.com"]).ok();
    wait_until_listed(&shop);
    west.cli(&["ca", "rotate", "--now"]).ok();
    wait_until_listed(&first);
    let last = crate::common::eventually("bob has a chain again", || {
        Some(bob.certificates("cert.pem"))
            .filter(|it| it[0] != first[0] && leads_to(&wide, Some(&alice), it))
    });
    hq.cli(&["revoke", "--region", "west"]).ok();
    wait_until_listed(&last);
}

#[test]
fn a_withdrawn_grant_leaves_the_bundles_while_its_region_is_away() {
    let site = Site::new();
    let Federation { alice, bob: _bob, east: _east, mut west, hq } = Federation::start(&site);
    let has_name = || {
        let anchors = alice.certificates("bundle.pem");
        anchors.iter().any(|it| String::from_utf8_lossy(it).contains("example.com"))
    };
    west.cli(&["names", "allow", "example.com"]).ok();
    hq.cli(&["names", "grant", "west", "example.com"]).ok();
    until("alice believes west for that name", has_name);
    west.kill();
    hq.cli(&["names", "withdraw", "west", "example.com"]).ok();
    until("she no longer does", || !has_name());
    alice.wait_for_regions(&["east", "hq", "west"]);
}

#[test]
fn the_root_outlasts_a_restore_and_not_a_theft_or_a_join_to_a_global() {
    let site = Site::new();
    let east = site.region("east");
    let web1 = site.agent(&east, "web1").joined();
    let (first, backup) = (root(&web1), Backup::of(&site, &east));
    let east = backup.replace(&site, east, &[]);
    assert_eq!(root(&east), first);
    wait_for_chain(&first, &east, "cert.pem");

    let mut east = backup.replace(&site, east, &["--stolen"]);
    let second = root(&east);
    assert!(!leads_to(&first, None, &wait_for_chain(&second, &web1, "cert.pem")));
    until("the stolen root is gone", || !web1.read_cert_file("roots.pem").contains(&first));

    let hq = site.global("hq");
    east.stop();
    let _east = east.child_of(&hq, "region").joined();
    wait_for_chain(&root(&hq), &web1, "cert.pem");
    until("only the global's root is left", || {
        root(&web1) == root(&hq) && !web1.read_cert_file("roots.pem").contains(&second)
    });
}
