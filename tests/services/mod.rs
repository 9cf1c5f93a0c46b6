//! Services: who holds one, their files, and the names that lead to them.

mod bad_input;
mod files;
mod holders;
mod resolving;
mod root;

use std::{fs, path::Path};

use meshjoin_proto::{
    identity::{Blob, PrivateKey},
    trust::Leaf,
};

use crate::common::{Host, eventually, until};

#[track_caller]
pub fn create(controller: &Host, words: &str) {
    controller.cli(&Vec::from_iter(["service", "create"].into_iter().chain(words.split(' ')))).ok();
}

/// The leaf in a folder, once it has one. Its key is beside it.
#[track_caller]
pub fn leaf_in(dir: impl AsRef<Path>) -> Leaf {
    eventually("the service has files", || {
        let set = dir.as_ref().join(".current").canonicalize().ok()?;
        let [chain, key] = ["cert.pem", "key.pem"].map(|it| fs::read_to_string(set.join(it)).ok());
        let (der, key): (Blob, _) = (pem::parse(chain?).unwrap().contents().into(), key?);
        let leaf = Leaf::read(der).unwrap();
        assert_eq!(leaf.key, PrivateKey::from_pem(&key).unwrap().public());
        Some(leaf)
    })
}

#[track_caller]
pub fn leaf_of(host: &Host, service: &str) -> Leaf {
    leaf_in(host.cert_file(&format!("services/{service}")))
}

#[track_caller]
pub fn wait_until_gone(host: &Host, service: &str) {
    until("its files are gone", || {
        !Path::new(&host.cert_file(&format!("services/{service}"))).exists()
    });
}
