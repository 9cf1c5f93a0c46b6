//! The `roster_url` setting.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::future::{Either, select};
use meshjoin_proto::Backoff;
use reqwest::{Client, Url};
use rustls::RootCertStore;
use tokio::time::timeout;

use super::{
    download::{self, DownloadError},
    poller::Fetch,
    roster::{Memo, Roster},
};
use crate::{
    discovery::SourceError,
    store,
    transport::{PROXY_HEAD_START, Proxy},
};

const INTERVAL: Duration = Duration::from_secs(2);
/// For a server that says it is busy, and not for how long.
const LONGEST_BACKOFF: Duration = Duration::from_secs(120);

pub struct PeersUrl {
    url: Url,
    /// If it serves this URL.
    proxy: Option<Proxy>,
    clients: Option<Clients>,
    memo: Arc<Memo>,
    backoff: Backoff,
    demanded_wait: Duration,
}

#[derive(Clone)]
enum Clients {
    Direct(Client),
    Proxied(Client),
    /// The proxy is from the environment. It only tunnels, so any status is the server's own.
    Both {
        proxied: Client,
        direct: Client,
    },
}

struct Fault {
    text: String,
    /// If the server is busy, with the wait that it asked for.
    busy: Option<Option<Duration>>,
}

impl PeersUrl {
    pub fn new(base: &Url, proxy: Option<&Proxy>) -> Self {
        let path = base.path().trim_end_matches('/');
        let mut url = base.clone();
        url.set_path(&format!("{}/peers", path.strip_suffix("/peers").unwrap_or(path)));
        let server = url.host_str().zip(url.port_or_known_default());
        let server = server.and_then(|(host, port)| format!("{host}:{port}").parse().ok());
        // Without TLS a proxy reads the request, with any token. HTTPS_PROXY was not set for that.
        let proxy = proxy.filter(|it| url.scheme() == "https" || !it.is_from_environment());
        Self {
            url,
            proxy: proxy.filter(|it| server.is_none_or(|server| it.serves(&server))).cloned(),
            clients: None,
            memo: Arc::default(),
            backoff: Backoff::new(4 * INTERVAL, LONGEST_BACKOFF),
            demanded_wait: Duration::ZERO,
        }
    }

    /// Without the user and the query, which may hold a token.
    fn shown(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }

    async fn clients(&mut self) -> Result<Clients, SourceError> {
        if let Some(clients) = &self.clients {
            return Ok(clients.clone());
        }
        let roots = match self.url.scheme() {
            "https" => store::blocking(system_roots).await?,
            _ => RootCertStore::empty(),
        };
        let direct = download::client(roots.clone())?.build()?;
        let server = self.proxy.as_ref().and_then(|it| it.server().ok());
        let Some(server) = server else {
            return Ok(self.clients.insert(Clients::Direct(direct)).clone());
        };
        let mut proxy = reqwest::Proxy::all(format!("http://{}", server.address))?;
        if let Some(value) = server.authorization.clone() {
            proxy = proxy.custom_http_auth(value);
        }
        let proxied = download::client(roots)?.proxy(proxy).build()?;
        let clients = match self.proxy.as_ref().is_some_and(Proxy::is_from_environment) {
            true => Clients::Both { proxied, direct },
            false => Clients::Proxied(proxied),
        };
        Ok(self.clients.insert(clients).clone())
    }

    async fn read(&self, client: &Client, proxy: Option<&Proxy>) -> Result<Arc<Roster>, Fault> {
        let way = proxy.map(|it| format!(" through the proxy {it}")).unwrap_or_default();
        let shown = self.shown() + &way;
        let body = download::get(client, self.url.clone()).await.map_err(|error| Fault {
            text: format!("cannot get {shown}: {error}{}", advice(&error)),
            busy: if let DownloadError::Busy(_, wait) = error { Some(wait) } else { None },
        })?;
        let memo = self.memo.clone();
        let roster = store::blocking(move || memo.parse(&body)).await;
        roster.map_err(|error| Fault { text: format!("{shown}: {error}"), busy: None })
    }

    /// Goes without the proxy once that has failed, or beside it once it is slow.
    async fn read_either(&self, proxied: &Client, direct: &Client) -> Result<Arc<Roster>, Fault> {
        let mut proxied = pin!(self.read(proxied, self.proxy.as_ref()));
        let mut direct = pin!(self.read(direct, None));
        let first = match timeout(PROXY_HEAD_START, &mut proxied).await {
            Ok(outcome) => Either::Left((outcome, direct.as_mut())),
            Err(_) => select(proxied.as_mut(), direct.as_mut()).await,
        };
        let (with, without) = match first {
            Either::Left((Err(with), direct)) if with.busy.is_none() => match direct.await {
                Err(without) => (with, without),
                roster => return roster,
            },
            Either::Right((Err(without), proxied)) => match proxied.await {
                Err(with) => (with, without),
                roster => return roster,
            },
            Either::Left((outcome, _)) | Either::Right((outcome, _)) => return outcome,
        };
        let text = format!("{}. Without the proxy: {}", with.text, without.text);
        Err(Fault { text, busy: with.busy.or(without.busy) })
    }
}

impl Fetch for PeersUrl {
    const NAME: &str = "http";

    fn setting(&self) -> String {
        self.url.to_string()
    }

    fn interval(&self) -> Duration {
        INTERVAL
    }

    fn demanded_wait(&self) -> Duration {
        self.demanded_wait
    }

    async fn fetch(&mut self) -> Result<Arc<Roster>, SourceError> {
        let outcome = match self.clients().await? {
            Clients::Direct(client) => self.read(&client, None).await,
            Clients::Proxied(client) => self.read(&client, self.proxy.as_ref()).await,
            Clients::Both { proxied, direct } => self.read_either(&proxied, &direct).await,
        };
        self.demanded_wait = match outcome.as_ref().err().and_then(|fault| fault.busy) {
            // A little longer, so that a fleet does not return in step.
            Some(Some(wait)) => wait.mul_f64(rand::random_range(1.0..1.1)),
            Some(None) => self.backoff.next_delay(),
            None => {
                self.backoff.reset();
                Duration::ZERO
            }
        };
        outcome.map_err(|fault| fault.text.into())
    }
}

fn advice(error: &DownloadError) -> &'static str {
    match error {
        DownloadError::TooLarge => "",
        DownloadError::Busy(..) => {
            "; it is left alone for a while. If this goes on, raise roster_poll"
        }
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
