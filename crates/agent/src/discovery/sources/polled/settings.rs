//! The settings of these sources that only their libraries can read.

use std::path::PathBuf;

use regex::{Regex, RegexBuilder};
use url::Url;

/// Which peers of a tailnet to try.
#[derive(Clone, Debug)]
pub struct Tailscale {
    /// With its `tag:` prefix.
    pub tag: Option<String>,
    /// Anchored at both ends.
    pub host_pattern: Option<Regex>,
    /// The socket of tailscaled.
    pub socket: PathBuf,
    /// The port of those peers.
    pub port: u16,
}

pub fn http_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url =
        url.ok_or("write a URL that starts with http:// or https://, with an international host name in its xn-- form")?;
    match url.password() {
        Some(_) => Err("a roster is public advice and is fetched without credentials; take them out of the URL".into()),
        None => Ok(url),
    }
}

pub fn dns_name(text: &str) -> Result<String, String> {
    let is_valid = !text.is_empty() && hickory_resolver::proto::rr::Name::from_ascii(text).is_ok();
    is_valid
        .then(|| text.to_ascii_lowercase())
        .ok_or_else(|| "write a DNS name, like _meshjoin._tcp.example.com".into())
}

pub fn whole_name_pattern(text: &str) -> Result<regex::Regex, String> {
    let build = |pattern: &str| RegexBuilder::new(pattern).case_insensitive(true).build();
    // Checked alone first, or `a)|(b` would escape the anchors.
    let pattern = build(text).and_then(|_| build(&format!("^(?:{text})$")));
    pattern.map_err(|error| format!("write a regular expression like `ctl-.*`, with `[a-z]` in place of a `\\p` class: {error}"))
}
