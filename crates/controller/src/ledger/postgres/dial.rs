//! Finding the host that takes writes.

use std::{net::IpAddr, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesOrdered};
use tokio::{
    net::lookup_host,
    time::{sleep, timeout},
};
use tokio_postgres::{
    Client, Connection, SimpleQueryMessage, Socket, config::SslMode, tls::MakeTlsConnect,
};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::{LedgerUrl, fault::Fault, passfile::Passfile, tls};

/// Each attempt starts this long after the one before, so that their deadlines overlap.
const STAGGER: Duration = Duration::from_millis(250);

type Stream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;

/// One address of one of the URL's hosts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Endpoint {
    host: usize,
    /// `None` for a Unix socket.
    address: Option<IpAddr>,
}

/// A connection, driven by the runtime that made it.
pub(super) struct Dialled {
    pub client: Client,
    pub endpoint: Endpoint,
    _task: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

impl Dialled {
    /// The last row that `sql` gives. A null reads as empty text.
    pub(crate) async fn last_row(&self, sql: &str) -> Result<Vec<String>, Fault> {
        let row = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|at| row.get(at).unwrap_or_default().into()).collect())
            }
            _ => None,
        };
        Ok(self.client.simple_query(sql).await?.iter().rev().find_map(row).unwrap_or_default())
    }
}

/// A URL with the files that it names, as they are now.
pub(super) struct Dialer {
    url: Arc<LedgerUrl>,
    tls: MakeRustlsConnect,
    passfile: Option<Passfile>,
}

impl Dialer {
    /// It blocks.
    pub fn new(url: Arc<LedgerUrl>) -> Result<Self, Fault> {
        let uses_tls = url.hosts.iter().any(|it| it.ssl_mode != SslMode::Disable);
        let tls = if uses_tls { tls::config(&url)? } else { tls::unused_config()? };
        let has_password = url.connection.get_password().is_some_and(|it| !it.is_empty());
        let passfile = url.passfile.as_deref().filter(|_| !has_password).map(Passfile::read);
        Ok(Self { tls: MakeRustlsConnect::new(tls), passfile: passfile.transpose()?, url })
    }

    /// The first host in the URL's order that takes writes. The one in use `before` comes first,
    /// so that a former primary that returns does not draw this replica back.
    pub(crate) async fn find_primary(&self, before: Option<Endpoint>) -> Result<Dialled, Fault> {
        let mut hosts: Vec<_> = (0..self.url.hosts.len()).collect();
        hosts.sort_by_key(|host| before.is_none_or(|it| it.host != *host));
        let attempts = hosts.iter().map(|host| self.try_host(*host, before));
        first_in_order(attempts).await.map_err(|faults| {
            let text = |(host, fault): (&usize, &Fault)| match hosts.len() {
                1 => fault.text.clone(),
                _ => format!("[{}: {}]", self.url.hosts[*host], fault.text),
            };
            let texts: Vec<_> = hosts.iter().zip(&faults).map(text).collect();
            Fault { text: texts.join(" "), is_refusal: faults.iter().all(|it| it.is_refusal) }
        })
    }

    async fn try_host(&self, host: usize, before: Option<Endpoint>) -> Result<Dialled, Fault> {
        let mut endpoints = self.resolve(host).await?;
        endpoints.sort_by_key(|it| Some(*it) != before);
        let attempts = endpoints.into_iter().map(|it| self.in_time(self.open_writable(it)));
        // `localhost` may have an address on which nothing listens. The other one's answer counts.
        first_in_order(attempts).await.map_err(|faults| {
            faults.into_iter().min_by_key(|it| !it.is_refusal).unwrap_or_else(Fault::silent)
        })
    }

    async fn resolve(&self, at: usize) -> Result<Vec<Endpoint>, Fault> {
        let (host, endpoint) = (&self.url.hosts[at], |address| Endpoint { host: at, address });
        if host.is_socket() || host.address.is_some() {
            return Ok(vec![endpoint(host.address)]);
        }
        let found = timeout(self.url.connect_timeout, lookup_host((&*host.name, host.port))).await;
        let found = found.unwrap_or_else(|late| Err(late.into())).map_err(|error| {
            Fault::away(format!(
                "PostgreSQL's name does not resolve: {error}; check ledger_url and DNS"
            ))
        })?;
        Ok(found.map(|it| endpoint(Some(it.ip()))).collect())
    }

    async fn open_writable(&self, endpoint: Endpoint) -> Result<Dialled, Fault> {
        let dialled = self.open(endpoint).await?;
        // A standby says `on` too.
        if dialled.last_row("SHOW transaction_read_only").await? != ["off"] {
            return Err(Fault::away(
                "it is a standby, or read-only; list PostgreSQL's primary in ledger_url, or promote this one",
            ));
        }
        Ok(dialled)
    }

    pub async fn open(&self, endpoint: Endpoint) -> Result<Dialled, Fault> {
        let (client, connection) = self.connect(endpoint).await?;
        Ok(Dialled { client, endpoint, _task: AbortOnDropHandle::new(tokio::spawn(connection)) })
    }

    pub async fn connect(
        &self,
        endpoint: Endpoint,
    ) -> Result<(Client, Connection<Socket, Stream>), Fault> {
        let (host, mut config) = (&self.url.hosts[endpoint.host], self.url.connection.clone());
        config.host(&host.name).port(host.port).ssl_mode(host.ssl_mode);
        if let Some(address) = endpoint.address {
            config.hostaddr(address);
        }
        if let Some(password) = self.passfile.as_ref().and_then(|it| it.password(&config)) {
            config.password(&*password);
        }
        Ok(config.connect(self.tls.clone()).await?)
    }

    /// Whether the server itself listens where this connection was made to.
    pub async fn is_direct(&self, dialled: &Dialled) -> Result<bool, Fault> {
        let Endpoint { host, address: Some(address) } = dialled.endpoint else { return Ok(false) };
        let own = dialled.last_row("SELECT host(inet_server_addr()), inet_server_port()").await?;
        Ok(own == [address.to_string(), self.url.hosts[host].port.to_string()])
    }

    pub(crate) async fn in_time<T>(
        &self,
        step: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        timeout(self.url.connect_timeout, step).await.unwrap_or_else(|_| Err(Fault::silent()))
    }
}

/// The first attempt in order that succeeds, not the fastest: all replicas must choose alike.
async fn first_in_order<T>(
    attempts: impl Iterator<Item = impl Future<Output = Result<T, Fault>>>,
) -> Result<T, Vec<Fault>> {
    let (mut outcomes, mut faults) = (FuturesOrdered::new(), Vec::new());
    for (attempt, at) in attempts.zip(0u32..) {
        outcomes.push_back(async move {
            sleep(STAGGER * at).await;
            attempt.await
        });
    }
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Ok(found) => return Ok(found),
            Err(fault) => faults.push(fault),
        }
    }
    Err(faults)
}
