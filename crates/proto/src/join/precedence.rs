//! Which ways to its parent a member tries first.

use std::{
    collections::VecDeque,
    net::IpAddr,
    time::{Duration, Instant},
};

use crate::identity::HostPort;

/// A parent that restarts costs every path a link or two, and says nothing about the path.
const FORGIVEN: usize = 2;
const MEMORY: Duration = Duration::from_secs(15 * 60);
const MAX_REMEMBERED: usize = 256;

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    /// It is in the `parent` setting.
    Set,
    Usual,
    /// It has lost this many links lately.
    Failing(usize),
    /// No good to keep, so it displaces nothing.
    LinkLocal,
}

pub(super) struct Precedence {
    set: Vec<HostPort>,
    /// Where links were made, and when. Whoever asks about an address again has lost them all.
    links: VecDeque<(HostPort, Instant)>,
}

impl Precedence {
    pub fn new(set: Vec<HostPort>) -> Self {
        Self { set, links: VecDeque::new() }
    }

    pub fn linked(&mut self, address: &HostPort, now: Instant) {
        self.links.retain(|(_, at)| now < *at + MEMORY);
        self.links.push_front((address.clone(), now));
        self.links.truncate(MAX_REMEMBERED);
    }

    pub fn place(&self, address: &HostPort, now: Instant) -> Place {
        let lost = self.links.iter().filter(|(it, at)| it == address && now < *at + MEMORY).count();
        match address.ip() {
            _ if lost <= FORGIVEN && self.set.contains(address) => Place::Set,
            Some(IpAddr::V6(ip)) if ip.is_unicast_link_local() => Place::LinkLocal,
            _ if lost <= FORGIVEN => Place::Usual,
            _ => Place::Failing(lost),
        }
    }
}
