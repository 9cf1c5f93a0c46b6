//! The ports and the bridge's passwords, which stay the same across restarts.

use std::{
    net::{IpAddr, SocketAddr},
    path::Path,
};

use meshjoin_agent::{
    store::{read_versioned, write_versioned},
    transport::bind,
};
use meshjoin_proto::{
    byte_id,
    identity::{KeyId, Label},
    state::NodeState,
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::NatsError;

const FILE: &str = "ports.json";
const FORMAT: u64 = 1;

byte_id! {
    Password, 16
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Settled {
    pub client_port: u16,
    /// On a global.
    pub bridge_port: Option<u16>,
    seed: Password,
}

pub(super) fn fresh_start(state: &NodeState, region: &Label, root: KeyId) -> KeyId {
    state.held(region).map_or(root, |it| it.statement.fresh_start().id())
}

/// The two port settings.
#[derive(Clone, Copy)]
pub(super) struct Wishes {
    pub ip: IpAddr,
    pub client_port: Option<u16>,
    pub bridge_port: Option<u16>,
    pub takes_bridges: bool,
}

impl Settled {
    /// It blocks, and needs a runtime.
    pub fn choose(folder: &Path, wishes: Wishes) -> Result<Self, NatsError> {
        let before: Option<Self> = read_versioned(&folder.join(FILE), FORMAT)?;
        let (ip, kept) = (wishes.ip, before.map(|it| it.client_port));
        let (client_port, _held) = claim("nats_port", ip, wishes.client_port, kept, 4222)?;
        let kept = before.and_then(|it| it.bridge_port);
        let bridge = || claim("nats_bridge_port", ip, wishes.bridge_port, kept, 7422);
        let bridge_port = wishes.takes_bridges.then(bridge).transpose()?.map(|(port, _)| port);
        let seed = before.map_or_else(|| Password(rand::random()), |it| it.seed);
        Ok(Self { client_port, bridge_port, seed })
    }

    /// It blocks.
    pub fn save(&self, folder: &Path) -> Result<(), NatsError> {
        Ok(write_versioned(&folder.join(FILE), FORMAT, self)?)
    }

    /// It changes when either side has had a fresh start, so a copy of neither disk has it.
    pub(crate) fn password_of(&self, state: &NodeState, region: &Label, root: KeyId) -> Password {
        self.derive(&format!(
            "region {region} {} {}",
            fresh_start(state, region, root),
            *state.key().expose_pem()
        ))
    }

    /// For this controller's login to its own bridge server.
    pub(crate) fn own_password(&self) -> Password {
        self.derive("controller")
    }

    fn derive(&self, purpose: &str) -> Password {
        let hash = Sha256::new().chain_update(self.seed.0).chain_update(purpose).finalize();
        Password(std::array::from_fn(|i| hash[i]))
    }
}

/// A port that is free now, and the listener that keeps it from being chosen twice.
fn claim(
    setting: &str,
    ip: IpAddr,
    set: Option<u16>,
    kept: Option<u16>,
    usual: u16,
) -> Result<(u16, tokio::net::TcpListener), NatsError> {
    let attempt = |port| {
        let listener = bind(SocketAddr::new(ip, port))?;
        Ok::<_, std::io::Error>((listener.local_addr()?.port(), listener))
    };
    let claimed = match set {
        Some(port) if port != 0 => attempt(port),
        _ => {
            let mut preferred = kept.into_iter().chain(set.is_none().then_some(usual));
            preferred.find_map(|port| attempt(port).ok()).map_or_else(|| attempt(0), Ok)
        }
    };
    claimed.map_err(|error| {
        let address = SocketAddr::new(ip, set.unwrap_or_default());
        NatsError(format!("NATS cannot listen on {address}: {error}; set {setting} to a free port"))
    })
}
