//! Who may see the status page, which has no login.

use std::net::IpAddr;

use axum::http::{header, request::Parts, uri::Authority};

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
