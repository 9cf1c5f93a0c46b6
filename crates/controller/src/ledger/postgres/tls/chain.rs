//! The path from a certificate of X.509 version 1 to its root.
//!
//! The recipe in PostgreSQL's manual makes those, and webpki does not read them. This accepts only
//! plain paths: a CA with a rule that is not checked here does not count.

use rustls::{
    CertificateError,
    pki_types::{
        CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
    },
};
use webpki::RawPublicKeyEntity;
use x509_parser::prelude::{FromDer, ParsedExtension, X509Certificate, X509Version};

const MAX_INTERMEDIATES: usize = 6;

type Algorithms<'a> = &'a [&'static dyn SignatureVerificationAlgorithm];

pub(super) fn parse<'a>(der: &'a CertificateDer) -> Option<X509Certificate<'a>> {
    X509Certificate::from_der(der).ok().filter(|(rest, _)| rest.is_empty()).map(|(_, it)| it)
}

pub(super) fn verify(
    leaf: &X509Certificate,
    intermediates: &[CertificateDer],
    roots: &[CertificateDer],
    now: UnixTime,
    algorithms: Algorithms,
) -> Result<(), CertificateError> {
    let intermediates: Vec<_> =
        intermediates.iter().take(MAX_INTERMEDIATES).filter_map(parse).collect();
    let roots: Vec<_> = roots.iter().filter_map(parse).collect();
    let is_old_root = |it: &X509Certificate| it.version() == X509Version::V1 && is_self_issued(it);
    let mut current = leaf;
    check_dates(leaf, now)?;
    for cas_below in 0..=MAX_INTERMEDIATES as u32 {
        let has_signed = |issuer: &X509Certificate| {
            let (signed, signature) =
                (current.tbs_certificate.as_ref(), &current.signature_value.data);
            issuer.subject().as_raw() == current.issuer().as_raw()
                && check_dates(issuer, now).is_ok()
                && is_signature(issuer, signed, signature, algorithms)
        };
        if roots.iter().any(|it| (is_old_root(it) || may_issue(it, cas_below)) && has_signed(it)) {
            return Ok(());
        }
        let issuer = intermediates.iter().find(|it| may_issue(it, cas_below) && has_signed(it));
        current = issuer.ok_or(CertificateError::UnknownIssuer)?;
    }
    Err(CertificateError::UnknownIssuer)
}

fn may_issue(ca: &X509Certificate, cas_below: u32) -> bool {
    let allows =
        |extension: &x509_parser::prelude::X509Extension| match extension.parsed_extension() {
            ParsedExtension::BasicConstraints(it) => {
                it.path_len_constraint.is_none_or(|it| it >= cas_below)
            }
            ParsedExtension::KeyUsage(it) => it.key_cert_sign(),
            ParsedExtension::ExtendedKeyUsage(it) => it.server_auth,
            ParsedExtension::ParseError { .. } => false,
            _ => !extension.critical,
        };
    ca.is_ca() && !limits_names(ca) && ca.extensions().iter().all(allows)
}

pub(super) fn limits_names(ca: &X509Certificate) -> bool {
    !matches!(ca.name_constraints(), Ok(None))
}

pub(super) fn is_self_issued(certificate: &X509Certificate) -> bool {
    certificate.subject().as_raw() == certificate.issuer().as_raw()
}

/// Whether one of `certificates` is one of `cas`, or names one as its issuer.
pub(super) fn any_issued_by(certificates: &[CertificateDer], cas: &[CertificateDer]) -> bool {
    let cas: Vec<_> = cas.iter().filter_map(parse).collect();
    certificates.iter().filter_map(parse).any(|it| {
        cas.iter().any(|ca| {
            [it.subject().as_raw(), it.issuer().as_raw()].contains(&ca.subject().as_raw())
        })
    })
}

pub(super) fn check_dates(
    certificate: &X509Certificate,
    now: UnixTime,
) -> Result<(), CertificateError> {
    let (dates, now) = (certificate.validity(), now.as_secs() as i64);
    if now < dates.not_before.timestamp() {
        Err(CertificateError::NotValidYet)
    } else if now > dates.not_after.timestamp() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

/// Whether the key of `signer` made `signature`, with one of `algorithms`.
pub(super) fn is_signature(
    signer: &X509Certificate,
    message: &[u8],
    signature: &[u8],
    algorithms: Algorithms,
) -> bool {
    RawPublicKeyEntity::try_from(&SubjectPublicKeyInfoDer::from(signer.public_key().raw)).is_ok_and(
        |key| algorithms.iter().any(|it| key.verify_signature(*it, message, signature).is_ok()),
    )
}
