//! An HTTP GET that is bounded in time and size.

use std::{error::Error, sync::Arc, time::Duration};

use reqwest::{Client, ClientBuilder, IntoUrl, StatusCode, redirect};
use rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs};

use super::roster::{MAX_BYTES, RosterError};
use crate::discovery::SourceError;

const SILENCE: Duration = Duration::from_secs(10);
const WHOLE_REQUEST: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    #[error("it timed out")]
    Timeout,
    #[error("it answered {0}")]
    Status(StatusCode),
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

/// A client that talks only to the server that it is pointed at: no proxy, and no redirects.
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
        .timeout(WHOLE_REQUEST)
        // A fleet's idle connections would use up a controller's allowance for them.
        .pool_max_idle_per_host(0))
}

pub async fn get(client: &Client, url: impl IntoUrl) -> Result<Vec<u8>, DownloadError> {
    let mut response = client.get(url).send().await?;
    if response.status() != StatusCode::OK {
        return Err(DownloadError::Status(response.status()));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_BYTES {
            return Err(DownloadError::TooLarge);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
