//! A key with its chain, or certificates to trust, as Java reads them.

use std::io;

use meshjoin_proto::identity::{Blob, PrivateKey};
use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, Pkcs12ImportPolicy, PrivateKeyChain};
use zeroize::Zeroizing;

/// Java's own default. The file's mode is what protects the key.
const PASSWORD: &str = "changeit";
/// Stretching a password that everyone knows would gain nothing.
const ITERATIONS: u32 = 1;
const KEY_ALIAS: &str = "meshjoin";

pub(super) struct Store {
    key: Option<PrivateKey>,
    certificates: Vec<Blob>,
}

impl Store {
    /// Without a key, each certificate is trusted.
    pub fn new(key: Option<&PrivateKey>, certificates: &[&Blob]) -> Self {
        Self { key: key.cloned(), certificates: certificates.iter().copied().cloned().collect() }
    }

    fn entries(&self) -> io::Result<KeyStore> {
        let certificates: Result<Vec<_>, _> =
            self.certificates.iter().map(|der| Certificate::from_der(der)).collect();
        let (certificates, mut store) = (certificates.map_err(io::Error::other)?, KeyStore::new());
        let Some(key) = &self.key else {
            for (at, certificate) in certificates.into_iter().enumerate() {
                store.add_entry(
                    &format!("{KEY_ALIAS}-{at}"),
                    KeyStoreEntry::Certificate(certificate),
                );
            }
            return Ok(store);
        };
        let der =
            Zeroizing::new(pem::parse(key.expose_pem()).map_err(io::Error::other)?.into_contents());
        let private = p12_keystore::PrivateKey::from_der(&der).map_err(io::Error::other)?;
        store.add_entry(
            KEY_ALIAS,
            KeyStoreEntry::PrivateKeyChain(PrivateKeyChain::new(
                &key.id().0[..],
                private,
                certificates,
            )),
        );
        Ok(store)
    }

    pub fn bytes(&self) -> io::Result<Zeroizing<Vec<u8>>> {
        let entries = self.entries()?;
        let written = entries
            .writer(PASSWORD)
            .encryption_iterations(ITERATIONS)
            .mac_iterations(ITERATIONS)
            .write();
        written.map(Zeroizing::new).map_err(io::Error::other)
    }

    /// Each writing has another salt, so the entries are compared.
    pub fn is_in(&self, bytes: &[u8]) -> bool {
        let held = KeyStore::from_pkcs12(bytes, PASSWORD, Pkcs12ImportPolicy::Strict);
        held.is_ok_and(|held| self.entries().is_ok_and(|own| own.entries().eq(held.entries())))
    }
}
