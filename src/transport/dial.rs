//! Reaching a controller by TCP and TLS.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use rustls::{AlertDescription, pki_types::ServerName, sign::SingleCertAndKey};
use tokio::{
    net::{TcpStream, lookup_host},
    time::{sleep, timeout},
};
use tokio_rustls::TlsConnector;

use super::{Connection, tls};
use crate::{
    identity::{Blob, HostPort, PrivateKey, Text},
    trust::{TrustError, profile},
    wire::ALPN,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// Long enough for a controller that a whole site is dialling.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const STAGGER: Duration = Duration::from_millis(150);
const MAX_ADDRESSES: usize = 16;

/// Ordered by how far the dial got.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum DialError {
    #[error("the host name does not resolve ({0}); check its spelling and DNS")]
    Unresolved(Text),
    #[error("the host is unreachable ({0}); check the address and this machine's network")]
    Unreachable(Text),
    #[error("no answer to TCP; check that the host is up and that no firewall drops the port")]
    NoAnswer,
    #[error("connection refused; check that a controller runs there and listens on that port")]
    Refused,
    #[error(
        "TCP connected, but the TLS handshake stalled; a likely cause is an MTU that lets only small packets through, or else this is not a meshjoin controller"
    )]
    Stalled,
    #[error(
        "the TLS handshake failed ({0}); check that this is a meshjoin controller, and that any relay on the way uses TCP pass-through and does not end TLS"
    )]
    Handshake(Text),
    #[error(
        "it does not speak the protocol version meshjoin/1; run matching versions of meshjoin, and if a relay on the way ends TLS, set that to TCP pass-through"
    )]
    OtherProtocol,
}

/// Tells what a dial that is still waiting is waiting for.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<AtomicBool>);

impl Progress {
    pub fn if_given_up(&self) -> DialError {
        if self.0.load(Ordering::Relaxed) { DialError::Stalled } else { DialError::NoAnswer }
    }
}

#[derive(Clone)]
pub struct Dialer(TlsConnector);

impl Dialer {
    /// Presents `chain`, whose first certificate holds `key`.
    pub fn new(key: &PrivateKey, chain: &[Blob]) -> Result<Self, TrustError> {
        let identity =
            tls::certified(key, chain).map_err(|error| TrustError::Signing(error.to_string()))?;
        let mut config =
            tls::client_config(tls::KeyOnly, Arc::new(SingleCertAndKey::from(identity)));
        config.alpn_protocols = vec![ALPN.into()];
        Ok(Self(Arc::new(config).into()))
    }

    /// Presents the key and no name.
    pub fn anonymous(key: &PrivateKey) -> Result<Self, TrustError> {
        Self::new(key, &[profile::key_carrier(key)?])
    }

    /// Resolves the name anew and races its addresses, so that dead ones cost little.
    pub async fn dial(
        &self,
        address: &HostPort,
        progress: &Progress,
    ) -> Result<Connection, DialError> {
        let addresses: Vec<_> = match address {
            HostPort::Socket(address) => return self.dial_one(*address, progress).await,
            HostPort::Name(host, port) => {
                let found = lookup_host((&**host, *port)).await;
                found
                    .map_err(|error| DialError::Unresolved(Text::new(error)))?
                    .take(MAX_ADDRESSES)
                    .collect()
            }
        };
        let (mut waiting, mut running) = (addresses.into_iter(), FuturesUnordered::new());
        let mut furthest = DialError::Unresolved(Text::new("it has no address"));
        loop {
            running.extend(waiting.next().map(|address| self.dial_one(address, progress)));
            tokio::select! {
                result = running.next() => match result {
                    Some(Ok(connection)) => return Ok(connection),
                    Some(Err(error)) => furthest = furthest.max(error),
                    None => return Err(furthest),
                },
                () = sleep(STAGGER), if waiting.len() > 0 => {}
            }
        }
    }

    async fn dial_one(
        &self,
        address: SocketAddr,
        progress: &Progress,
    ) -> Result<Connection, DialError> {
        let tcp = match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(tcp)) => tcp,
            Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
                return Err(DialError::Refused);
            }
            Ok(Err(error)) => return Err(DialError::Unreachable(Text::new(error))),
            Err(_) => return Err(DialError::NoAnswer),
        };
        progress.0.store(true, Ordering::Relaxed);
        let handshake = async {
            tcp.set_nodelay(true)?;
            let stream = self.0.connect(ServerName::from(address.ip()), tcp).await?;
            Connection::new(stream.into(), address).map_err(io::Error::other)
        };
        timeout(HANDSHAKE_TIMEOUT, handshake)
            .await
            .map_err(|_| DialError::Stalled)?
            .map_err(explain)
    }
}

fn explain(error: io::Error) -> DialError {
    use rustls::Error::{AlertReceived, NoApplicationProtocol};
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(NoApplicationProtocol | AlertReceived(AlertDescription::NoApplicationProtocol)) => {
            DialError::OtherProtocol
        }
        _ => DialError::Handshake(Text::new(error)),
    }
}
