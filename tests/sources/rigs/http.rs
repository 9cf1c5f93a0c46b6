use std::{io, net::SocketAddr, sync::Arc};

use axum::{
    http::{Method, StatusCode, header::USER_AGENT, request::Parts},
    serve::Listener,
};
use meshjoin::Sources;
use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::PrivatePkcs8KeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::{Reply, Rig, Stall, WebServer, broken_roster, roster_of};

pub struct HttpRig {
    pub url: String,
    pub server: WebServer,
}

impl HttpRig {
    pub fn on(listener: TcpListener) -> Self {
        let url = format!("http://{}", listener.local_addr().unwrap());
        Self { url, server: WebServer::start(listener, only_peers) }
    }

    /// Serves HTTPS under a self-signed certificate, and returns that as PEM.
    pub async fn with_tls(certificate: CertificateParams) -> (Self, String) {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap();
        let certificate = certificate.self_signed(&key).unwrap();
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let tls = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key.into())
            .unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let server = WebServer::start(TlsListener(listener, Arc::new(tls).into()), only_peers);
        (Self { url, server }, certificate.pem())
    }
}

fn only_peers(request: &Parts) -> Option<StatusCode> {
    let agent = request.headers.get(USER_AGENT);
    if agent.is_none_or(|it| !it.as_bytes().starts_with(b"meshjoin/")) {
        return Some(StatusCode::FORBIDDEN);
    }
    let is_known = matches!(request.uri.path(), "/peers" | "/mesh/peers");
    (request.method != Method::GET || !is_known).then_some(StatusCode::NOT_FOUND)
}

struct TlsListener(TcpListener, TlsAcceptor);

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = Listener::accept(&mut self.0).await;
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

impl Rig for HttpRig {
    const NAME: &str = "http";
    const FAULTS: &[&str] =
        &["line 1", "answered 404", "answered 500", "no `nodes` list", "16 MiB"];

    async fn start() -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    fn settings(&self) -> Sources {
        Sources { roster_url: Some(self.url.parse().unwrap()), ..Sources::default() }
    }

    fn list(&self, addresses: &[SocketAddr]) {
        self.server.set(Reply::body(roster_of(addresses)));
    }

    fn fail(&self, fault: &str) {
        self.server.set(match fault.strip_prefix("answered ") {
            Some(code) => Reply::Status(code.parse().unwrap()),
            None => Reply::body(broken_roster(fault)),
        });
    }

    async fn polled(&self) {
        self.server.more_requests(2).await;
    }
}

impl Stall for HttpRig {
    async fn stall(&self) {
        self.server.stall().await;
    }
}
