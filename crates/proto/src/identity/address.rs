//! Where a controller may be reached.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
    sync::Arc,
};

use super::serde_as_text;

pub const DEFAULT_PORT: u16 = 32005;

/// Text that is no address.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("write an address as `host`, `host:port` or `[ipv6]:port`, with a port from 1 to 65535")]
pub struct AddressError;

/// `host[:port]`. A name stays a name, so that it is resolved again at every dial.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum HostPort {
    /// An IP address and a port.
    Socket(SocketAddr),
    /// A host name and a port.
    Name(Arc<str>, u16),
}

impl HostPort {
    /// `None` for a name.
    pub fn ip(&self) -> Option<IpAddr> {
        match self {
            Self::Socket(address) => Some(address.ip()),
            Self::Name(..) => None,
        }
    }

    /// 32005 unless one was given.
    pub fn port(&self) -> u16 {
        match self {
            Self::Socket(address) => address.port(),
            Self::Name(_, port) => *port,
        }
    }

    fn named(text: &str) -> Option<Self> {
        let (host, port) = match text.split_once(':') {
            Some((host, port)) => (host, port.parse().ok()?),
            None => (text, DEFAULT_PORT),
        };
        let allowed = |b: u8| b.is_ascii_alphanumeric() || b"-._".contains(&b);
        // The resolver would read `10.1` or `32005` as an IPv4 address that nobody meant.
        let numeric = host.bytes().all(|b| b.is_ascii_digit() || b == b'.');
        let valid = host.len() <= 253 && host.bytes().all(allowed) && !numeric;
        valid.then(|| Self::Name(host.to_ascii_lowercase().into(), port))
    }
}

impl From<SocketAddr> for HostPort {
    fn from(address: SocketAddr) -> Self {
        Self::Socket(address)
    }
}

impl FromStr for HostPort {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let spellings =
            [text.to_owned(), format!("{text}:{DEFAULT_PORT}"), format!("[{text}]:{DEFAULT_PORT}")];
        let socket = spellings.iter().find_map(|it| it.parse().ok()).map(Self::Socket);
        let address = socket.or_else(|| Self::named(text));
        address.filter(|it| it.port() != 0).ok_or(AddressError)
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(address) => write!(f, "{address}"),
            Self::Name(host, port) => write!(f, "{host}:{port}"),
        }
    }
}

serde_as_text!(HostPort);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_usual_spelling() {
        for (text, expected) in [
            ("127.0.0.1", "127.0.0.1:32005"),
            ("::1", "[::1]:32005"),
            ("[::1]", "[::1]:32005"),
            ("[fe80::1%2]:7", "[fe80::1%2]:7"),
            ("LocalHost:7", "localhost:7"),
        ] {
            assert_eq!(text.parse::<HostPort>().unwrap().to_string(), expected);
        }
        for bad in ["", "a:0", "a:70000", "http://a", "a b", "32005", "10.1"] {
            assert_eq!(bad.parse::<HostPort>(), Err(AddressError), "{bad}");
        }
    }
}
