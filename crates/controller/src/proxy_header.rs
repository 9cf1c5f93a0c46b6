//! The header of HAProxy's PROXY protocol, versions 1 and 2. No I/O.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use meshjoin_proto::wire::STRANGER_FRAME_LIMIT;

const V1: &[u8] = b"PROXY ";
const V1_LONGEST: usize = 107;
const V2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// The signature, the command, the family, and the length of the rest.
const V2_FIXED: usize = 16;

/// What the first bytes of a connection are.
#[derive(Debug, PartialEq, Eq)]
pub enum ProxyHeader {
    /// This many more bytes belong to it for certain, so reading them takes nothing from TLS.
    Needs(usize),
    /// The client's address. `None` if the balancer speaks for itself, as in a health check.
    From(Option<SocketAddr>),
    Invalid,
}

impl ProxyHeader {
    /// Whether these bytes, of which there is at least one, could start a header.
    pub(crate) fn may_start(bytes: &[u8]) -> bool {
        [V1, V2].iter().any(|signature| signature.iter().zip(bytes).all(|(a, b)| a == b))
    }

    pub fn parse(bytes: &[u8]) -> Self {
        let header = match bytes.first() {
            _ if !Self::may_start(bytes) => None,
            None => Some(Self::Needs(1)),
            Some(b'P') => version_1(bytes),
            Some(_) => version_2(bytes),
        };
        header.unwrap_or(Self::Invalid)
    }

    fn client(ip: impl Into<IpAddr>, port: u16) -> Self {
        Self::From(Some((ip.into().to_canonical(), port).into()))
    }
}

fn version_1(bytes: &[u8]) -> Option<ProxyHeader> {
    let Some(line) = bytes.strip_suffix(b"\n") else {
        return (bytes.len() < V1_LONGEST).then_some(ProxyHeader::Needs(1));
    };
    let line = str::from_utf8(line.strip_suffix(b"\r")?).ok()?;
    match line.split(' ').collect::<Vec<_>>()[..] {
        [_, "UNKNOWN", ..] => Some(ProxyHeader::From(None)),
        [_, "TCP4" | "TCP6", source, _, port, _] => {
            Some(ProxyHeader::client(source.parse::<IpAddr>().ok()?, port.parse().ok()?))
        }
        _ => None,
    }
}

fn version_2(bytes: &[u8]) -> Option<ProxyHeader> {
    const LOCAL: u8 = 0x20;
    const PROXY: u8 = 0x21;
    const TCP4: u8 = 0x11;
    const TCP6: u8 = 0x21;
    let Some((&[.., command, family, high, low], rest)) = bytes.split_first_chunk::<V2_FIXED>()
    else {
        return Some(ProxyHeader::Needs(V2_FIXED - bytes.len()));
    };
    let len = usize::from(u16::from_be_bytes([high, low]));
    if V2_FIXED + len > STRANGER_FRAME_LIMIT {
        return None;
    }
    if rest.len() < len {
        return Some(ProxyHeader::Needs(len - rest.len()));
    }
    // Both addresses, then both ports.
    let port_at = |at| Some(u16::from_be_bytes(*rest.get(at..at + 4)?.first_chunk()?));
    match (command, family) {
        (PROXY, TCP4) => {
            Some(ProxyHeader::client(Ipv4Addr::from(*rest.first_chunk::<4>()?), port_at(8)?))
        }
        (PROXY, TCP6) => {
            Some(ProxyHeader::client(Ipv6Addr::from(*rest.first_chunk::<16>()?), port_at(32)?))
        }
        (LOCAL | PROXY, _) => Some(ProxyHeader::From(None)),
        _ => None,
    }
}
