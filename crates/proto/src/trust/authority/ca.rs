//! One CA of a region, with its key.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use x509_parser::prelude::{CertificateRevocationList, FromDer};

use super::{CaConfig, Terms};
use crate::{
    identity::{Blob, Identity, PrivateKey, Time, key_as_pem},
    trust::{
        Statement, TrustError,
        leaf::Serial,
        profile::{BACKDATE, SigningCa},
    },
    wire::{Anchor, StatementBody},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Ca {
    pub number: u32,
    #[serde(with = "key_as_pem")]
    pub key: PrivateKey,
    pub certificate: Blob,
    pub created_at: Time,
    pub not_after: Time,
    pub issues_from: Time,
    /// The longest lifetime that any of its leaves can have, whatever the setting is now.
    pub longest_leaf: Duration,
    /// When each was revoked. Entries stay as long as the CA, since any clock may be wrong.
    revoked: BTreeMap<Serial, Time>,
}

impl Ca {
    pub fn create(
        config: &CaConfig,
        number: u32,
        now: Time,
        issues_from: Time,
    ) -> Result<Self, TrustError> {
        let Identity { domain, region, .. } = &config.identity;
        let key = PrivateKey::generate()?;
        let created_at = now.whole_seconds();
        let not_after = (created_at + config.ca_lifetime).whole_seconds();
        let certificate =
            SigningCa { domain, region, number, key: &key }.certificate(now, not_after)?;
        let (issues_from, longest_leaf) =
            (issues_from.whole_seconds(), config.certificate_lifetime);
        Ok(Self {
            number,
            key,
            certificate,
            created_at,
            not_after,
            issues_from,
            longest_leaf,
            revoked: BTreeMap::new(),
        })
    }

    pub fn signer<'a>(&'a self, body: &'a StatementBody) -> SigningCa<'a> {
        SigningCa {
            domain: &body.domain,
            region: &body.region,
            number: self.number,
            key: &self.key,
        }
    }

    /// Whether a leaf signed now would verify, and last long enough to be of use.
    pub(crate) fn is_usable(&self, now: Time) -> bool {
        (self.created_at - BACKDATE..self.not_after - Duration::from_secs(2)).contains(&now)
    }

    pub fn terms(&self, config: &CaConfig, now: Time) -> Terms {
        let terms =
            Terms::new(self.number, now, config.certificate_lifetime.min(self.longest_leaf));
        Terms { not_after: terms.not_after.min(self.not_after), ..terms }
    }

    pub fn revoke(&mut self, leaves: &[Terms], now: Time) {
        for leaf in leaves.iter().filter(|leaf| leaf.ca == self.number) {
            self.revoked.entry(leaf.serial).or_insert(now);
        }
    }

    /// Lists again what this CA's CRL listed in a statement that the ledger has lost.
    pub(crate) fn adopt_crl(&mut self, shown: &Statement, now: Time) {
        let anchor = shown.anchors.iter().find(|it| it.certificate == self.certificate);
        let der = anchor.and_then(|it| it.crl.as_deref()).unwrap_or_default();
        let Ok((_, crl)) = CertificateRevocationList::from_der(der) else { return };

        for serial in
            crl.iter_revoked_certificates().filter_map(|it| it.raw_serial().try_into().ok())
        {
            self.revoked.entry(Serial(serial)).or_insert(now);
        }
    }

    pub fn anchor(&self, body: &StatementBody, now: Time) -> Result<Anchor, TrustError> {
        let revoked = self.revoked.iter().map(|(serial, at)| (*serial, *at));
        let crl = self.signer(body).crl(body.generation, revoked, now, self.not_after)?;
        Ok(Anchor { certificate: self.certificate.clone(), crl: Some(crl) })
    }
}
