//! The sources that are read again and again: a file, a URL, DNS and Tailscale.

mod dns;
mod download;
mod file;
mod http;
mod outage;
mod poller;
mod retry_after;
pub mod roster;
mod settings;
mod stored;
mod tailscale;

use std::path::Path;

use self::poller::Poller;
use super::Sources;
use crate::{discovery::Source, transport::Proxy};

pub use settings::{Tailscale, dns_name, http_url, whole_name_pattern};

pub(super) fn start(
    settings: &Sources,
    proxy: Option<&Proxy>,
    rosters: &Path,
) -> Vec<Box<dyn Source>> {
    let (poll, mut sources) = (settings.roster_poll, Vec::new());
    if let Some(path) = &settings.roster_file {
        sources.push(Poller::boxed(file::RosterFile::new(path), poll, rosters));
    }
    if let Some(url) = &settings.roster_url {
        sources.push(Poller::boxed(http::PeersUrl::new(url, proxy), poll, rosters));
    }
    if let Some(name) = &settings.roster_dns {
        let records = dns::SrvRecords::new(name, &settings.roster_dns_server);
        sources.push(Poller::boxed(records, poll, rosters));
    }
    if let Some(tailscale) = &settings.tailscale {
        sources.push(Poller::boxed(tailscale::Tailnet::new(tailscale), poll, rosters));
    }
    sources
}
