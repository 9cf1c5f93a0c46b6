//! The `proxy` setting.

use std::{fmt, net::IpAddr, str::FromStr, sync::Arc};

use http::{HeaderValue, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use meshjoin_proto::identity::HostPort;
use url::Url;

const FORM: &str = "write it as http://host:port or http://user:password@host:port, with special characters percent-encoded and an international host name in its xn-- form";

/// An HTTP CONNECT proxy. Neither `Debug` nor `Display` shows its user or password.
#[derive(Clone)]
pub struct Proxy {
    /// A variable that other programs share may hold what this one cannot use.
    server: Result<ProxyServer, &'static str>,
    /// `NO_PROXY`, for a proxy that the environment named.
    exceptions: Option<Arc<Matcher>>,
}

#[derive(Clone)]
pub(crate) struct ProxyServer {
    pub address: HostPort,
    /// The value of `Proxy-Authorization`.
    pub authorization: Option<HeaderValue>,
}

impl Proxy {
    /// The variables that name a proxy for every program. The first that is set counts.
    pub const VARIABLES: [&str; 2] = ["HTTPS_PROXY", "https_proxy"];

    /// The proxy that `HTTPS_PROXY` and `NO_PROXY` describe, as `variable` reads them. It was not
    /// chosen for this program, so what cannot be reached through it is dialled directly.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let first = |names: [&str; 2]| {
            names.into_iter().filter_map(&variable).find(|value| !value.trim().is_empty())
        };
        let server = first(Self::VARIABLES)?.trim().parse();
        let no_proxy = first(["NO_PROXY", "no_proxy"]).unwrap_or_default();
        // The matcher is asked only whether, never where.
        let exceptions = Matcher::builder().all("proxy").no(no_proxy).build_lossy();
        Some(Self { server, exceptions: Some(exceptions.into()) })
    }

    /// Whether [`Self::from_variables`] made it.
    pub fn is_from_environment(&self) -> bool {
        self.exceptions.is_some()
    }

    /// Whether its URL has a user or a password.
    pub fn has_password(&self) -> bool {
        self.server.as_ref().is_ok_and(|it| it.authorization.is_some())
    }

    pub(crate) fn server(&self) -> Result<&ProxyServer, &'static str> {
        self.server.as_ref().map_err(|fault| *fault)
    }

    /// Whether connections to `target` go through it.
    pub fn serves(&self, target: &HostPort) -> bool {
        // On the proxy, these would mean another machine.
        let is_local = match target {
            HostPort::Name(host, _) => {
                host.trim_end_matches('.').rsplit('.').next() == Some("localhost")
            }
            HostPort::Socket(address) => match address.ip().to_canonical() {
                IpAddr::V6(ip) if ip.is_unicast_link_local() => true,
                ip => ip.is_loopback() || ip.is_unspecified(),
            },
        };
        let is_exception = |exceptions: &Arc<Matcher>| {
            let uri = format!("https://{target}").parse();
            uri.is_ok_and(|uri| exceptions.intercept(&uri).is_none())
        };
        !is_local && !self.exceptions.as_ref().is_some_and(is_exception)
    }
}

impl FromStr for Proxy {
    type Err = &'static str;

    /// No error quotes the text.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self { server: Ok(text.parse()?), exceptions: None })
    }
}

impl FromStr for ProxyServer {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let scheme = if text.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{text}")).map_err(|_| FORM)?;
        if url.scheme() != "http" {
            return Err("only an http:// proxy can be used; what passes through it is still TLS");
        }
        // A `/`, `?` or `#` in the password would otherwise turn its start into the port.
        if url.path() != "/" || url.query().is_some() || url.fragment().is_some() {
            return Err(FORM);
        }
        let (host, port) = url.host_str().zip(url.port_or_known_default()).ok_or(FORM)?;
        let address = format!("{host}:{port}").parse().map_err(|_| FORM)?;
        let matcher = Matcher::builder().all(url.as_str()).build_lossy();
        let parsed = matcher.intercept(&Uri::from_static("https://any")).ok_or(FORM)?;
        Ok(Self { address, authorization: parsed.basic_auth().cloned() })
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.server {
            Ok(server) => write!(f, "http://{}", server.address),
            Err(fault) => write!(f, "(not usable: {fault})"),
        }
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Proxy({self})")
    }
}
