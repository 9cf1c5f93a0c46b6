//! Asking an HTTP proxy for a connection.

use std::time::Duration;

use http::{HeaderValue, StatusCode};
use meshjoin_proto::identity::HostPort;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use zeroize::Zeroizing;

pub(crate) const USER_AGENT: &str = concat!("meshjoin/", env!("CARGO_PKG_VERSION"));
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER: usize = 16 * 1024;

/// No variant holds the proxy's own words, which could repeat the password.
#[derive(Debug, thiserror::Error)]
pub(super) enum TunnelError {
    #[error("it has not answered; check that it is an HTTP proxy and can reach that address")]
    Silent,
    #[error("it did not answer in HTTP; check that it is an HTTP proxy")]
    NotHttp,
    #[error("it answered {}; {}", .0, advice(*.0))]
    Refused(StatusCode),
}

fn advice(status: StatusCode) -> &'static str {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
            "check the user and password in its URL"
        }
        _ if status.is_server_error() => "check that it can reach that address",
        _ => "allow CONNECT to that host and port there, or let the parent be reached on port 443",
    }
}

/// Once this returns, `tcp` leads to `target`.
pub(super) async fn open(
    tcp: &mut TcpStream,
    authorization: Option<&HeaderValue>,
    target: &HostPort,
) -> Result<(), TunnelError> {
    let head =
        format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nUser-Agent: {USER_AGENT}\r\n");
    let mut parts = vec![head.as_bytes()];
    if let Some(value) = authorization {
        parts.extend([b"Proxy-Authorization: ", value.as_bytes(), b"\r\n"]);
    }
    parts.push(b"\r\n");
    let request = Zeroizing::new(parts.concat());
    let exchange = async {
        tcp.write_all(&request).await.ok()?;
        // In TLS the client speaks first, so nothing that is read here belongs to the parent.
        let mut answer = Vec::with_capacity(1024);
        while answer.len() < MAX_ANSWER && tcp.read_buf(&mut answer).await.ok()? > 0 {
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut response = httparse::Response::new(&mut headers);
            if response.parse(&answer).ok()?.is_complete() {
                return StatusCode::from_u16(response.code?).ok();
            }
        }
        None
    };
    match timeout(ANSWER_TIMEOUT, exchange).await {
        Ok(Some(status)) if status.is_success() => Ok(()),
        Ok(Some(status)) => Err(TunnelError::Refused(status)),
        Ok(None) => Err(TunnelError::NotHttp),
        Err(_) => Err(TunnelError::Silent),
    }
}
