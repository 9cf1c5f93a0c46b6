//! The `roster_url` setting.

use std::{sync::Arc, time::Duration};

use reqwest::{Client, Url};
use rustls::RootCertStore;

use super::{
    download::{self, DownloadError},
    poller::Fetch,
    roster::{Memo, Roster},
};
use crate::{discovery::SourceError, store};

pub struct PeersUrl {
    url: Url,
    client: Option<Client>,
    memo: Arc<Memo>,
}

impl PeersUrl {
    pub fn new(base: &Url) -> Self {
        let path = base.path().trim_end_matches('/');
        let mut url = base.clone();
        url.set_path(&format!("{}/peers", path.strip_suffix("/peers").unwrap_or(path)));
        Self { url, client: None, memo: Arc::default() }
    }

    /// Without the user and the query, which may hold a token.
    fn shown(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }

    async fn client(&mut self) -> Result<Client, SourceError> {
        if let Some(client) = &self.client {
            return Ok(client.clone());
        }
        let roots = match self.url.scheme() {
            "https" => store::blocking(system_roots).await?,
            _ => RootCertStore::empty(),
        };
        Ok(self.client.insert(download::client(roots)?.build()?).clone())
    }
}

impl Fetch for PeersUrl {
    const NAME: &str = "http";

    fn setting(&self) -> String {
        self.url.to_string()
    }

    fn interval(&self) -> Duration {
        Duration::from_secs(2)
    }

    async fn fetch(&mut self) -> Result<Arc<Roster>, SourceError> {
        let shown = self.shown();
        let body = download::get(&self.client().await?, self.url.clone()).await;
        let body =
            body.map_err(|error| format!("cannot get {shown}: {error}{}", advice(&error)))?;
        let memo = self.memo.clone();
        let roster = store::blocking(move || memo.parse(&body)).await;
        Ok(roster.map_err(|error| format!("{shown}: {error}"))?)
    }
}

fn advice(error: &DownloadError) -> &'static str {
    match error {
        DownloadError::TooLarge => "",
        DownloadError::Status(status) if status.is_redirection() => {
            "; redirects are not followed, so set roster_url to where it leads"
        }
        _ => "; check roster_url and its server",
    }
}

fn system_roots() -> Result<RootCertStore, SourceError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err("this system has no CA certificates to check roster_url with; \
                    install ca-certificates, or set SSL_CERT_FILE"
            .into());
    }
    Ok(roots)
}
