//! The TLS settings of the mesh protocol.
//!
//! The handshake proves only that each side holds the key in its certificate. Whether that key is
//! trusted is decided afterwards, by `enroll`, before anything is said to it.

use std::sync::{Arc, LazyLock};

use meshjoin_proto::{
    identity::{Blob, PrivateKey},
    trust::presented_key,
};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{
        CryptoProvider,
        aws_lc_rs::{self, kx_group},
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        NoServerSessionStorage, ResolvesServerCert,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::CertifiedKey,
    version::TLS13,
};

/// A leaf and its CA.
const MAX_CHAIN: usize = 2;

pub fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        let kx_groups = vec![kx_group::X25519MLKEM768, kx_group::X25519, kx_group::SECP256R1];
        Arc::new(CryptoProvider { kx_groups, ..aws_lc_rs::default_provider() })
    });
    PROVIDER.clone()
}

pub(super) fn certified(key: &PrivateKey, chain: &[Blob]) -> CertifiedKey {
    let chain = chain.iter().map(|der| der.to_vec().into()).collect();
    CertifiedKey::new(chain, Arc::new(TlsKey(key.clone())))
}

#[derive(Clone, Debug)]
struct TlsKey(PrivateKey);

impl rustls::sign::SigningKey for TlsKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn rustls::sign::Signer>> {
        offered
            .contains(&SignatureScheme::ECDSA_NISTP256_SHA256)
            .then(|| Box::new(self.clone()) as _)
    }

    fn algorithm(&self) -> rustls::SignatureAlgorithm {
        rustls::SignatureAlgorithm::ECDSA
    }
}

impl rustls::sign::Signer for TlsKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        self.0
            .sign(message)
            .map(|it| it.to_vec())
            .map_err(|error| Error::General(error.to_string()))
    }

    fn scheme(&self) -> SignatureScheme {
        SignatureScheme::ECDSA_NISTP256_SHA256
    }
}

/// Decides about a peer's certificates. The handshake's signature is checked for every policy.
pub(super) trait Policy: std::fmt::Debug + Send + Sync + 'static {
    fn check(
        &self,
        leaf: &[u8],
        others: usize,
        server_name: Option<&ServerName>,
    ) -> Result<(), Error>;
}

#[derive(Debug)]
pub(super) struct KeyOnly;

impl Policy for KeyOnly {
    fn check(&self, _: &[u8], others: usize, _: Option<&ServerName>) -> Result<(), Error> {
        (others < MAX_CHAIN).then_some(()).ok_or(CertificateError::UnknownIssuer.into())
    }
}

/// TLS 1.3 only, and no resumption, so that every connection proves its key anew.
pub(super) fn client_config(
    policy: impl Policy,
    identity: Arc<dyn rustls::client::ResolvesClientCert>,
) -> ClientConfig {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])
        .expect("the provider has TLS 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier(policy)))
        .with_client_cert_resolver(identity);
    config.resumption = Resumption::disabled();
    config
}

pub(super) fn server_config(
    policy: impl Policy,
    identity: Arc<dyn ResolvesServerCert>,
) -> ServerConfig {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])
        .expect("the provider has TLS 1.3")
        .with_client_cert_verifier(Arc::new(Verifier(policy)))
        .with_cert_resolver(identity);
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    config
}

#[derive(Debug)]
struct Verifier<P>(P);

type Signed = Result<HandshakeSignatureValid, Error>;

/// Reads the key with the parser that later names the peer, so that the two cannot disagree.
fn check_signature(
    message: &[u8],
    certificate: &CertificateDer,
    signed: &DigitallySignedStruct,
) -> Signed {
    let key = presented_key(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let is_valid = signed.scheme == SignatureScheme::ECDSA_NISTP256_SHA256
        && key.signed(message, signed.signature());
    is_valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
}

macro_rules! signature_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Signed {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Signed {
            check_signature(message, certificate, signed)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ECDSA_NISTP256_SHA256]
        }
    };
}

impl<P: Policy> ServerCertVerifier for Verifier<P> {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        others: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0.check(leaf, others.len(), Some(name)).map(|()| ServerCertVerified::assertion())
    }

    signature_methods!();
}

impl<P: Policy> ClientCertVerifier for Verifier<P> {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer,
        others: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.0.check(leaf, others.len(), None).map(|()| ClientCertVerified::assertion())
    }

    signature_methods!();
}
