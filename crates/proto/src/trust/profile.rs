//! Writes the certificates and CRLs of the meshjoin profile.

use std::{net::IpAddr, time::Duration};

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, KeyIdMethod, KeyUsagePurpose, RevokedCertParams,
    SanType, SerialNumber,
};
use time::OffsetDateTime;

use super::{
    CaConfig, Terms, TrustError,
    constraints::{Bound, Constraints},
    leaf::Serial,
};
use crate::{
    identity::{Blob, Domain, Identity, Label, Pattern, PrivateKey, PublicKey, Time, TrustMode},
    wire::ServiceTerms,
};

/// How far certificates start in the past, for verifiers whose clocks lag.
pub(crate) const BACKDATE: Duration = Duration::from_secs(5 * 60);

pub(super) const CA_NAME_PREFIX: &str = "meshjoin CA ";

/// RFC 6402's usages for an enrollment server that issues certificates, and for one that does not.
pub(super) fn listener_usage(trust: TrustMode) -> &'static [u64] {
    match trust {
        TrustMode::RegionalCa => &[1, 3, 6, 1, 5, 5, 7, 3, 27],
        TrustMode::Direct => &[1, 3, 6, 1, 5, 5, 7, 3, 28],
    }
}

/// One of a region's CAs, able to sign.
pub struct SigningCa<'a> {
    pub domain: &'a Domain,
    pub region: &'a Label,
    pub number: u64,
    pub key: &'a PrivateKey,
}

impl SigningCa<'_> {
    fn params(&self) -> CertificateParams {
        issuer_params(self.domain, self.region, self.number, self.key.public())
    }

    /// For its own region's members, and whoever trusts that region alone.
    pub fn plain(
        &self,
        allowed: &[Pattern],
        now: Time,
        not_after: Time,
    ) -> Result<Blob, TrustError> {
        Ok(
            self.ca_params(Bound::DnsNames, allowed, now, not_after)?.self_signed(self.key)?.der()
                [..]
                .into(),
        )
    }

    /// For other regions.
    pub fn strict(
        &self,
        granted: &[Pattern],
        now: Time,
        not_after: Time,
    ) -> Result<Blob, TrustError> {
        Ok(self
            .ca_params(Bound::All(self.domain, self.region), granted, now, not_after)?
            .self_signed(self.key)?
            .der()[..]
            .into())
    }

    fn ca_params(
        &self,
        bound: Bound,
        patterns: &[Pattern],
        now: Time,
        not_after: Time,
    ) -> Result<CertificateParams, TrustError> {
        let own_name = &format!("{}.{}", self.region, self.domain);
        as_ca(
            self.params(),
            Constraints { bound, own_name, patterns },
            Serial::random(),
            now,
            not_after,
        )
    }

    pub fn sign_service(
        &self,
        identity: &Identity,
        key: PublicKey,
        service: &ServiceTerms,
        terms: &Terms,
    ) -> Result<Blob, TrustError> {
        let mut params = leaf_params(identity, &[], terms)?;
        for name in &service.dns {
            params.subject_alt_names.push(SanType::DnsName(name.as_str().try_into()?));
        }
        params.subject_alt_names.extend(service.ips.iter().copied().map(SanType::IpAddress));
        self.sign(params, key)
    }

    pub fn sign_leaf(
        &self,
        identity: &Identity,
        key: PublicKey,
        addresses: &[IpAddr],
        terms: &Terms,
    ) -> Result<Blob, TrustError> {
        self.sign(leaf_params(identity, addresses, terms)?, key)
    }

    /// A leaf that makes its holder a parent, and is good for nothing else.
    pub fn sign_listener(
        &self,
        config: &CaConfig,
        key: PublicKey,
        terms: &Terms,
    ) -> Result<Blob, TrustError> {
        let mut params = leaf_params(&config.identity, &config.addresses, terms)?;
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::Other(listener_usage(config.trust).into())];
        self.sign(params, key)
    }

    fn sign(&self, mut params: CertificateParams, key: PublicKey) -> Result<Blob, TrustError> {
        params.key_identifier_method = KeyIdMethod::PreSpecified(key.id().0.to_vec());
        Ok(params.signed_by(&key, &rcgen::Issuer::new(self.params(), self.key))?.der()[..].into())
    }

    /// A CRL that is valid as long as its CA, so that a region that is away breaks no verifier.
    pub fn crl(
        &self,
        number: u64,
        revoked: impl Iterator<Item = (Serial, Time)>,
        now: Time,
        not_after: Time,
    ) -> Result<Blob, TrustError> {
        crl((self.params(), self.key), number, revoked, now, not_after)
    }
}

/// What a region's CA is known by, in each of its certificates.
pub(super) fn issuer_params(
    domain: &Domain,
    region: &Label,
    number: u64,
    key: PublicKey,
) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = subject(&format!("{CA_NAME_PREFIX}{number}"), region, domain);
    params.key_identifier_method = KeyIdMethod::PreSpecified(key.id().0.to_vec());
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

/// Completes those for a CA that signs only leaves.
pub(super) fn as_ca(
    mut params: CertificateParams,
    constraints: Constraints,
    serial: Serial,
    now: Time,
    not_after: Time,
) -> Result<CertificateParams, TrustError> {
    params.serial_number = Some(serial_number(serial));
    (params.not_before, params.not_after) = (date(now - BACKDATE), date(not_after));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.subject_alt_names =
        vec![SanType::URI(format!("spiffe://{}", constraints.own_name).try_into()?)];
    params.custom_extensions = vec![constraints.extension()];
    Ok(params)
}

pub(super) fn crl(
    (issuer, key): (CertificateParams, &PrivateKey),
    number: u64,
    revoked: impl Iterator<Item = (Serial, Time)>,
    now: Time,
    not_after: Time,
) -> Result<Blob, TrustError> {
    let entry = |(serial, at)| RevokedCertParams {
        serial_number: serial_number(serial),
        revocation_time: date(now.min(at) - BACKDATE),
        reason_code: None,
        invalidity_date: None,
    };
    let params = CertificateRevocationListParams {
        this_update: date(now.min(not_after) - BACKDATE),
        next_update: date(not_after),
        crl_number: number.into(),
        issuing_distribution_point: None,
        revoked_certs: revoked.map(entry).collect(),
        key_identifier_method: issuer.key_identifier_method.clone(),
    };
    Ok(params.signed_by(&rcgen::Issuer::new(issuer, key))?.der()[..].into())
}

/// A self-signed leaf for direct trust.
pub fn direct_leaf(
    identity: &Identity,
    key: &PrivateKey,
    addresses: &[IpAddr],
    terms: &Terms,
) -> Result<Blob, TrustError> {
    let mut params = leaf_params(identity, addresses, terms)?;
    // rustls lets any anchor sign, even this one. The constraint limits it to its own name.
    params.custom_extensions = vec![Constraints::only(&identity.dns_name()).extension()];
    // While two leaves of one key overlap, OpenSSL finds the right one only by this identifier.
    params.key_identifier_method = KeyIdMethod::PreSpecified(terms.serial.0.to_vec());
    Ok(params.self_signed(key)?.der()[..].into())
}

/// A certificate that only carries a key into a TLS handshake.
pub fn key_carrier(key: &PrivateKey) -> Result<Blob, TrustError> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "meshjoin node");
    Ok(params.self_signed(key)?.der()[..].into())
}

/// The names, usages and dates that every leaf has.
pub fn leaf_params(
    identity: &Identity,
    addresses: &[IpAddr],
    terms: &Terms,
) -> Result<CertificateParams, TrustError> {
    let mut params = CertificateParams::default();
    params.distinguished_name =
        subject(&identity.common_name(), &identity.region, &identity.domain);
    params.subject_alt_names = vec![
        SanType::DnsName(identity.dns_name().try_into()?),
        SanType::URI(identity.spiffe_id().try_into()?),
    ];
    params.subject_alt_names.extend(addresses.iter().copied().map(SanType::IpAddress));
    params.serial_number = Some(serial_number(terms.serial));
    (params.not_before, params.not_after) =
        (date(terms.issued_at - BACKDATE), date(terms.not_after));
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

/// Most general first, so that it prints as `CN=<name>,OU=<region>,O=<domain>` (RFC 4514).
pub(super) fn subject(name: &str, region: &Label, domain: &Domain) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::OrganizationName, domain.as_str());
    subject.push(DnType::OrganizationalUnitName, region.as_str());
    subject.push(DnType::CommonName, name);
    subject
}

pub(super) fn serial_number(serial: Serial) -> SerialNumber {
    SerialNumber::from_slice(&serial.0)
}

pub(super) fn date(time: Time) -> OffsetDateTime {
    OffsetDateTime::UNIX_EPOCH + Duration::from_secs(time.seconds())
}
