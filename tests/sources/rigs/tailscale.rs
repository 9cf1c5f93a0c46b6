use std::{net::SocketAddr, path::PathBuf};

use axum::http::{
    Method, StatusCode,
    header::{HOST, ORIGIN, REFERER},
    request::Parts,
};
use meshjoin::{Sources, Tailscale};
use serde_json::{Map, json};
use tempfile::TempDir;
use tokio::net::UnixListener;

use super::{Reply, Rig, Stall, WebServer, oversized};

/// A stand-in for tailscaled, on a socket of its own.
pub struct TailscaleRig {
    pub server: WebServer,
    pub socket: PathBuf,
    _folder: TempDir,
}

fn local_api_rules(request: &Parts) -> Option<StatusCode> {
    let headers = &request.headers;
    if headers.get(HOST).is_none_or(|it| it != "local-tailscaled.sock")
        || headers.contains_key(ORIGIN)
        || headers.contains_key(REFERER)
    {
        return Some(StatusCode::FORBIDDEN);
    }
    let is_status = request.method == Method::GET && request.uri == "/localapi/v0/status";
    (!is_status).then_some(StatusCode::NOT_FOUND)
}

impl Rig for TailscaleRig {
    const NAME: &str = "tailscale";
    const FAULTS: &[&str] =
        &["NeedsLogin", "answered 403", "answered 500", "EOF", "missing field", "16 MiB"];

    async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let socket = folder.path().join("mock.sock");
        let server = WebServer::start(UnixListener::bind(&socket).unwrap(), local_api_rules);
        Self { server, socket, _folder: folder }
    }

    fn settings(&self) -> Sources {
        let (tag, socket) = (Some("tag:hub".into()), self.socket.clone());
        let tailscale = Tailscale { tag, host_pattern: None, socket, port: 4000 };
        Sources { tailscale: Some(tailscale), ..Sources::default() }
    }

    fn list(&self, addresses: &[SocketAddr]) {
        let peer = |(n, address): (usize, &SocketAddr)| {
            let peer = json!({"ID": address, "TailscaleIPs": [address.ip()], "Tags": ["tag:hub"]});
            (format!("nodekey:{n}"), peer)
        };
        let peers: Map<_, _> = addresses.iter().enumerate().map(peer).collect();
        let peers = Some(peers).filter(|it| !it.is_empty());
        self.server.set(Reply::body(json!({"BackendState": "Running", "Peer": peers}).to_string()));
    }

    fn fail(&self, fault: &str) {
        self.server.set(match fault {
            "NeedsLogin" => Reply::body(r#"{"BackendState": "NeedsLogin", "Peer": null}"#),
            "answered 403" => Reply::Status(403),
            "answered 500" => Reply::Status(500),
            "EOF" => Reply::body(r#"{"BackendState": "Running", "Pe"#),
            "missing field" => Reply::body("{}"),
            "16 MiB" => Reply::body(oversized(r#"{"BackendState": "Running"}"#)),
            _ => panic!("no such fault: {fault}"),
        });
    }

    async fn polled(&self) {
        self.server.more_requests(2).await;
    }
}

impl Stall for TailscaleRig {
    async fn stall(&self) {
        self.server.stall().await;
    }
}
