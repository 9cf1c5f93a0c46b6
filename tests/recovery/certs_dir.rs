//! A copy of `certs_dir` is worth one certificate lifetime.

use std::{collections::HashSet, fs};

use meshjoin_proto::{identity::PrivateKey, trust::presented_key};

use crate::{
    common::{Site, until},
    recovery::{agent, brisk_site, program::read_together, safe::Backup},
};

#[test]
fn each_renewal_brings_a_new_key_that_is_not_the_member_key_and_the_files_switch_together() {
    let site = Site::with(&["--certificate-lifetime", "5s"]);
    let east = site.region("east");
    let web1 = agent(&site, &east, "web1").joined();
    let hosts = [&web1, &east];
    let member_keys = hosts.map(|it| it.key().id());
    let mut seen = hosts.map(|_| HashSet::new());
    until("both have renewed twice", || {
        for (host, seen) in hosts.iter().zip(&mut seen) {
            let [key, cert] = read_together(host, ["key.pem", "cert.pem"]);
            let key = PrivateKey::from_pem(&key).unwrap().id();
            assert_eq!(presented_key(pem::parse(&cert).unwrap().contents()).unwrap().id(), key);
            assert!(!member_keys.contains(&key));
            seen.insert((key, cert));
        }
        seen.iter().all(|it| it.len() >= 3)
    });
    for pairs in seen {
        assert_eq!(pairs.iter().map(|(key, _)| key).collect::<HashSet<_>>().len(), pairs.len());
    }
    assert_eq!(hosts.map(|it| it.key().id()), member_keys);

    // One rename of the link that they share is the whole switch.
    let folders = ["key.pem", "cert.pem", "bundle.pem", "crl.pem", "regions"]
        .map(|name| fs::read_link(web1.cert_file(name)).unwrap().parent().unwrap().to_owned());
    assert!(folders.iter().all(|it| *it == folders[0]), "{folders:?}");
    assert!(web1.state_dir.join("certs").join(&folders[0]).is_symlink());
}

#[test]
fn a_restored_controller_takes_over_its_own_folder() {
    let site = brisk_site("regional-ca");
    let folder = site.path("shared").display().to_string();
    let east = site.controller("region", "east").with(&["--certs-dir", &folder]).started();
    east.cli(&["ca", "rotate", "--now"]).ok();
    let read = || fs::read_to_string(site.path("shared/cert.pem")).unwrap();
    let before = read();
    let _east = Backup::of(&site, &east).replace(&site, east, &[]);
    until("it has written its files", || read() != before);
}
