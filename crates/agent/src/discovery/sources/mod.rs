//! The sources that settings turn on, apart from UDP.

mod fixed;
#[cfg(feature = "rosters")]
mod polled;

use std::{path::Path, time::Duration};

use meshjoin_proto::identity::HostPort;

use super::Source;
use crate::transport::Proxy;

#[cfg(feature = "rosters")]
pub use polled::{Tailscale, dns_name, http_url, roster, whole_name_pattern};

/// Settings of the discovery sources that are polled. Each field is the setting of that name.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// A YAML or JSON list of controllers.
    #[cfg(feature = "rosters")]
    pub roster_file: Option<std::path::PathBuf>,
    /// A server whose `/peers` lists controllers.
    #[cfg(feature = "rosters")]
    pub roster_url: Option<url::Url>,
    /// A DNS name whose SRV records list controllers.
    #[cfg(feature = "rosters")]
    pub roster_dns: Option<String>,
    /// Name servers to ask for `roster_dns`, in place of the system's.
    #[cfg(feature = "rosters")]
    pub roster_dns_server: Vec<std::net::SocketAddr>,
    /// The `tailscale_` settings.
    #[cfg(feature = "rosters")]
    pub tailscale: Option<Tailscale>,
    /// Overrides each source's own interval.
    pub roster_poll: Option<Duration>,
    /// Whether the program that embeds the node has added a source of its own.
    pub has_custom: bool,
}

impl Sources {
    /// Whether any is turned on.
    pub fn any(&self) -> bool {
        #[cfg(feature = "rosters")]
        if self.roster_file.is_some()
            || self.roster_url.is_some()
            || self.roster_dns.is_some()
            || self.tailscale.is_some()
        {
            return true;
        }
        self.has_custom
    }
}

/// `rosters` is the folder in which polled sources keep their last good roster.
#[cfg_attr(not(feature = "rosters"), expect(unused_variables))]
pub fn from_settings(
    parents: &[HostPort],
    settings: &Sources,
    proxy: Option<&Proxy>,
    rosters: &Path,
) -> Vec<Box<dyn Source>> {
    let mut sources: Vec<Box<dyn Source>> = Vec::new();
    if !parents.is_empty() {
        sources.push(Box::new(fixed::Fixed(parents.into())));
    }
    #[cfg(feature = "rosters")]
    sources.extend(polled::start(settings, proxy, rosters));
    sources
}
