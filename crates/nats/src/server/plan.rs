//! The files that a server should run on, and how to get there from those that it has.

use std::{collections::BTreeMap, path::Path};

use meshjoin_agent::store::{StoreError, write_private};
use meshjoin_proto::{
    identity::{Blob, PrivateKey},
    trust::Leaf,
};
use pem::Pem;
use serde_json::{Value, json};

use super::process::CONFIG_FILE;

/// The configuration is JSON, which nats-server reads, so no name can ever become syntax in it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Plan {
    pub config: Value,
    /// By file name.
    pub certificates: BTreeMap<String, Vec<Blob>>,
    pub keys: BTreeMap<String, PrivateKey>,
}

impl Plan {
    pub fn new(name: &str) -> Self {
        // All that waits for a connection must be written within the deadline, or the server hangs
        // up. The usual 10 s are too few for one large message on a slow line.
        let config = json!({ "server_name": name, "logtime": false, "write_deadline": "5m" });
        Self { config, certificates: BTreeMap::new(), keys: BTreeMap::new() }
    }

    /// Adds the files for one side of mutual TLS, and returns the block that names them.
    pub fn tls(
        &mut self,
        name: &str,
        (leaf, key): (&Leaf, &PrivateKey),
        anchors: Vec<Blob>,
    ) -> Value {
        let key_file = format!("{name}.key.pem");
        self.keys.insert(key_file.clone(), key.clone());
        let (cert_file, ca_file) = (format!("{name}.cert.pem"), format!("{name}.ca.pem"));
        self.certificates.insert(cert_file.clone(), vec![leaf.der.clone()]);
        self.certificates.insert(ca_file.clone(), anchors);
        json!({ "cert_file": cert_file, "key_file": key_file, "ca_file": ca_file, "timeout": 10 })
    }

    /// It blocks.
    pub fn write(&self, folder: &Path, before: Option<&Self>) -> Result<(), StoreError> {
        for (name, key) in self
            .keys
            .iter()
            .filter(|(name, key)| before.is_none_or(|it| it.keys.get(*name) != Some(key)))
        {
            write_private(&folder.join(name), key.expose_pem().as_bytes())?;
        }
        for (name, ders) in &self.certificates {
            if before.is_none_or(|it| it.certificates.get(name) != Some(ders)) {
                let blocks: Vec<_> = ders.iter().map(|it| Pem::new("CERTIFICATE", &**it)).collect();
                write_private(&folder.join(name), pem::encode_many(&blocks).as_bytes())?;
            }
        }
        write_private(&folder.join(CONFIG_FILE), format!("{:#}\n", self.config).as_bytes())
    }

    pub(crate) fn has_store(&self) -> bool {
        self.config.get("jetstream").is_some()
    }

    fn accounts_not_in<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a String> {
        let names = self.config["accounts"].as_object().into_iter().flat_map(|it| it.keys());
        names.filter(|name| other.config["accounts"].get(name).is_none())
    }

    /// A reload neither changes the remotes nor cuts a leaf node whose user has gone.
    pub(crate) fn needs_restart_after(&self, before: &Self) -> bool {
        let leaves = &before.config["leafnodes"];
        *leaves != self.config["leafnodes"]
            || (!leaves.is_null() && before.accounts_not_in(self).next().is_some())
    }

    /// A new account's imports work only from its second reload. This plan is for the first, and
    /// lets nobody into such an account.
    pub(crate) fn first_step_after(&self, before: &Self) -> Option<Self> {
        let mut step = self.clone();
        for name in self.accounts_not_in(before) {
            step.config["accounts"][name]["users"] = json!([]);
        }
        Some(step).filter(|step| step != self)
    }
}
