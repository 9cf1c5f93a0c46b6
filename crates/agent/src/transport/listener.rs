//! A controller's TCP port.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use meshjoin_proto::{
    identity::{Blob, PrivateKey},
    wire::ALPN,
};
use rustls::sign::SingleCertAndKey;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};

use super::{Connection, meter::Metered, tls};

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 16_384;

/// `[::]` means every address of both families, or of IPv4 on a host without IPv6.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match Socket::new(Domain::for_address(address), Type::STREAM, None) {
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            return bind((Ipv4Addr::UNSPECIFIED, address.port()).into());
        }
        socket => socket?,
    };
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    // Accepted sockets inherit it.
    socket.set_tcp_nodelay(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

#[derive(Debug, PartialEq, Eq)]
pub enum AcceptError {
    /// It is a meshjoin node of another protocol version.
    OtherVersion,
    Handshake,
}

#[derive(Clone)]
pub struct Acceptor(Arc<rustls::ServerConfig>);

impl Acceptor {
    /// Presents `chain`, whose first certificate holds `key`.
    pub fn new(key: &PrivateKey, chain: &[Blob]) -> Self {
        let identity = SingleCertAndKey::from(tls::certified(key, chain));
        let mut config = tls::server_config(tls::KeyOnly, Arc::new(identity));
        config.alpn_protocols = vec![ALPN.into()];
        Self(config.into())
    }

    pub async fn accept(
        &self,
        tcp: TcpStream,
        address: SocketAddr,
    ) -> Result<Connection, AcceptError> {
        let start = tokio_rustls::LazyConfigAcceptor::new(Default::default(), Metered::from(tcp));
        let start = start.await.map_err(|_| AcceptError::Handshake)?;
        let offered: Vec<_> = start.client_hello().alpn().into_iter().flatten().collect();
        let is_other =
            !offered.contains(&ALPN) && offered.iter().any(|it| it.starts_with(b"meshjoin/"));
        let fault = if is_other { AcceptError::OtherVersion } else { AcceptError::Handshake };
        let stream = start.into_stream(self.0.clone()).await.ok();
        stream.and_then(|it| Connection::new(it.into(), address).ok()).ok_or(fault)
    }
}
