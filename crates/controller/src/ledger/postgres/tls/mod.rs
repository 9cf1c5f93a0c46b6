//! TLS to the server, from the files that the URL names. Every function here blocks.

mod chain;
mod verifier;

use std::{path::Path, sync::Arc};

use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};
use tokio_postgres::config::SslNegotiation;
use verifier::{NameCheck, Verifier};

use super::{LedgerUrl, fault::Fault, files::NamedFile};

pub(super) fn config(url: &LedgerUrl) -> Result<ClientConfig, Fault> {
    let (tls, builder) = (&url.tls, builder(url.tls.needs_tls13)?);
    let provider = builder.crypto_provider().clone();
    let own = tls.root_certificates.as_deref().map(|path| certificates("sslrootcert", path));
    let own = own.transpose()?.unwrap_or_default();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(if own.is_empty() { system_cas() } else { own.clone() });
    let name_check = match tls.is_verify_ca {
        false => NameCheck::Asked,
        true if own.is_empty() || chain::any_issued_by(&own, &system_cas()) => NameCheck::Forced,
        true => NameCheck::Waived,
    };
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Arc::new(Verifier { roots, own, name_check, algorithms });
    let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
    let mut config = match &tls.identity {
        Some((certificate, key)) => {
            let identity = SingleCertAndKey::from(identity(certificate, key, &provider)?);
            builder.with_client_cert_resolver(Arc::new(identity))
        }
        None => builder.with_no_client_auth(),
    };
    config.enable_sni = tls.sends_name;
    if url.connection.get_ssl_negotiation() == SslNegotiation::Direct {
        config.alpn_protocols = vec![b"postgresql".into()];
    }
    Ok(config)
}

/// The client library wants one even without TLS. It trusts nobody.
pub(super) fn unused_config() -> Result<ClientConfig, Fault> {
    Ok(builder(false)?.with_root_certificates(RootCertStore::empty()).with_no_client_auth())
}

fn builder(needs_tls13: bool) -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, Fault> {
    let versions = if needs_tls13 { &[&TLS13][..] } else { rustls::DEFAULT_VERSIONS };
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    builder.with_protocol_versions(versions).map_err(Fault::refusal)
}

fn system_cas() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

/// At least one.
fn certificates(key: &'static str, path: &Path) -> Result<Vec<CertificateDer<'static>>, Fault> {
    let file = NamedFile { key, path };
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&file.read()?).collect();
    all.ok()
        .filter(|it| !it.is_empty())
        .ok_or_else(|| file.fault("holds no certificate in PEM; check its path"))
}

/// rustls would compare the two itself, but cannot read a certificate of version 1.
fn identity(
    certificate: &Path,
    key: &Path,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, Fault> {
    let (chain, file) =
        (certificates("sslcert", certificate)?, NamedFile { key: "sslkey", path: key });
    // The parser's errors quote the file.
    let key = PrivateKeyDer::from_pem_slice(&file.read_secret()?).ok();
    let key = key.and_then(|it| provider.key_provider.load_private_key(it).ok()).ok_or_else(|| {
        file.fault("holds no unencrypted RSA, ECDSA or Ed25519 key in PEM; convert it with `openssl pkey`")
    })?;
    let certified =
        chain.first().and_then(chain::parse).map(|it| it.tbs_certificate.subject_pki.raw);
    if certified != key.public_key().as_deref() {
        return Err(file.fault("is not the key of the first certificate in sslcert; name a pair"));
    }
    Ok(CertifiedKey::new(chain, key))
}
