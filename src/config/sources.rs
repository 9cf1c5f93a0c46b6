//! Settings of the discovery sources that are polled.

use std::{path::PathBuf, time::Duration};

use regex::Regex;
use reqwest::Url;

#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub roster_file: Option<PathBuf>,
    pub roster_url: Option<Url>,
    pub roster_dns: Option<String>,
    /// Name servers to ask for `roster_dns`, in place of the system's.
    pub roster_dns_server: Vec<std::net::SocketAddr>,
    pub tailscale: Option<Tailscale>,
    /// Overrides each source's own interval.
    pub roster_poll: Option<Duration>,
    /// Whether the program that embeds the node has added a source of its own.
    pub has_custom: bool,
}

impl Sources {
    pub fn any(&self) -> bool {
        self.has_custom
            || self.roster_file.is_some()
            || self.roster_url.is_some()
            || self.roster_dns.is_some()
            || self.tailscale.is_some()
    }
}

#[derive(Clone, Debug)]
pub struct Tailscale {
    /// With its `tag:` prefix.
    pub tag: Option<String>,
    /// Anchored at both ends.
    pub host_pattern: Option<Regex>,
    pub socket: PathBuf,
    pub port: u16,
}
