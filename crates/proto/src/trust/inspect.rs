//! Strict reading of X.509: what leaves, CAs and CRLs have in common, and the CA profile.

use x509_parser::{
    certificate::X509Certificate,
    extensions::{GeneralName, ParsedExtension, X509Extension},
    oid_registry::{
        OID_SIG_ECDSA_WITH_SHA256, OID_X509_COMMON_NAME, OID_X509_ORGANIZATION_NAME,
        OID_X509_ORGANIZATIONAL_UNIT, Oid,
    },
    prelude::{ASN1Time, CertificateRevocationList, FromDer, X509Name, X509Version},
};

use super::{
    Serial, TrustError,
    constraints::{self, Bound},
    profile::{CA_NAME_PREFIX, listener_usage},
};
use crate::identity::{Domain, KeyId, Label, Pattern, PublicKey, Time, TrustMode};

/// Room for the most names that a CA or a service may have.
const MAX_CERTIFICATE_LEN: usize = 16 * 1024;
pub(super) const KEY_CERT_SIGN_AND_CRL_SIGN: u16 = 0b110_0000;

pub(super) fn require(holds: bool, fault: &'static str) -> Result<(), TrustError> {
    holds.then_some(()).ok_or(TrustError::Profile(fault))
}

pub(super) fn parse(der: &[u8]) -> Result<X509Certificate<'_>, TrustError> {
    parse_up_to(MAX_CERTIFICATE_LEN, der)
}

pub(super) fn parse_up_to(limit: usize, der: &[u8]) -> Result<X509Certificate<'_>, TrustError> {
    require(der.len() <= limit, "it is too large")?;
    match X509Certificate::from_der(der) {
        Ok(([], certificate)) => Ok(certificate),
        _ => Err(TrustError::Profile("it is not X.509")),
    }
}

pub(super) fn key_of(certificate: &X509Certificate) -> Result<PublicKey, TrustError> {
    let key = PublicKey::from_spki(certificate.public_key().raw);
    key.map_err(|_| TrustError::Profile("its key is not P-256"))
}

/// The key in a certificate of which nothing else is believed.
pub fn presented_key(der: &[u8]) -> Result<PublicKey, TrustError> {
    key_of(&parse(der)?)
}

pub(super) fn time_of(time: ASN1Time) -> Time {
    Time::from_seconds(time.timestamp().try_into().unwrap_or(0))
}

/// A name that is exactly O, OU and CN.
#[derive(PartialEq)]
pub(super) struct Subject<'a> {
    pub domain: &'a str,
    pub unit: &'a str,
    pub name: &'a str,
}

impl<'a> Subject<'a> {
    pub fn read(name: &'a X509Name<'a>) -> Result<Self, TrustError> {
        let mut attributes = name.iter_attributes();
        let mut next = |oid| {
            let attribute = attributes.next().filter(|it| *it.attr_type() == oid)?;
            attribute.as_str().ok()
        };
        let parts =
            [OID_X509_ORGANIZATION_NAME, OID_X509_ORGANIZATIONAL_UNIT, OID_X509_COMMON_NAME];
        match (parts.map(&mut next), attributes.next()) {
            ([Some(domain), Some(unit), Some(name)], None) => Ok(Self { domain, unit, name }),
            _ => Err(TrustError::Profile("a subject or issuer is not exactly O, OU and CN")),
        }
    }

    /// The CA number, if this is the name of one of that region's CAs.
    pub(crate) fn ca_number(&self, domain: &Domain, region: &Label) -> Option<u64> {
        let number = self.name.strip_prefix(CA_NAME_PREFIX)?.parse().ok()?;
        (self.domain == domain.as_str() && self.unit == region.as_str()).then_some(number)
    }
}

/// What a leaf's extended key usage says.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Usage {
    Tls,
    /// A controller's mesh port, which no other program has any use for.
    Listener(TrustMode),
    Other,
}

/// The extensions that the profile allows. Any other, or any twice, is refused.
#[derive(Default)]
pub(super) struct Extensions<'a> {
    pub names: &'a [GeneralName<'a>],
    /// Whether it is a CA, and its path length.
    pub basic: Option<(bool, Option<u32>)>,
    pub key_usage: Option<u16>,
    pub usage: Option<Usage>,
    pub issuer_key: Option<KeyId>,
    pub constraints: Option<&'a X509Extension<'a>>,
}

impl<'a> Extensions<'a> {
    pub fn read(certificate: &'a X509Certificate<'a>) -> Result<Self, TrustError> {
        require(certificate.version() == X509Version::V3, "it is not version 3")?;
        let algorithms = [&certificate.signature_algorithm, &certificate.signature];
        let is_ecdsa = algorithms.iter().all(|it| it.algorithm == OID_SIG_ECDSA_WITH_SHA256);
        require(is_ecdsa, "it is not signed with ECDSA and SHA-256")?;
        require(certificate.extensions_map().is_ok(), "an extension appears twice")?;
        let mut found = Self::default();
        for extension in certificate.extensions() {
            found.add(extension)?;
        }
        Ok(found)
    }

    /// What its constraints permit besides `own_name`, unless any of that is of the mesh's domain.
    pub fn patterns(&self, bound: Bound, own_name: &str, domain: &Domain) -> Option<Vec<Pattern>> {
        constraints::read(self.constraints?, bound, own_name)
            .filter(|all| !all.iter().any(|it| it.overlaps(domain.as_str())))
    }

    fn add(&mut self, extension: &'a X509Extension<'a>) -> Result<(), TrustError> {
        match extension.parsed_extension() {
            ParsedExtension::SubjectKeyIdentifier(_) => {}
            ParsedExtension::AuthorityKeyIdentifier(it) => {
                self.issuer_key =
                    it.key_identifier.as_ref().and_then(|id| id.0.try_into().ok().map(KeyId));
            }
            ParsedExtension::SubjectAlternativeName(san) => self.names = &san.general_names,
            ParsedExtension::BasicConstraints(it) => {
                self.basic = Some((it.ca, it.path_len_constraint))
            }
            ParsedExtension::KeyUsage(usage) => self.key_usage = Some(usage.flags),
            ParsedExtension::ExtendedKeyUsage(it) => {
                let more = [
                    it.any,
                    it.code_signing,
                    it.email_protection,
                    it.time_stamping,
                    it.ocsp_signing,
                ];
                let is_only = |trust: &TrustMode| matches!(&it.other[..], [oid] if Oid::from(listener_usage(*trust)).is_ok_and(|own| own == *oid));
                let listener = [TrustMode::RegionalCa, TrustMode::Direct].into_iter().find(is_only);
                self.usage = Some(match (it.server_auth, it.client_auth, listener) {
                    _ if more.contains(&true) => Usage::Other,
                    (true, true, _) if it.other.is_empty() => Usage::Tls,
                    (false, false, Some(trust)) => Usage::Listener(trust),
                    _ => Usage::Other,
                });
            }
            ParsedExtension::NameConstraints(_) => self.constraints = Some(extension),
            _ => return Err(TrustError::Profile("it has an extension outside the profile")),
        }
        Ok(())
    }
}

/// A CA that can speak for no other region's names.
#[derive(Clone, Debug)]
pub(super) struct CaCertificate {
    pub number: u64,
    pub key: PublicKey,
    pub not_after: Time,

    /// What it may sign besides the region's own names.
    pub patterns: Vec<Pattern>,
}

/// Which of a CA's certificates it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Form {
    Plain,
    Strict,
    /// It is signed by the root with this key.
    Delegated(PublicKey),
}

impl CaCertificate {
    /// Also checks that `crl`, if given, is this CA's.
    pub fn read(
        der: &[u8],
        form: Form,
        crl: Option<&[u8]>,
        domain: &Domain,
        region: &Label,
    ) -> Result<Self, TrustError> {
        let certificate = parse(der)?;
        let key = key_of(&certificate)?;
        let number = Subject::read(certificate.subject())?.ca_number(domain, region);
        let number = number.ok_or(TrustError::Profile("the CA is named for another region"))?;
        let (signer, bound) = match form {
            Form::Plain => (key, Bound::DnsNames),
            Form::Strict => (key, Bound::All(domain, region)),
            Form::Delegated(root) => (root, Bound::DnsNamesAndAddresses),
        };
        let is_signed = (certificate.issuer().as_raw() == certificate.subject().as_raw())
            == (signer == key)
            && is_signed_by(&certificate, signer);
        require(is_signed, "the CA is not self-signed")?;

        let trust_domain = format!("{region}.{domain}");
        let extensions = Extensions::read(&certificate)?;
        let signs_only_leaves = extensions.basic == Some((true, Some(0)))
            && extensions.key_usage == Some(KEY_CERT_SIGN_AND_CRL_SIGN)
            && extensions.usage.is_none();
        require(signs_only_leaves, "the CA's usages are not those of the profile")?;
        let patterns = extensions.patterns(bound, &trust_domain, domain).filter(|_| {
            extensions.names == [GeneralName::URI(&format!("spiffe://{trust_domain}"))]
        });
        let patterns =
            patterns.ok_or(TrustError::Profile("the CA is not confined to its region's names"))?;

        if let Some(crl) = crl {
            require(is_crl_of(crl, certificate.subject(), key), "the CRL is not its CA's")?;
        }
        Ok(Self { number, key, not_after: time_of(certificate.validity().not_after), patterns })
    }
}

pub(super) fn is_signed_by(certificate: &X509Certificate, key: PublicKey) -> bool {
    key.signed(certificate.tbs_certificate.as_ref(), &certificate.signature_value.data)
}

pub(super) fn is_crl_of(der: &[u8], issuer: &X509Name, key: PublicKey) -> bool {
    let Ok(([], crl)) = CertificateRevocationList::from_der(der) else {
        return false;
    };
    let is_plain = |extension: &X509Extension| {
        matches!(
            extension.parsed_extension(),
            ParsedExtension::AuthorityKeyIdentifier(_) | ParsedExtension::CRLNumber(_)
        )
    };
    crl.issuer().as_raw() == issuer.as_raw()
        && crl.extensions().iter().all(is_plain)
        && crl.iter_revoked_certificates().all(|entry| entry.extensions().is_empty())
        && key.signed(crl.tbs_cert_list.as_ref(), &crl.signature_value.data)
}

pub(super) fn serials_in(crl: &[u8]) -> Vec<(Serial, Time)> {
    let Ok((_, crl)) = CertificateRevocationList::from_der(crl) else { return Vec::new() };
    let entries = crl.iter_revoked_certificates();
    entries
        .filter_map(|it| {
            Some((Serial(it.raw_serial().try_into().ok()?), time_of(it.revocation_date)))
        })
        .collect()
}
