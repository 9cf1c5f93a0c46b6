//! Connections that come through a balancer which sends a PROXY header, or should.

use std::net::SocketAddr;

use rustls::AlertDescription;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{Controller, ProxyHeader, limiter::Permit};

/// More than a header and a client's first flight.
const MAX_DISCARDED: u64 = 16 * 1024;

/// Reads the header that `balancer` owes. It waits in the balancer's permit, which then becomes
/// the client's.
pub(crate) async fn find_client(
    controller: &Controller,
    tcp: &mut TcpStream,
    balancer: SocketAddr,
    mut permit: Permit,
) -> Option<(SocketAddr, Permit)> {
    let client = permit.during(read_header(controller, tcp, balancer)).await??;
    Some((client, permit.pass_to(client.ip()).await?))
}

async fn read_header(
    controller: &Controller,
    tcp: &mut TcpStream,
    balancer: SocketAddr,
) -> Option<SocketAddr> {
    let mut header = Vec::new();
    loop {
        match ProxyHeader::parse(&header) {
            ProxyHeader::From(client) => return Some(client.unwrap_or(balancer)),
            ProxyHeader::Needs(more) => {
                let len = header.len();
                header.resize(len + more, 0);
                // A health check closes without a word.
                tcp.read_exact(&mut header[len..]).await.ok()?;
            }
            ProxyHeader::Invalid => break,
        }
    }
    controller.counters.stranger("missing_proxy_header", balancer.ip());
    controller.context.problems.report(
            "an address in proxy_protocol_from sent no valid PROXY header, and was refused; the log has the address. Make the balancer send one, or narrow the setting",
        );
    send_alert(tcp, AlertDescription::AccessDenied).await;
    None
}

/// Anyone can cause this, so the notice is always the same one, and names nobody to trust.
pub(crate) async fn refuse_header(
    controller: &Controller,
    tcp: &mut TcpStream,
    sender: SocketAddr,
) {
    controller.counters.stranger("unexpected_proxy_header", sender.ip());
    controller.context.problems.report(
            "a connection started with a PROXY header, and was refused; if your own balancer sends those, list its address in proxy_protocol_from",
        );
    send_alert(tcp, AlertDescription::DecodeError).await;
}

/// The only way to tell the joiner why, before there is a handshake.
async fn send_alert(tcp: &mut TcpStream, alert: AlertDescription) {
    // An alert record of two bytes: fatal, and the reason.
    let _ = tcp.write_all(&[21, 3, 3, 0, 2, 2, alert.into()]).await;
    let _ = tcp.shutdown().await;
    // Closing with unread input resets the connection, which could destroy the alert.
    let _ = tokio::io::copy(&mut tcp.take(MAX_DISCARDED), &mut tokio::io::sink()).await;
}
