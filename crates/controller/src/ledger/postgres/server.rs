//! What one region is called on its server, and hearing from its other replicas there.

use std::{
    future::poll_fn,
    sync::Arc,
    time::{Duration, Instant},
};

use data_encoding::HEXLOWER;
use meshjoin_agent::{Clock, store::blocking};
use meshjoin_proto::identity::{Domain, Label, Time};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use tokio_postgres::AsyncMessage;

use super::{
    LedgerUrl,
    dial::{Dialer, Endpoint},
    fault::Fault,
};

const CLOCK_TOLERANCE: Duration = Duration::from_secs(2);
const RELISTEN: Duration = Duration::from_secs(1);

/// One region's place in one database.
#[derive(Clone)]
pub struct Server {
    pub(super) url: Arc<LedgerUrl>,
    /// Only `a-z`, `0-9` and `_`, so it needs no quoting. It also names the notification channel.
    pub(super) schema: String,
    pub(super) lock: i64,
    /// Where the session is, while there is one.
    pub(super) in_use: watch::Sender<Option<Endpoint>>,
    /// Tells this replica's own notifications from the others'.
    instance: u64,
    /// What the server's clock read, and when.
    time: Arc<Mutex<Option<(Time, Instant)>>>,
}

impl Server {
    pub fn new(url: LedgerUrl, domain: &Domain, region: &Label) -> Self {
        let hash = Sha256::digest(format!("meshjoin {region}.{domain}"));
        let schema = format!(
            "meshjoin_{:.32}_{}",
            region.as_str().replace('-', "_"),
            HEXLOWER.encode(&hash[..6])
        );
        Self {
            url: url.into(),
            schema,
            lock: i64::from_be_bytes(std::array::from_fn(|at| hash[at])),
            in_use: Default::default(),
            instance: rand::random(),
            time: Arc::default(),
        }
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
        let mut in_use = self.in_use.subscribe();
        loop {
            // It follows the session, since a server that froze would never end this connection.
            let endpoint = *in_use.borrow_and_update();
            let listen = async {
                if let Some(endpoint) = endpoint
                    && let Err(fault) = self.listen_at(endpoint, woken).await
                {
                    tracing::debug!("not listening to PostgreSQL: {}", fault.at(&self.url));
                }
                sleep(RELISTEN).await;
            };
            tokio::select! {
                () = listen => {}
                _ = in_use.changed() => {}
            }
        }
    }

    async fn listen_at(&self, endpoint: Endpoint, woken: &Notify) -> Result<(), Fault> {
        let url = self.url.clone();
        let dialer = blocking(|| Dialer::new(url)).await?;
        let (client, mut connection) = dialer.in_time(dialer.connect(endpoint)).await?;
        let (own, listen) = (self.instance.to_string(), format!("LISTEN {}", self.schema));
        let hear = async {
            while let Some(message) = poll_fn(|cx| connection.poll_message(cx)).await {
                if matches!(message?, AsyncMessage::Notification(it) if it.payload() != own) {
                    woken.notify_one();
                }
            }
            Ok(())
        };
        Ok(tokio::try_join!(hear, client.batch_execute(&listen)).map(drop)?)
    }
}
