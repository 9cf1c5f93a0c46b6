//! The least that any such service must do: mutual TLS 1.3, one signature, and nothing stored.

use std::{path::Path, process::Command, sync::Arc};

use meshjoin::rustls::{
    self, DigitallySignedStruct, DistinguishedName, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::verify_tls13_signature,
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};
use meshjoin_agent::transport::{Dialer, bind, provider};
use meshjoin_proto::{identity::Blob, trust::presented_key, wire};
use rcgen::{CertificateParams, Issuer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;

use crate::{
    common::{Output, raw},
    load::{Process, Run, drive},
};

pub const SERVE: &str = "serve-the-floor";

/// Checks the handshake's signature, and no chain.
#[derive(Debug)]
struct AnyKey;

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

impl ClientCertVerifier for AnyKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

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
        verify_tls13_signature(
            message,
            certificate,
            signed,
            &provider().signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP256_SHA256]
    }
}

pub async fn serve(address: &str) {
    let pair = Arc::new(rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap());
    let certificate = CertificateParams::default().self_signed(&*pair).unwrap().der().clone();
    let builder = rustls::ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap();
    let der = PrivatePkcs8KeyDer::from(pair.serialize_der()).into();
    let mut config = builder
        .with_client_cert_verifier(Arc::new(AnyKey))
        .with_single_cert(vec![certificate], der)
        .unwrap();
    (config.alpn_protocols, config.send_tls13_tickets) = (vec![wire::ALPN.into()], 0);
    let (acceptor, listener) =
        (TlsAcceptor::from(Arc::new(config)), bind(address.parse().unwrap()).unwrap());
    while let Ok((tcp, _)) = listener.accept().await {
        let (acceptor, pair) = (acceptor.clone(), pair.clone());
        tokio::spawn(async move {
            let mut stream = acceptor.accept(tcp).await?;
            stream.read_u32().await?;
            let subject =
                presented_key(&stream.get_ref().1.peer_certificates().unwrap()[0]).unwrap();
            let params = CertificateParams::new(["web1.east.mesh.internal".into()]).unwrap();
            let leaf = params
                .signed_by(&subject, &Issuer::new(CertificateParams::default(), &*pair))
                .unwrap();
            let frame = wire::encode(&Blob::from(&leaf.der()[..]));
            stream.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()).await?;
            stream.flush().await?;
            stream.read_u8().await
        });
    }
}

pub struct Floor {
    process: Process,
    address: String,
}

impl Floor {
    pub fn start(address: String) -> Self {
        let program = std::env::current_exe().unwrap();
        Self {
            process: Process::start(&[program.to_str().unwrap(), SERVE, &address], &address),
            address,
        }
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    pub async fn run(&self, dialers: Vec<Dialer>) -> Run {
        drive(self.pid(), dialers, async |dialer| {
            let leaf: Blob = raw::dial_with(&dialer, &self.address).await.ask(&()).await.unwrap();
            assert!(leaf.len() > 200);
        })
        .await
    }

    pub fn run_client(&self, program: &Path) {
        Output::of(Command::new(program).arg(&self.address).env_clear(), b"").ok();
    }
}
