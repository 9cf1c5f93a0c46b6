//! Whether to believe the server's certificate.
//!
//! The web's rules apply. An `sslrootcert` also allows what libpq allows and PostgreSQL's manual
//! teaches: the server's own certificate as the root, version 1, and the host as the common name.

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use x509_parser::prelude::{GeneralName, X509Certificate, X509Version};

use super::chain;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum NameCheck {
    Asked,
    /// By `verify-ca`.
    Waived,
    /// In spite of `verify-ca`: a public CA gives anybody a certificate.
    Forced,
}

#[derive(Debug)]
pub(super) struct Verifier {
    pub roots: RootCertStore,
    /// The certificates of `sslrootcert`. Empty if the roots are the system's.
    pub own: Vec<CertificateDer<'static>>,
    pub name_check: NameCheck,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn check_issuer(
        &self,
        der: &CertificateDer,
        leaf: &X509Certificate,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        let all = self.algorithms.all;
        if self.own.contains(der) {
            Ok(chain::check_dates(leaf, now)?)
        } else if leaf.version() == X509Version::V1 {
            Ok(chain::verify(leaf, intermediates, &self.own, now, all)?)
        } else {
            let parsed = ParsedCertificate::try_from(der)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, all)
        }
    }

    fn explain(&self, leaf: &X509Certificate, error: Error) -> String {
        use CertificateError::*;
        let unknown = || {
            let (issuer, step) = (
                leaf.issuer(),
                match self.own.is_empty() {
                    true => {
                        "that this system trusts; name its root with sslrootcert=FILE in ledger_url"
                    }
                    false if leaf.version() == X509Version::V1 => {
                        "in sslrootcert that is valid now and has no name constraints; put its root in that file, and have the server send any intermediate"
                    }
                    false => {
                        "in sslrootcert; put its root in that file, and have the server send any intermediate"
                    }
                },
            );
            format!("is from \"{issuer}\", which leads to no CA {step}")
        };
        match error {
            Error::InvalidCertificate(Expired | ExpiredContext { .. }) => {
                "or one of its CAs has expired; renew it, or check this machine's clock".into()
            }
            Error::InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => {
                "or one of its CAs is not valid yet; check this machine's clock".into()
            }
            Error::InvalidCertificate(UnknownIssuer | BadSignature) => unknown(),
            _ if chain::is_self_issued(leaf) => unknown(),
            _ if leaf.is_ca() => {
                "is a CA's; issue one without CA:TRUE, or put this very one in sslrootcert".into()
            }
            other => format!("cannot be used ({other}); issue a new one for server authentication"),
        }
    }

    fn check_name(
        &self,
        der: &CertificateDer,
        leaf: &X509Certificate,
        intermediates: &[CertificateDer],
        host: &ServerName,
    ) -> Result<(), String> {
        let (mut names, wanted) = (alternative_names(leaf), host.to_str());
        if names.is_empty() {
            // A CA's name constraints are not applied to a common name.
            let is_free = |ca| chain::parse(ca).is_some_and(|it| !chain::limits_names(&it));
            if self.own.is_empty()
                || !self.own.iter().all(is_free)
                || !intermediates.iter().all(is_free)
            {
                return Err(format!(
                    "has no subjectAltName, which the system's CAs and those with name constraints need; issue one with {wanted} there"
                ));
            }
            let common_name =
                leaf.subject().iter_common_name().next().and_then(|it| it.as_str().ok());
            if common_name.is_some_and(|name| stands_for(name, host)) {
                return Ok(());
            }
            names.push(common_name.unwrap_or("no host").into());
        } else if ParsedCertificate::try_from(der)
            .and_then(|it| verify_server_name(&it, host))
            .is_ok()
        {
            return Ok(());
        }
        let otherwise = match self.name_check {
            NameCheck::Forced => {
                "; verify-ca skips this check only with an sslrootcert whose CAs the system does not trust"
            }
            _ if self.own.is_empty() => "",
            _ => ", or set sslmode=verify-ca if that CA signs only for your databases",
        };
        names.truncate(8);
        Err(format!(
            "is for {}, and not for {wanted}; use such a name as the host in ledger_url, with hostaddr=ADDRESS if it does not resolve{otherwise}",
            names.join(", ")
        ))
    }
}

fn alternative_names(leaf: &X509Certificate) -> Vec<String> {
    let name = |name: &GeneralName| match *name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(std::net::IpAddr::from);
            v4.or(<[u8; 16]>::try_from(bytes).map(Into::into)).ok().map(|it| it.to_string())
        }
        _ => None,
    };
    let all = leaf.subject_alternative_name().ok().flatten();
    all.iter().flat_map(|it| &it.value.general_names).filter_map(name).collect()
}

/// A leading `*` stands for one label of a DNS name.
fn stands_for(common_name: &str, host: &ServerName) -> bool {
    let text = host.to_str();
    match (common_name.strip_prefix("*."), host) {
        (Some(parent), ServerName::DnsName(_)) => {
            text.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(parent))
        }
        _ => text.eq_ignore_ascii_case(common_name),
    }
}

fn read<'a>(der: &'a CertificateDer) -> Result<X509Certificate<'a>, Error> {
    chain::parse(der).ok_or(CertificateError::BadEncoding.into())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let leaf = read(der)?;
        let objection = |why| Error::General(format!("the server's certificate {why}"));
        self.check_issuer(der, &leaf, intermediates, now)
            .map_err(|error| objection(self.explain(&leaf, error)))?;
        // Nobody else has the key of a certificate that is itself in the file.
        let is_waived = self.name_check == NameCheck::Waived
            || (self.name_check == NameCheck::Forced && self.own.contains(der));
        if !is_waived {
            self.check_name(der, &leaf, intermediates, host).map_err(objection)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let scheme = self.algorithms.mapping.iter().find(|(it, _)| *it == signed.scheme);
        let algorithms = scheme.map_or(&[][..], |(_, it)| *it);
        chain::is_signature(&read(der)?, message, signed.signature(), algorithms)
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = read(der)?.tbs_certificate.subject_pki.raw.into();
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
