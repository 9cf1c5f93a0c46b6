//! Reaching the server, and hearing from the other replicas.

use std::{
    future::poll_fn,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use data_encoding::HEXLOWER;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use sha2::{Digest, Sha256};
use tokio::sync::Notify;
use tokio_postgres::{AsyncMessage, config::SslMode, error::SqlState};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{
    config::LedgerUrl,
    identity::{Clock, Domain, Label, Text, Time},
    store::ledger::LedgerError,
};

const NETWORK_TIMEOUT: Duration = Duration::from_secs(3);
const CLOCK_TOLERANCE: Duration = Duration::from_secs(2);
const RELISTEN: Duration = Duration::from_secs(1);

/// One region's place on one server.
#[derive(Clone)]
pub struct Server {
    pub(super) url: LedgerUrl,
    pub(super) tls: MakeRustlsConnect,
    /// Only `a-z`, `0-9` and `_`, so it needs no quoting. It also names the notification channel.
    pub(super) schema: String,
    pub(super) lock: i64,
    /// Tells this replica's own notifications from the others'.
    instance: u64,
    /// What the server's clock read, and when.
    time: Arc<Mutex<Option<(Time, Instant)>>>,
}

impl Server {
    /// It blocks, to read the CA certificates.
    pub fn new(mut url: LedgerUrl, domain: &Domain, region: &Label) -> Result<Self, LedgerError> {
        let hash = Sha256::digest(format!("meshjoin {region}.{domain}"));
        let schema = format!(
            "meshjoin_{:.32}_{}",
            region.as_str().replace('-', "_"),
            HEXLOWER.encode(&hash[..6])
        );
        let config = &mut url.connection;
        config
            .application_name("meshjoin")
            .connect_timeout(NETWORK_TIMEOUT)
            .tcp_user_timeout(NETWORK_TIMEOUT);
        config
            .keepalives_idle(NETWORK_TIMEOUT)
            .keepalives_interval(NETWORK_TIMEOUT / 3)
            .keepalives_retries(3);
        let lock = i64::from_be_bytes(std::array::from_fn(|at| hash[at]));
        Ok(Self {
            tls: MakeRustlsConnect::new(tls_config(&url)?),
            url,
            schema,
            lock,
            instance: rand::random(),
            time: Arc::default(),
        })
    }

    /// `own` while that is near the server's clock, and otherwise the server's. Replicas whose
    /// clocks were far apart would each find the other's CA unusable, and roll over without end.
    pub fn clock(&self, own: Clock) -> Clock {
        let time = self.time.clone();
        Clock::new(move || {
            let (own, shared) = (own.now(), time.lock().map(|(read, at)| read + at.elapsed()));
            shared.filter(|it| it.distance(own) > CLOCK_TOLERANCE).unwrap_or(own).into()
        })
    }

    pub(super) fn wants_time(&self) -> bool {
        self.time.lock().is_none_or(|(_, at)| at.elapsed() > CLOCK_TOLERANCE)
    }

    pub(super) fn set_time(&self, time: Time) {
        *self.time.lock() = Some((time, Instant::now()));
    }

    /// Binds what is encrypted to its region and its name.
    pub(super) fn label(&self, name: &str) -> String {
        format!("meshjoin/1 ledger {} {name}", self.schema)
    }

    pub(super) fn notification(&self) -> String {
        format!("NOTIFY {}, '{}';", self.schema, self.instance)
    }

    /// Wakes `woken` whenever another replica has committed something worth a look. Notifications
    /// can be lost, so whoever waits must also look now and then.
    pub async fn listen(&self, woken: &Notify) {
        loop {
            if let Err(error) = self.listen_once(woken).await {
                tracing::debug!("not listening to PostgreSQL: {}", self.explain(&error));
            }
            tokio::time::sleep(RELISTEN).await;
        }
    }

    async fn listen_once(&self, woken: &Notify) -> Result<(), tokio_postgres::Error> {
        let (client, mut connection) = self.url.connection.connect(self.tls.clone()).await?;
        let (own, listen) = (self.instance.to_string(), format!("LISTEN {}", self.schema));
        let hear = async {
            while let Some(message) = poll_fn(|cx| connection.poll_message(cx)).await {
                if matches!(message?, AsyncMessage::Notification(it) if it.payload() != own) {
                    woken.notify_one();
                }
            }
            Ok(())
        };
        tokio::try_join!(hear, client.batch_execute(&listen)).map(drop)
    }

    /// Tells a server that is away, which is waited for, from one that says no.
    pub(super) fn explain(&self, error: &tokio_postgres::Error) -> LedgerError {
        use std::error::Error;
        let cause = match error.as_db_error() {
            Some(refusal) => Text::new(refusal.message()),
            None => Text::new(
                error.source().map_or(error.to_string(), |source| format!("{error}: {source}")),
            ),
        };
        let io = error.source().and_then(|it| it.downcast_ref::<std::io::Error>());
        let is_tls = io.and_then(|it| it.get_ref()).is_some_and(|it| it.is::<rustls::Error>())
            || (io.is_none() && error.to_string().contains("TLS"));
        let is_denied = |code: &SqlState| {
            code.code().starts_with("28")
                || [SqlState::INVALID_CATALOG_NAME, SqlState::INSUFFICIENT_PRIVILEGE].contains(code)
        };
        let url = &self.url;
        if is_tls {
            LedgerError::Refused(format!(
                "{url}: {cause}; name its CA with sslrootcert=FILE in ledger_url, or on a network that you trust set sslmode=disable"
            ))
        } else if error.code().is_some_and(is_denied) {
            LedgerError::Refused(format!(
                "{url}: {cause}; check the user, password and database in ledger_url"
            ))
        } else {
            LedgerError::Unavailable(format!("{url}: {cause}; check that PostgreSQL runs"))
        }
    }
}

fn tls_config(url: &LedgerUrl) -> Result<ClientConfig, LedgerError> {
    let mut roots = RootCertStore::empty();
    if let Some(path) = &url.root_certificates {
        let certificates =
            CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let unreadable = |error| {
            LedgerError::Refused(format!("cannot read the sslrootcert {}: {error}", path.display()))
        };
        roots.add_parsable_certificates(certificates.map_err(unreadable)?);
    } else if url.connection.get_ssl_mode() != SslMode::Disable {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    let builder =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder
        .with_safe_default_protocol_versions()
        .map_err(|error| LedgerError::Refused(error.to_string()))?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}
