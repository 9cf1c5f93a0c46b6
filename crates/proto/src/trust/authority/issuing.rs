//! The leaves and vouchers that an authority signs.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Authority, ca::Ca};
use crate::{
    identity::{
        Blob, Holder, Identity, KeyId, Label, PrivateKey, PublicKey, StoredKey, Time, TrustMode,
    },
    trust::{
        CaConfig, Credential, Issuer, Leaf, ParentChain, Serial, TrustError, jwt,
        profile::{self, SigningCa},
    },
    wire::{Issued, RegionIdentity, ServiceTerms, Voucher, VoucherBody},
};

/// What is fixed about a leaf before it is signed, and must be kept to revoke it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub serial: Serial,
    pub ca: u64,
    pub issued_at: Time,
    pub not_after: Time,
}

impl Terms {
    pub fn new(ca: u64, now: Time, lifetime: Duration) -> Self {
        let issued_at = now.whole_seconds();
        Self {
            serial: Serial::random(),
            ca,
            issued_at,
            not_after: (issued_at + lifetime).whole_seconds(),
        }
    }

    pub fn of(leaf: &Leaf) -> Self {
        let ca = match leaf.issuer {
            Issuer::Ca(number) => number,
            Issuer::Itself => 0,
        };
        Self { serial: leaf.serial, ca, issued_at: leaf.issued_at(), not_after: leaf.not_after }
    }

    pub fn lifetime(&self) -> Duration {
        self.not_after.since(self.issued_at)
    }

    /// Whether these are in the first third of their life, so that asking again gains nothing.
    pub(crate) fn is_fresh(&self, now: Time) -> bool {
        (self.issued_at..self.issued_at + self.lifetime() / 3).contains(&now)
    }
}

/// What is signed for one member once the ledger has committed it, outside the ledger's time.
#[derive(Clone)]
pub struct Signing {
    root: KeyId,
    leaf: Option<(PrivateKey, PublicKey, Terms)>,
    voucher: Option<(PrivateKey, VoucherBody)>,
    /// If the leaf is for a service, and not for the member itself.
    service: Option<(Label, ServiceTerms)>,
}

impl Signing {
    pub(crate) fn for_service(self, name: &Label, service: &ServiceTerms) -> Self {
        Self { service: Some((name.clone(), service.clone())), ..self }
    }

    pub fn sign(&self, identity: &Identity) -> Result<Issued, TrustError> {
        let Identity { domain, region, .. } = identity;
        let leaf = self.leaf.as_ref().map(|(ca, key, terms)| {
            let ca = SigningCa { domain, region, number: terms.ca, key: ca };
            match &self.service {
                Some((name, service)) => ca.sign_service(
                    &Identity { holder: Holder::Service, name: name.clone(), ..identity.clone() },
                    *key,
                    service,
                    terms,
                ),
                None => ca.sign_leaf(identity, *key, &[], terms),
            }
        });
        let of = RegionIdentity { domain, region, root: self.root };
        let voucher = self.voucher.as_ref().map(|(ca, body)| Voucher::sign(of, body, ca));
        Ok(Issued { leaf: leaf.transpose()?, voucher: voucher.transpose()? })
    }
}

impl Authority {
    pub(super) fn issuing_ca(&self, now: Time) -> Option<&Ca> {
        let usable = self.cas.iter().rev().find(|ca| ca.issues_from <= now && ca.is_usable(now));
        usable.filter(|_| self.statement.trust == TrustMode::RegionalCa)
    }

    /// The terms of a leaf issued now. None in direct trust, or until a clock jump is mended.
    pub fn terms(&self, config: &CaConfig, now: Time) -> Option<Terms> {
        self.terms_for(config.certificate_lifetime, now)
    }

    pub(crate) fn terms_for(&self, lifetime: Duration, now: Time) -> Option<Terms> {
        self.issuing_ca(now).map(|ca| ca.terms(lifetime, now))
    }

    pub(crate) fn jwt_key(&self, now: Time) -> Option<&PrivateKey> {
        Some(&self.issuing_ca(now)?.jwt_key.as_ref()?.0)
    }

    pub fn token(
        &self,
        subject: &Identity,
        audience: &[String],
        now: Time,
    ) -> Result<String, TrustError> {
        let key = self
            .jwt_key(now)
            .ok_or_else(|| TrustError::UnknownIssuer(self.statement.region.clone()))?;
        jwt::sign(key, subject, audience, now)
    }

    /// A voucher is from the newest CA, so that a hurried rotation never disowns a new one.
    pub fn signing(
        &self,
        leaf: Option<(PublicKey, Terms)>,
        voucher: Option<VoucherBody>,
    ) -> Signing {
        let key_of =
            |number| self.cas.iter().find(|ca| ca.number == number).map(|ca| ca.key.clone());
        Signing {
            root: self.statement.root(),
            leaf: leaf.and_then(|(key, terms)| Some((key_of(terms.ca)?, key, terms))),
            voucher: key_of(self.newest_ca()).zip(voucher),
            service: None,
        }
    }

    /// What the controller's listener presents. It is from the newest CA even before that signs
    /// for members, because a node that has heard of that CA accepts no older one.
    pub fn listener_chain(
        &self,
        config: &CaConfig,
        key: PublicKey,
        now: Time,
    ) -> Result<Vec<Blob>, TrustError> {
        let ca = self.cas.last().ok_or(TrustError::Statement("it has no CA"))?;
        if !now.is_plausible() {
            return Err(TrustError::ClockNotSet(now));
        }
        let terms = Terms::new(ca.number, now, config.certificate_lifetime);
        Ok(vec![
            ca.signer(&self.statement).sign_listener(config, key, &terms)?,
            ca.strict.first().cloned().unwrap_or_default(),
        ])
    }

    /// Whether the listener may go on presenting this chain.
    pub fn may_listen_with(
        &self,
        chain: &ParentChain,
        config: &CaConfig,
        key: PublicKey,
        now: Time,
    ) -> bool {
        let leaf = &chain.leaf;
        chain.signer() == self.statement.newest_key()
            && leaf.key == key
            && !leaf.is_due(now)
            && leaf.addresses == config.addresses
    }

    /// The controller's leaf for other programs, if `current` will no longer do.
    pub fn next_own_leaf(
        &self,
        config: &CaConfig,
        current: Option<&Leaf>,
        now: Time,
    ) -> Result<Option<Credential>, TrustError> {
        let no_issuer = || TrustError::UnknownIssuer(self.statement.region.clone());
        if config.trust == TrustMode::Direct {
            // Peers need time to pin a new leaf, so it waits a sixth of its life.
            let mut leaves: Vec<_> = self.own_leaves.iter().collect();
            if leaves.iter().any(|it| it.leaf.check_dates(now).is_ok()) {
                leaves.retain(|it| it.leaf.check_dates(now).is_ok());
            }
            let is_known = |it: &&&Credential| now >= it.leaf.issued_at() + it.leaf.lifetime() / 6;
            let own = *leaves.iter().rfind(is_known).or(leaves.first()).ok_or_else(no_issuer)?;
            return Ok((Some(&own.leaf) != current).then(|| own.clone()));
        }
        if current.is_some_and(|it| !it.is_due(now) && !self.statement.disowns(it)) {
            return Ok(None);
        }
        let ca = self.issuing_ca(now).ok_or_else(no_issuer)?;
        if !now.is_plausible() {
            return Err(TrustError::ClockNotSet(now));
        }
        let (key, terms) = (PrivateKey::generate()?, ca.terms(config.certificate_lifetime, now));
        let der =
            ca.signer(&self.statement).sign_leaf(&config.identity, key.public(), &[], &terms)?;
        Ok(Some(Credential { leaf: Leaf::read(der)?, key: StoredKey(key) }))
    }

    /// The same leaf with the controller's addresses, for its NATS server, if `current` will no longer do.
    /// Other regions would refuse it.
    pub fn next_addressed_leaf(
        &self,
        config: &CaConfig,
        own: &Leaf,
        current: Option<&Leaf>,
    ) -> Result<Option<Leaf>, TrustError> {
        let is_current = current.map_or(config.addresses.is_empty(), |it| {
            it.key == own.key && it.addresses == config.addresses
        });
        let ca =
            self.cas.iter().find(|ca| own.issuer == Issuer::Ca(ca.number)).filter(|_| !is_current);
        let terms = Terms { serial: Serial::random(), ..Terms::of(own) };
        ca.map(|ca| {
            Leaf::read(ca.signer(&self.statement).sign_leaf(
                &config.identity,
                own.key,
                &config.addresses,
                &terms,
            )?)
        })
        .transpose()
    }
}

pub(super) fn direct_leaf(config: &CaConfig, now: Time) -> Result<Credential, TrustError> {
    let (key, terms) = (PrivateKey::generate()?, Terms::new(0, now, config.certificate_lifetime));
    let der = profile::direct_leaf(&config.identity, &key, &config.addresses, &terms)?;
    Ok(Credential { leaf: Leaf::read(der)?, key: StoredKey(key) })
}
