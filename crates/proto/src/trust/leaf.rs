//! A leaf that follows the profile. Who signed it is a separate question.

use std::{net::IpAddr, time::Duration};

use serde::{Deserialize, Serialize};
use x509_parser::extensions::GeneralName;

use super::{
    Statement, TrustError,
    constraints::{self, Constraints},
    inspect::{self, Extensions, Subject, Usage, require},
    profile::BACKDATE,
};
use crate::{
    byte_id, chance,
    identity::{Blob, Holder, HostName, Identity, KeyId, PrivateKey, PublicKey, StoredKey, Time},
};

const DIGITAL_SIGNATURE: u16 = 1;

byte_id! {
    /// A certificate's serial number.
    Serial, 16
}

impl Serial {
    /// Positive and of full length, so that DER writes exactly these bytes.
    pub fn random() -> Self {
        Self::from_bits(chance::pick())
    }

    pub(super) fn from_bits(mut bytes: [u8; 16]) -> Self {
        bytes[0] = bytes[0] & 0x3f | 0x40;
        Self(bytes)
    }
}

/// Who a leaf says signed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Issuer {
    /// The CA with this number, of the region that the leaf's name ends in.
    Ca(u64),
    Itself,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Blob", into = "Blob")]
pub struct Leaf {
    pub der: Blob,
    pub identity: Identity,
    pub key: PublicKey,
    /// A service's further DNS names.
    pub aliases: Vec<HostName>,
    pub addresses: Vec<IpAddr>,
    pub issuer: Issuer,
    /// Two CAs can have one number after a fork, so this says which is meant.
    pub(super) issuer_key: Option<KeyId>,
    pub serial: Serial,
    pub not_before: Time,
    pub not_after: Time,
    signed_part: Blob,
    signature: Blob,
}

/// A leaf with the key that was made for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    pub leaf: Leaf,
    pub key: StoredKey,
}

impl Credential {
    /// Whether a parent has signed what was asked for.
    pub(crate) fn check(
        der: Blob,
        key: PrivateKey,
        identity: &Identity,
        issuer: &Statement,
    ) -> Result<Self, TrustError> {
        let leaf = Leaf::read(der)?;
        if leaf.identity != *identity || leaf.key != key.public() {
            return Err(TrustError::Profile("it is for another name or key"));
        }
        issuer
            .has_signed(&leaf)
            .then_some(Self { leaf, key: StoredKey(key) })
            .ok_or_else(|| TrustError::UnknownIssuer(issuer.region.clone()))
    }
}

impl Leaf {
    /// Derives the identity from the one DNS name, and requires all else to agree with it.
    pub fn read(der: Blob) -> Result<Self, TrustError> {
        let (leaf, usage) = Self::read_any(der)?;
        require(usage == Usage::Tls, "its usages are not those of a TLS leaf").map(|()| leaf)
    }

    /// Also reads what a controller's mesh port presents.
    pub(super) fn read_any(der: Blob) -> Result<(Self, Usage), TrustError> {
        let certificate = inspect::parse(&der)?;
        let extensions = Extensions::read(&certificate)?;
        let is_tls_leaf = extensions.basic == Some((false, None))
            && extensions.key_usage == Some(DIGITAL_SIGNATURE);
        require(is_tls_leaf, "its usages are not those of a TLS leaf")?;

        let [GeneralName::DNSName(dns_name), GeneralName::URI(uri), rest @ ..] = extensions.names
        else {
            return Err(TrustError::Profile("it does not have one DNS name and one URI"));
        };
        let aliases: Vec<_> = rest.iter().map_while(host_name).collect();
        let addresses: Option<Vec<_>> = rest[aliases.len()..].iter().map(ip_address).collect();
        let addresses = addresses.ok_or(TrustError::Profile("it has a further name"))?;
        let subject = Subject::read(certificate.subject())?;
        let domain = subject.domain.parse().ok();
        let identity = domain.and_then(|domain| Identity::from_names(dns_name, uri, domain));
        let identity = identity.ok_or(TrustError::Profile("its URI and DNS name disagree"))?;
        let domain = identity.domain.as_str();
        let expected =
            Subject { domain, unit: identity.region.as_str(), name: &identity.common_name() };
        let of_version_1 = Subject { domain, unit: &identity.unit(), name: identity.name.as_str() };
        let is_service = identity.holder == Holder::Service;
        require(
            subject == expected || (subject == of_version_1 && !is_service),
            "its subject and DNS name disagree",
        )?;
        require(aliases.is_empty() || is_service, "it has a further name")?;
        require(
            addresses.is_empty() || is_service || identity.holder == Holder::Controller,
            "only a controller or a service has IP addresses",
        )?;

        let signer = Subject::read(certificate.issuer())?;
        let (issuer, constraint) = match signer.ca_number(&identity.domain, &identity.region) {
            Some(number) => (Issuer::Ca(number), None),
            None if signer == subject && !is_service => {
                (Issuer::Itself, Some(Constraints::only(dns_name).encode()))
            }
            None => return Err(TrustError::Profile("its issuer is not the region in its name")),
        };
        require(
            extensions.constraints.map(|it| it.value) == constraint.as_deref(),
            "its name constraint is wrong",
        )?;

        let serial = certificate.raw_serial().try_into().map(Serial);
        let leaf = Self {
            issuer_key: extensions.issuer_key,
            key: inspect::key_of(&certificate)?,
            serial: serial.map_err(|_| TrustError::Profile("its serial is not 16 bytes"))?,
            not_before: inspect::time_of(certificate.validity().not_before),
            not_after: inspect::time_of(certificate.validity().not_after),
            signed_part: certificate.tbs_certificate.as_ref().into(),
            signature: certificate.signature_value.data[..].into(),
            der: der.clone(),
            identity,
            aliases,
            addresses,
            issuer,
        };
        Ok((leaf, extensions.usage.unwrap_or(Usage::Other)))
    }

    #[must_use]
    pub fn is_signed_by(&self, key: PublicKey) -> bool {
        key.signed(&self.signed_part, &self.signature)
    }

    pub fn is_self_signed(&self) -> bool {
        self.issuer == Issuer::Itself && self.is_signed_by(self.key)
    }

    pub fn check_dates(&self, now: Time) -> Result<(), TrustError> {
        if now < self.not_before {
            Err(TrustError::NotYetValid(self.not_before))
        } else if now >= self.not_after {
            Err(TrustError::Expired(self.not_after))
        } else {
            Ok(())
        }
    }

    pub fn issued_at(&self) -> Time {
        self.not_before + BACKDATE
    }

    pub fn lifetime(&self) -> Duration {
        self.not_after.since(self.issued_at())
    }

    /// A point between half and two thirds of its life. The random serial picks it, so that a
    /// fleet's renewals stay spread through any restart.
    pub fn renew_at(&self) -> Time {
        let share = f64::from(u16::from_be_bytes([self.serial.0[14], self.serial.0[15]])) / 65536.0;
        self.issued_at() + self.lifetime().mul_f64(0.5 + share / 6.0)
    }

    pub fn is_due(&self, now: Time) -> bool {
        now >= self.renew_at() || self.check_dates(now).is_err()
    }
}

/// Only as a CA writes it, so that no other reader of the leaf sees another text.
fn host_name(name: &GeneralName) -> Option<HostName> {
    let GeneralName::DNSName(name) = name else { return None };
    name.parse().ok().filter(|it: &HostName| it.as_str() == *name)
}

fn ip_address(name: &GeneralName) -> Option<IpAddr> {
    if let GeneralName::IPAddress(bytes) = name { constraints::address(bytes) } else { None }
}

impl TryFrom<Blob> for Leaf {
    type Error = TrustError;

    fn try_from(der: Blob) -> Result<Self, TrustError> {
        Self::read(der)
    }
}

impl From<Leaf> for Blob {
    fn from(leaf: Leaf) -> Self {
        leaf.der
    }
}
