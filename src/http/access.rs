//! Who may see the status page.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use axum::http::{header, request::Parts, uri::Authority};
use meshjoin_proto::identity::SecretKey;

/// The first part of the page's paths. A cookie would also go to every other port of localhost.
#[derive(Clone, Copy)]
pub struct PageKey(u128);

impl Default for PageKey {
    fn default() -> Self {
        Self(u128::from_be_bytes(*SecretKey::generate().derive(&[], "status page")))
    }
}

impl PageKey {
    /// `None` if no client on loopback gets to that address.
    pub fn link(self, mut address: SocketAddr) -> Option<String> {
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        address.ip().is_loopback().then(|| format!("http://{address}/{:032x}/", self.0))
    }

    /// What follows the key, if the path starts with that. Two numbers compare in constant time.
    pub fn open(self, path: &str) -> Option<&str> {
        let (key, rest) = path.strip_prefix('/')?.split_at_checked(32)?;
        (u128::from_str_radix(key, 16).ok()? == self.0).then_some(rest)
    }
}

/// The client must be on this machine, and must have asked for this machine. Otherwise any web
/// site could point its own name at 127.0.0.1, and read the page through the operator's browser.
pub fn may_see_page(client: IpAddr, request: &Parts) -> bool {
    let hosts: Vec<_> = request.headers.get_all(header::HOST).iter().collect();
    let [host] = hosts[..] else { return false };
    client.is_loopback()
        && Authority::try_from(host.as_bytes()).is_ok_and(|it| is_loopback(&it))
        && request.uri.authority().is_none_or(is_loopback)
}

fn is_loopback(authority: &Authority) -> bool {
    let host = authority.host();
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    !authority.as_str().contains('@')
        && (host.eq_ignore_ascii_case("localhost") || ip.is_ok_and(|it| it.is_loopback()))
}
