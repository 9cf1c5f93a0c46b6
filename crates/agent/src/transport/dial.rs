//! Reaching a controller by TCP and TLS, directly or through a proxy.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use meshjoin_proto::{
    identity::{Blob, HostPort, PrivateKey, Text},
    join::{DialError, Progress},
    trust::{TrustError, profile},
    wire::ALPN,
};
use rustls::{AlertDescription, pki_types::ServerName, sign::SingleCertAndKey};
use tokio::{
    net::{TcpStream, lookup_host},
    time::{sleep, timeout},
};
use tokio_rustls::TlsConnector;

use super::{
    Connection, Proxy,
    meter::Metered,
    tls,
    tunnel::{self, TunnelError},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// Long enough for a controller that a whole site is dialling.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const STAGGER: Duration = Duration::from_millis(150);
/// How long a proxy from the environment has before the direct way is tried beside it.
pub(crate) const PROXY_HEAD_START: Duration = Duration::from_millis(1500);
const MAX_ADDRESSES: usize = 16;

#[derive(Clone)]
pub struct Dialer {
    connector: TlsConnector,
    proxy: Option<Proxy>,
    server_name: Option<Arc<str>>,
}

impl Dialer {
    /// Presents `chain`, whose first certificate holds `key`.
    pub fn new(key: &PrivateKey, chain: &[Blob]) -> Self {
        let identity = tls::certified(key, chain);
        let mut config =
            tls::client_config(tls::KeyOnly, Arc::new(SingleCertAndKey::from(identity)));
        config.alpn_protocols = vec![ALPN.into()];
        Self { connector: Arc::new(config).into(), proxy: None, server_name: None }
    }

    /// Presents the key and no name.
    pub fn anonymous(key: &PrivateKey) -> Result<Self, TrustError> {
        Ok(Self::new(key, &[profile::key_carrier(key)?]))
    }

    pub fn through(self, proxy: Option<Proxy>) -> Self {
        Self { proxy, ..self }
    }

    /// For an IP address that was resolved from this name already.
    pub(crate) fn asking_for(self, server_name: Option<Arc<str>>) -> Self {
        Self { server_name, ..self }
    }

    pub async fn dial(
        &self,
        address: &HostPort,
        progress: &Progress,
    ) -> Result<Connection, DialError> {
        let connection = match self.proxy.as_ref().filter(|it| it.serves(address)) {
            None => self.direct(address, progress).await,
            // Boxed, since most dials never need the room.
            Some(proxy) => Box::pin(self.with_proxy(proxy, address, progress)).await,
        };
        connection.ok_or_else(|| progress.if_given_up())
    }

    async fn with_proxy(
        &self,
        proxy: &Proxy,
        address: &HostPort,
        progress: &Progress,
    ) -> Option<Connection> {
        let mut proxied = pin!(self.proxied(proxy, address, progress));
        if !proxy.is_from_environment() {
            return proxied.await;
        }
        let is_slow = match timeout(PROXY_HEAD_START, &mut proxied).await {
            Ok(Some(connection)) => return Some(connection),
            early => early.is_err(),
        };
        tokio::select! {
            Some(connection) = proxied, if is_slow => Some(connection),
            Some(connection) = self.direct(address, progress) => Some(connection),
            else => None,
        }
    }

    /// `progress` is left with the reason for a failure.
    async fn direct(&self, address: &HostPort, progress: &Progress) -> Option<Connection> {
        progress.direct(DialError::NoAnswer);
        let attempt = |socket| async move {
            let tcp = connect(socket).await?;
            progress.direct(DialError::Stalled);
            self.handshake(tcp, address, socket).await
        };
        let connection = race(address, attempt).await.map_err(|it| progress.direct(it)).ok()?;
        progress.connected(None);
        Some(connection)
    }

    async fn proxied(
        &self,
        proxy: &Proxy,
        address: &HostPort,
        progress: &Progress,
    ) -> Option<Connection> {
        let unusable = |fault| progress.proxied(format!("HTTPS_PROXY cannot be used: {fault}"));
        let server = proxy.server().map_err(unusable).ok()?;
        let note = |state: String| progress.proxied(format!("through the proxy {proxy}: {state}"));
        let unreached = |error| {
            let cause = match error {
                DialError::Unresolved(cause) | DialError::Unreachable(cause) => cause,
                DialError::Refused => Text::new("connection refused"),
                _ => Text::new("no answer to TCP"),
            };
            note(format!("it cannot be reached ({cause}); check its address and that it runs"));
        };
        unreached(DialError::NoAnswer);
        let mut tcp = race(&server.address, connect).await.map_err(unreached).ok()?;
        note(TunnelError::Silent.to_string());
        let opened = tunnel::open(&mut tcp, server.authorization.as_ref(), address).await;
        opened.map_err(|it| note(it.to_string())).ok()?;
        note(DialError::Stalled.to_string());
        // Only the proxy knows what a name resolved to.
        let peer = (address.ip().unwrap_or(Ipv4Addr::UNSPECIFIED.into()), address.port()).into();
        let connection =
            self.handshake(tcp, address, peer).await.map_err(|it| note(it.to_string())).ok()?;
        progress.connected(proxy.is_from_environment().then(|| Text::new(proxy)));
        Some(connection)
    }

    async fn handshake(
        &self,
        tcp: TcpStream,
        dialled: &HostPort,
        peer: SocketAddr,
    ) -> Result<Connection, DialError> {
        let host = match dialled {
            HostPort::Name(host, _) => Some(host),
            HostPort::Socket(_) => self.server_name.as_ref(),
        };
        // The name is for balancers to route by, and is never checked. An IP address is not sent.
        let name = host.and_then(|it| ServerName::try_from(it.to_string()).ok());
        let handshake = async {
            tcp.set_nodelay(true)?;
            let name = name.unwrap_or(peer.ip().into());
            let stream = self.connector.connect(name, Metered::from(tcp)).await?;
            Connection::new(stream.into(), peer).map_err(io::Error::other)
        };
        timeout(HANDSHAKE_TIMEOUT, handshake)
            .await
            .map_err(|_| DialError::Stalled)?
            .map_err(handshake_error)
    }
}

pub async fn resolve(address: &HostPort) -> Result<Vec<SocketAddr>, DialError> {
    match address {
        HostPort::Socket(address) => Ok(vec![*address]),
        HostPort::Name(host, port) => match lookup_host((&**host, *port)).await {
            Ok(found) => Ok(found.take(MAX_ADDRESSES).collect()),
            Err(error) => Err(DialError::Unresolved(Text::new(error))),
        },
    }
}

/// Resolves the name anew and races its addresses, so that dead ones cost little.
async fn race<T, F: Future<Output = Result<T, DialError>>>(
    address: &HostPort,
    attempt: impl Fn(SocketAddr) -> F,
) -> Result<T, DialError> {
    let (mut waiting, mut running) = (resolve(address).await?.into_iter(), FuturesUnordered::new());
    let mut furthest = DialError::Unresolved(Text::new("it has no address"));
    loop {
        running.extend(waiting.next().map(&attempt));
        tokio::select! {
            result = running.next() => match result {
                Some(Ok(reached)) => return Ok(reached),
                Some(Err(error)) => furthest = furthest.max(error),
                None => return Err(furthest),
            },
            () = sleep(STAGGER), if waiting.len() > 0 => {}
        }
    }
}

async fn connect(address: SocketAddr) -> Result<TcpStream, DialError> {
    match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
        Ok(Ok(tcp)) => Ok(tcp),
        Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
            Err(DialError::Refused)
        }
        Ok(Err(error)) => Err(DialError::Unreachable(Text::new(error))),
        Err(_) => Err(DialError::NoAnswer),
    }
}

fn handshake_error(error: io::Error) -> DialError {
    use rustls::Error::{AlertReceived, NoApplicationProtocol};
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(NoApplicationProtocol | AlertReceived(AlertDescription::NoApplicationProtocol)) => {
            DialError::OtherProtocol
        }
        Some(AlertReceived(AlertDescription::DecodeError)) => DialError::UnexpectedProxyHeader,
        Some(AlertReceived(AlertDescription::AccessDenied)) => DialError::MissingProxyHeader,
        _ => DialError::Handshake(Text::new(error)),
    }
}
