//! Settings: gathered as text from flags, the environment and a file, then checked once into one
//! typed [`Config`].

mod catalogue;
mod check;
mod resolve;
mod services;
mod settings;
mod values;

use std::{net::SocketAddr, path::PathBuf};

pub use catalogue::{CATALOGUE, Config, Kind, Setting, secret_variables};
use meshjoin_agent::discovery::Scope;
use meshjoin_proto::identity::{DEFAULT_PORT, Role, Secret, Tier, redact_tokens};
pub use settings::{Origin, Settings};
pub use values::{duration, read_secret};

/// A setting that is wrong, with what to do about it. It never holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    /// Any token in `message` is left out.
    pub fn new(message: impl AsRef<str>) -> Self {
        Self(redact_tokens(message.as_ref()))
    }
}

/// One secret per tier.
#[derive(Clone, Debug, Default)]
pub struct Secrets {
    /// Of the agent tier.
    pub agent: Option<Secret>,
    /// Of the region tier.
    pub region: Option<Secret>,
    /// Of the global tier.
    pub global: Option<Secret>,
}

impl Secrets {
    /// The secret of that tier.
    pub fn get(&self, tier: Tier) -> Option<&Secret> {
        match tier {
            Tier::Agent => self.agent.as_ref(),
            Tier::Region => self.region.as_ref(),
            Tier::Global => self.global.as_ref(),
            Tier::Network => None,
        }
    }
}

impl Config {
    /// The defaults, for a node that keeps its state in `state_dir`.
    pub fn new(state_dir: impl Into<PathBuf>) -> Self {
        Settings::default().resolve(state_dir.into()).expect("the defaults are valid")
    }

    /// The role that is set, or else the default.
    pub fn role(&self) -> Role {
        self.role.unwrap_or(Role::Agent)
    }

    /// Where the files for other programs go.
    pub fn certs_dir(&self) -> PathBuf {
        self.certs_dir.clone().unwrap_or_else(|| self.state_dir.join("certs"))
    }

    /// A controller's TCP address.
    pub fn listen_address(&self) -> SocketAddr {
        self.listen.unwrap_or((std::net::Ipv6Addr::UNSPECIFIED, DEFAULT_PORT).into())
    }

    /// The secret that this node joins its parent with.
    pub fn join_secret(&self) -> Option<&Secret> {
        self.secrets.get(self.role().joins_on())
    }

    /// Whether it looks for a parent by UDP.
    pub fn probes(&self) -> bool {
        self.multicast.unwrap_or(self.parent.is_empty() && !self.sources.any())
    }

    /// Whether its ledger is shared with other controllers.
    pub(crate) fn is_replica(&self) -> bool {
        #[cfg(feature = "postgres")]
        return self.ledger_url.is_some();
        #[cfg(not(feature = "postgres"))]
        false
    }

    pub(crate) fn discovery_scope(&self) -> Scope {
        Scope {
            parents: self.parent.clone(),
            proxy: self.proxy.clone(),
            probes_on: self.probes().then_some(self.discovery_port),
            interfaces: self.interface.clone(),
        }
    }
}
