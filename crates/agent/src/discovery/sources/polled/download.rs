//! An HTTP GET that is bounded in time and size.

use std::{
    error::Error,
    sync::Arc,
    time::{Duration, SystemTime},
};

use reqwest::{Client, ClientBuilder, IntoUrl, StatusCode, redirect};
use rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs};
use tokio::time::{Instant, timeout_at};

use super::{
    retry_after,
    roster::{MAX_BYTES, RosterError},
};
use crate::{discovery::SourceError, transport::USER_AGENT};

const SILENCE: Duration = Duration::from_secs(10);
const WHOLE_REQUEST: Duration = Duration::from_secs(60);
/// A request gets one second more for this many bytes, so that a slow path can finish.
const BYTES_PER_SECOND: usize = 4 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    #[error("it timed out")]
    Timeout,
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("it answered {0}")]
    Busy(StatusCode, Option<Duration>),
    #[error("{}", RosterError::too_large())]
    TooLarge,
    #[error("{0}")]
    Transport(String),
}

impl From<reqwest::Error> for DownloadError {
    fn from(error: reqwest::Error) -> Self {
        if error.is_timeout() {
            return Self::Timeout;
        }
        // The outer errors only say that a request failed.
        let error = error.without_url();
        let mut cause: &dyn Error = &error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        let text = cause.to_string();
        // rustls goes on to give the present time, which would make each failure a new one.
        let end = text.find(": verification time").unwrap_or(text.len());
        Self::Transport(text[..end].into())
    }
}

/// A client that talks only to the server that it is pointed at: no redirects, and no proxy
/// unless the caller adds one.
pub fn client(roots: RootCertStore) -> Result<ClientBuilder, SourceError> {
    let tls = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Client::builder()
        .tls_backend_preconfigured(tls)
        .no_proxy()
        .redirect(redirect::Policy::none())
        .connect_timeout(SILENCE)
        .read_timeout(SILENCE)
        .user_agent(USER_AGENT)
        // A fleet's idle connections would use up a controller's allowance for them.
        .pool_max_idle_per_host(0))
}

pub async fn get(client: &Client, url: impl IntoUrl) -> Result<Vec<u8>, DownloadError> {
    let start = Instant::now();
    let deadline = |received| {
        start + WHOLE_REQUEST + Duration::from_secs((received / BYTES_PER_SECOND) as u64)
    };
    let late = |_| DownloadError::Timeout;
    let mut response = timeout_at(deadline(0), client.get(url).send()).await.map_err(late)??;
    let wait = retry_after::read(response.headers(), SystemTime::now());
    match response.status() {
        StatusCode::OK => {}
        busy if busy == StatusCode::TOO_MANY_REQUESTS
            || (busy == StatusCode::SERVICE_UNAVAILABLE && wait.is_some()) =>
        {
            return Err(DownloadError::Busy(busy, wait));
        }
        status => return Err(DownloadError::Status(status)),
    }
    let mut body = Vec::new();
    while let Some(chunk) =
        timeout_at(deadline(body.len()), response.chunk()).await.map_err(late)??
    {
        if body.len() + chunk.len() > MAX_BYTES {
            return Err(DownloadError::TooLarge);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
