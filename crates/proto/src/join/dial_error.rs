//! Why a dial failed, or what it is still waiting for.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::identity::Text;

/// Those of a direct dial are ordered by how far it got.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[non_exhaustive]
pub enum DialError {
    /// The name has no address, for this cause.
    #[error(
        "the host name does not resolve ({0}); check its spelling and DNS, or set proxy if that is the only way out"
    )]
    Unresolved(Text),
    /// There is no way to the host, for this cause.
    #[error(
        "the host is unreachable ({0}); check the address, this machine's network and any firewall, or set proxy if that is the only way out"
    )]
    Unreachable(Text),
    /// TCP got no answer.
    #[error(
        "no answer to TCP; check that the host is up and that no firewall drops the port, or set proxy if that is the only way out"
    )]
    NoAnswer,
    /// Nothing listens on the port.
    #[error("connection refused; check that a controller runs there and listens on that port")]
    Refused,
    /// The way through the proxy failed.
    #[error("{fault}{}", .direct.iter().map(|it| format!(". Without the proxy: {it}")).collect::<String>())]
    Proxy {
        /// How far that got.
        fault: Text,
        /// For a proxy from the environment, how the dial without it went.
        direct: Option<Box<DialError>>,
    },
    /// TCP connected, and TLS got no further.
    #[error(
        "TCP connected, but the TLS handshake stalled; a likely cause is an MTU that lets only small packets through, or else this is not a meshjoin controller"
    )]
    Stalled,
    /// TLS failed, for this cause.
    #[error(
        "the TLS handshake failed ({0}); check that this is a meshjoin controller, and that any relay on the way uses TCP pass-through, does not end TLS, and has a route for this host name"
    )]
    Handshake(Text),
    /// It speaks another version of the protocol, or another protocol.
    #[error(
        "it does not speak the protocol version meshjoin/2; if it runs meshjoin 0.1, upgrade it, and if a relay on the way ends TLS, set that to TCP pass-through"
    )]
    OtherProtocol,
    /// A balancer sent a PROXY header that the controller does not expect.
    #[error(
        "it could not read the start of the connection; if a balancer on the way adds a PROXY header, list that balancer in the controller's proxy_protocol_from"
    )]
    UnexpectedProxyHeader,
    /// The controller expects a PROXY header, and got none.
    #[error(
        "it denied access, as a controller does when an address in its proxy_protocol_from sends no PROXY header; make the balancer send one, or narrow that setting"
    )]
    MissingProxyHeader,
    /// TLS is up, and the first answer has not come.
    #[error(
        "it is connected, but has not finished its answer; check that it is this node's parent"
    )]
    Unanswered,
}

/// Tells what a dial that is still waiting is waiting for.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Mutex<Ways>>);

/// How far each has got, once it is tried.
#[derive(Debug, Default)]
struct Ways {
    direct: Option<DialError>,
    proxied: Option<Text>,
    is_connected: bool,
    optional_proxy: Option<Text>,
}

impl Progress {
    pub fn if_given_up(&self) -> DialError {
        let Ways { direct, proxied, is_connected, .. } = &*self.0.lock();
        match (proxied.clone(), direct.clone()) {
            _ if *is_connected => DialError::Unanswered,
            (Some(fault), direct) => DialError::Proxy { fault, direct: direct.map(Box::new) },
            (None, direct) => direct.unwrap_or(DialError::NoAnswer),
        }
    }

    /// The environment's proxy, if the connection was made through it.
    pub fn optional_proxy(&self) -> Option<Text> {
        self.0.lock().optional_proxy.clone()
    }

    pub fn connected(&self, optional_proxy: Option<Text>) {
        let mut ways = self.0.lock();
        ways.is_connected = true;
        ways.optional_proxy = optional_proxy;
    }

    pub fn direct(&self, state: DialError) {
        self.0.lock().direct = Some(state);
    }

    pub fn proxied(&self, state: impl std::fmt::Display) {
        self.0.lock().proxied = Some(Text::new(state));
    }
}
