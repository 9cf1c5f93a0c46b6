//! The `tailscale_*` settings: peers from tailscaled's local API.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use meshjoin_proto::identity::{HostPort, Text};
use rustls::RootCertStore;
use serde::Deserialize;

use super::{
    Tailscale, download,
    poller::Fetch,
    roster::{MAX_ENTRIES, Roster, RosterError},
};
use crate::{discovery::SourceError, store};

/// tailscaled refuses any other host.
const STATUS_URL: &str = "http://local-tailscaled.sock/localapi/v0/status";

pub struct Tailnet(Tailscale);

impl Tailnet {
    pub fn new(settings: &Tailscale) -> Self {
        Self(settings.clone())
    }
}

impl Fetch for Tailnet {
    const NAME: &str = "tailscale";

    fn setting(&self) -> String {
        let Tailscale { tag, host_pattern, socket, port } = &self.0;
        let pattern = host_pattern.as_ref().map(|it| it.as_str());
        serde_json::json!([socket.to_string_lossy(), tag, pattern, port]).to_string()
    }

    fn interval(&self) -> Duration {
        Duration::from_secs(15)
    }

    async fn fetch(&mut self) -> Result<Arc<Roster>, SourceError> {
        let socket = self.0.socket.display();
        let client = download::client(RootCertStore::empty())?;
        let client = client.unix_socket(self.0.socket.as_path()).build()?;
        let body = download::get(&client, STATUS_URL).await.map_err(|error| {
            format!("cannot ask tailscaled at {socket}: {error}; check it and tailscale_socket")
        })?;
        let settings = self.0.clone();
        let roster = store::blocking(move || select(&body, &settings)).await;
        Ok(Arc::new(roster.map_err(|fault| format!("tailscaled at {socket}: {fault}"))?))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Status {
    backend_state: Text,
    #[serde(rename = "Self")]
    local: Option<Peer>,
    peer: Option<BTreeMap<String, Peer>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Peer {
    /// Unique and lasting, which `HostName` is not.
    #[serde(rename = "ID")]
    id: Text,
    #[serde(default)]
    host_name: String,
    #[serde(rename = "TailscaleIPs")]
    addresses: Option<Vec<IpAddr>>,
    tags: Option<Vec<String>>,
}

impl Peer {
    fn is_selected(&self, settings: &Tailscale) -> bool {
        let has = |tag: &String| self.tags.iter().flatten().any(|it| it.eq_ignore_ascii_case(tag));
        settings.tag.as_ref().is_some_and(has)
            || settings.host_pattern.as_ref().is_some_and(|it| it.is_match(&self.host_name))
    }

    fn address(&self, port: u16) -> Option<HostPort> {
        let ip = self.addresses.iter().flatten().find(|ip| ip.is_ipv4())?;
        Some(SocketAddr::new(*ip, port).into())
    }
}

fn select(body: &[u8], settings: &Tailscale) -> Result<Roster, String> {
    let status: Status = serde_json::from_slice(body)
        .map_err(|error| format!("its answer is not a status ({error}); check tailscale_socket"))?;
    if status.backend_state.as_str() != "Running" {
        return Err(format!("its state is {}; run `tailscale up`", status.backend_state));
    }
    let peers = status.peer.iter().flat_map(BTreeMap::values).filter(|it| it.is_selected(settings));
    let entry = |peer: &Peer| Some((peer.id.to_string(), peer.address(settings.port)?.into()));
    let roster: Roster = peers.chain(&status.local).filter_map(entry).collect();
    if roster.len() > MAX_ENTRIES {
        return Err(RosterError::too_long().to_string());
    }
    Ok(roster)
}
