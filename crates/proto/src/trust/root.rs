//! The root's certificate, request, delegations and CRL: written, and read back.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, IsCa, KeyIdMethod, KeyUsagePurpose,
};

use super::{
    Serial, TrustError,
    constraints::{Bound, Constraints},
    inspect::{self, Extensions, KEY_CERT_SIGN_AND_CRL_SIGN, Subject, require},
    profile,
};
use crate::{
    identity::{Blob, Domain, Label, Pattern, PrivateKey, PublicKey, Time},
    wire::{Delegation, Root},
};

/// It has every name that is granted to any region.
const MAX_LEN: usize = 512 * 1024;
pub(super) const MAX_CHAIN: usize = 8;
const SUBJECT_KEY_IDENTIFIER: &[u64] = &[2, 5, 29, 14];

/// A top controller's root, able to sign.
pub(super) struct SigningRoot<'a> {
    pub domain: &'a Domain,
    pub region: &'a Label,
    pub key: &'a PrivateKey,
}

fn name_of(key: PublicKey) -> String {
    format!("meshjoin root {:.8}", key.id())
}

/// By RFC 5280's first method, which an organisation's CA most likely uses too. OpenSSL finds
/// that CA's certificate for the root only if the two agree.
pub(super) fn key_identifier(key: PublicKey) -> Vec<u8> {
    digest(&SHA1_FOR_LEGACY_USE_ONLY, key.point()).as_ref().into()
}

impl SigningRoot<'_> {
    fn params(&self) -> CertificateParams {
        let mut params = CertificateParams::default();
        params.distinguished_name =
            profile::subject(&name_of(self.key.public()), self.region, self.domain);
        params.key_identifier_method = KeyIdMethod::PreSpecified(key_identifier(self.key.public()));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(1));
        params
    }

    /// It is valid from before any plausible time, so that a clock which was ahead does it no harm.
    pub fn certificate(
        &self,
        own_name: &str,
        patterns: &[Pattern],
        not_after: Time,
    ) -> Result<Blob, TrustError> {
        let mut params = self.params();
        params.serial_number = Some(profile::serial_number(Serial::random()));
        (params.not_before, params.not_after) =
            (profile::date(Time::EARLIEST_PLAUSIBLE), profile::date(not_after));
        params.custom_extensions = vec![
            Constraints { bound: Bound::DnsNamesAndAddresses, own_name, patterns }.extension(),
        ];
        Ok(params.self_signed(self.key)?.der()[..].into())
    }

    /// It asks for the root's own constraints, so that a CA which copies them confines it.
    pub fn request(&self, own_name: &str, patterns: &[Pattern]) -> Result<Blob, TrustError> {
        let (mut params, id) = (self.params(), key_identifier(self.key.public()));
        params.custom_extensions = vec![
            CustomExtension::from_oid_content(
                SUBJECT_KEY_IDENTIFIER,
                yasna::construct_der(|it| it.write_bytes(&id)),
            ),
            Constraints { bound: Bound::DnsNamesAndAddresses, own_name, patterns }.extension(),
        ];
        Ok(params.serialize_request(self.key)?.der()[..].into())
    }

    pub fn delegate(
        &self,
        Delegation { ca, patterns, renewed_at, .. }: &Delegation,
        serial: Serial,
        not_after: Time,
    ) -> Result<Blob, TrustError> {
        let own_name = &format!("{}.{}", ca.region, self.domain);
        let constraints = Constraints { bound: Bound::DnsNamesAndAddresses, own_name, patterns };
        let mut params = profile::as_ca(
            profile::issuer_params(self.domain, &ca.region, ca.number, ca.key),
            constraints,
            serial,
            *renewed_at,
            not_after,
        )?;
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(&ca.key, &rcgen::Issuer::new(self.params(), self.key))?.der()[..]
            .into())
    }

    pub fn crl(
        &self,
        number: u64,
        revoked: impl Iterator<Item = (Serial, Time)>,
        now: Time,
        not_after: Time,
    ) -> Result<Blob, TrustError> {
        profile::crl((self.params(), self.key), number, revoked, now, not_after)
    }
}

/// Checks all that goes into other nodes' files, but for the delegations. Returns the root's key.
pub(super) fn check(root: &Root, domain: &Domain, region: &Label) -> Result<PublicKey, TrustError> {
    let certificate = inspect::parse_up_to(MAX_LEN, &root.certificate)?;
    let (key, extensions) = (inspect::key_of(&certificate)?, Extensions::read(&certificate)?);
    let subject = Subject { domain: domain.as_str(), unit: region.as_str(), name: &name_of(key) };
    let is_own = Subject::read(certificate.subject())? == subject
        && certificate.issuer().as_raw() == certificate.subject().as_raw()
        && inspect::is_signed_by(&certificate, key);
    require(is_own, "the root is not self-signed under its own name")?;
    let is_confined = |own_name: &str| {
        extensions.patterns(Bound::DnsNamesAndAddresses, own_name, domain).is_some()
    };
    let is_root = extensions.basic == Some((true, Some(1)))
        && extensions.key_usage == Some(KEY_CERT_SIGN_AND_CRL_SIGN)
        && extensions.usage.is_none()
        && extensions.names.is_empty();
    require(
        is_root && (is_confined(domain.as_str()) || is_confined(&format!("{region}.{domain}"))),
        "the root's usages or names are not those of the profile",
    )?;
    require(
        inspect::is_crl_of(&root.crl, certificate.subject(), key),
        "the CRL is not its root's",
    )?;
    let chain = root.endorsement.as_ref().map_or(&[][..], |it| &it.chain);
    require(chain.len() <= MAX_CHAIN, "the root's chain is too long")?;
    chain.iter().try_for_each(|it| inspect::parse(it).map(drop)).map(|()| key)
}
