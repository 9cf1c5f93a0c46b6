//! Vault and cfssl doing the nearest job: a new TLS connection, a credential, and a signed key.

use aws_lc_rs::hmac;
use std::{net::SocketAddr, sync::Arc};

use data_encoding::BASE64;
use hyper::{
    Request,
    client::conn::http1::{self, SendRequest},
};
use hyper_util::rt::TokioIo;
use meshjoin::rustls::{ClientConfig, RootCertStore, client::Resumption};
use meshjoin_agent::transport::provider;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyUsagePurpose};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::{
    common::{Site, embedded::soon, raw::new_key},
    load::{Process, Run, drive},
};

const NAME: &str = "web1.east.mesh.internal";
const CFSSL_KEY: [u8; 16] = [7; 16];

struct Https {
    connector: TlsConnector,
    address: SocketAddr,
}

struct Session(SendRequest<String>);

impl Https {
    /// Returns it with the files of the server's certificate and key.
    fn new(site: &Site) -> (Self, [String; 2]) {
        let (key, address) = (new_key(), SocketAddr::from((site.new_ip(), 8200)));
        let certificate =
            CertificateParams::new([address.ip().to_string()]).unwrap().self_signed(&key).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate.der().clone()).unwrap();
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap();
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.resumption = Resumption::disabled();
        let files = [
            site.file(&format!("{address}.pem"), certificate.pem()),
            site.file(&format!("{address}.key"), key.expose_pem().as_bytes()),
        ];
        (Self { connector: Arc::new(config).into(), address }, files)
    }

    async fn connect(&self) -> Session {
        let tcp = TcpStream::connect(self.address).await.unwrap();
        tcp.set_nodelay(true).unwrap();
        let stream = self.connector.connect(self.address.ip().into(), tcp).await.unwrap();
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        Session(sender)
    }
}

impl Session {
    /// `None` if the server says no.
    async fn post(&mut self, path: &str, token: &Value, body: Value) -> Option<Value> {
        let request = Request::post(path)
            .header("host", "bench")
            .header("x-vault-token", token.as_str().unwrap_or_default());
        self.0.ready().await.unwrap();
        let response = self.0.send_request(request.body(body.to_string()).unwrap()).await.unwrap();
        let is_good = response.status().is_success();
        let bytes = axum::body::to_bytes(axum::body::Body::new(response.into_body()), 1 << 20)
            .await
            .unwrap();
        is_good.then(|| serde_json::from_slice(&bytes).unwrap_or_default())
    }
}

fn signing_requests(count: usize) -> Vec<String> {
    let mut params = CertificateParams::new([NAME.into()]).unwrap();
    params.distinguished_name.push(rcgen::DnType::CommonName, NAME);
    (0..count).map(|_| params.serialize_request(&new_key()).unwrap().pem().unwrap()).collect()
}

/// Raft storage, an AppRole login and `pki/sign`.
pub struct Vault {
    process: Process,
    https: Https,
    login: Value,
}

impl Vault {
    pub async fn start(site: &Site) -> Self {
        let (https, [certificate, key]) = Https::new(site);
        let (address, ip, data) =
            (https.address.to_string(), https.address.ip(), site.path("vault"));
        std::fs::create_dir(&data).unwrap();
        let config = json!({
            "storage": {"raft": {"path": data}}, "disable_mlock": true,
            "listener": {"tcp": {"address": address, "tls_cert_file": certificate, "tls_key_file": key}},
            "api_addr": format!("https://{address}"), "cluster_addr": format!("https://{ip}:8201"),
        });
        let process = Process::start(
            &["vault", "server", "-config", &site.file("vault.json", config.to_string())],
            &address,
        );
        let (mut admin, none) = (https.connect().await, &Value::Null);
        let keys = admin
            .post("/v1/sys/init", none, json!({"secret_shares": 1, "secret_threshold": 1}))
            .await
            .unwrap();
        admin.post("/v1/sys/unseal", none, json!({"key": keys["keys"][0]})).await.unwrap();
        let root = &keys["root_token"];
        soon("Vault leads", async || {
            admin
                .post(
                    "/v1/sys/mounts/pki",
                    root,
                    json!({"type": "pki", "config": {"max_lease_ttl": "8760h"}}),
                )
                .await
        })
        .await;
        for (path, body) in [
            (
                "pki/root/generate/internal",
                json!({"common_name": "east", "key_type": "ec", "key_bits": 256, "ttl": "8760h"}),
            ),
            (
                "pki/roles/agent",
                json!({"allow_any_name": true, "key_type": "ec", "key_bits": 256, "ttl": "24h"}),
            ),
            (
                "sys/policies/acl/agent",
                json!({"policy": r#"path "pki/sign/agent" { capabilities = ["update"] }"#}),
            ),
            ("sys/auth/approle", json!({"type": "approle"})),
            ("auth/approle/role/agent", json!({"token_policies": "agent", "role_id": "agent"})),
        ] {
            admin.post(&format!("/v1/{path}"), root, body).await.expect(path);
        }
        let secret =
            admin.post("/v1/auth/approle/role/agent/secret-id", root, json!({})).await.unwrap();
        Self {
            process,
            https,
            login: json!({"role_id": "agent", "secret_id": secret["data"]["secret_id"]}),
        }
    }

    pub async fn run(&self, count: usize) -> Run {
        drive(self.process.0.id(), signing_requests(count), async |csr| {
            let mut session = self.https.connect().await;
            let login = session
                .post("/v1/auth/approle/login", &Value::Null, self.login.clone())
                .await
                .unwrap();
            let signed = session
                .post("/v1/pki/sign/agent", &login["auth"]["client_token"], json!({"csr": csr}))
                .await
                .unwrap();
            assert!(signed["data"]["certificate"].is_string());
        })
        .await
    }
}

/// `authsign`, with no database.
pub struct Cfssl {
    process: Process,
    https: Https,
}

impl Cfssl {
    pub fn start(site: &Site) -> Self {
        let ((https, [certificate, key]), ca_key, mut params) =
            (Https::new(site), new_key(), CertificateParams::default());
        (params.is_ca, params.key_usages) =
            (IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyUsagePurpose::KeyCertSign]);
        let config = json!({
            "signing": {"default": {"auth_key": "join", "expiry": "24h", "usages": ["digital signature", "server auth", "client auth"]}},
            "auth_keys": {"join": {"type": "standard", "key": data_encoding::HEXLOWER.encode(&CFSSL_KEY)}},
        });
        let (ca, ca_key) = (
            site.file("ca.pem", params.self_signed(&ca_key).unwrap().pem()),
            site.file("ca.key", ca_key.expose_pem().as_bytes()),
        );
        let (config, ip) =
            (site.file("cfssl.json", config.to_string()), https.address.ip().to_string());
        let command = [
            "cfssl",
            "serve",
            "-address",
            &ip,
            "-port",
            "8200",
            "-ca",
            &ca,
            "-ca-key",
            &ca_key,
            "-config",
            &config,
            "-tls-cert",
            &certificate,
            "-tls-key",
            &key,
        ];
        Self { process: Process::start(&command, &https.address.to_string()), https }
    }

    pub async fn run(&self, count: usize) -> Run {
        drive(self.process.0.id(), signing_requests(count), async |csr| {
            let request = json!({"certificate_request": csr}).to_string();
            let token = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &CFSSL_KEY), request.as_bytes());
            let body = json!({"token": BASE64.encode(token.as_ref()), "request": BASE64.encode(request.as_bytes())});
            let signed = self.https.connect().await.post("/api/v1/cfssl/authsign", &Value::Null, body).await.unwrap();
            assert!(signed["result"]["certificate"].is_string());
        })
        .await
    }
}
