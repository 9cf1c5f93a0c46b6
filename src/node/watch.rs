//! `meshjoin watch`: the hub's candidates and a controller's members, as they change.

use std::{convert::Infallible, time::Duration};

use meshjoin_agent::discovery::hub::{Hub, Publisher};
use meshjoin_proto::{discovery::Change, wire::Member};
use serde::Serialize;

use super::Inner;
use crate::admin::{Channel, Failure};

const MEMBERS: &str = "members";
/// The member list is read again no more often than this.
const PACE: Duration = Duration::from_millis(200);

#[derive(Serialize)]
struct Line<'a, T> {
    op: &'static str,
    source: &'a str,
    key: Option<String>,
    initial: bool,
    item: Option<T>,
}

impl<'a, T> Line<'a, T> {
    fn new(source: &'a str, change: Change<T>) -> Self {
        match change {
            Change::Put { key, item, initial } => {
                Self { op: "put", source, key: Some(key), initial, item: Some(item) }
            }
            Change::Remove { key } => {
                Self { op: "remove", source, key: Some(key), initial: false, item: None }
            }
            Change::Sync => Self { op: "sync", source, key: None, initial: false, item: None },
        }
    }
}

/// A member that compares equal while only its heartbeat's figures move.
#[derive(Clone, Serialize)]
struct Watched(Member);

impl PartialEq for Watched {
    fn eq(&self, Self(other): &Self) -> bool {
        Member { last_seen: other.last_seen, latency_ms: other.latency_ms, ..self.0.clone() }
            == *other
    }
}

#[cfg(feature = "controller")]
async fn publish(
    operator: &super::Operator,
    publisher: &Publisher<Watched>,
) -> Result<(), super::Error> {
    let members = operator.members(None).await?.into_iter();
    publisher.replace(members.map(|it| (it.name.to_string(), Watched(it))).collect());
    Ok(())
}

impl Inner {
    pub(super) async fn watch(&self, channel: &mut Channel) -> Result<(), Failure> {
        let mut hub = Hub::<Watched>::default();
        let mut follow = std::pin::pin!(self.follow_members(&mut hub).await?);
        let (mut candidates, mut members) = (self.hub.subscribe_all(), hub.subscribe_all());
        loop {
            tokio::select! {
                biased;
                (source, change) = candidates.next() => channel.send(&Line::new(&source, change)).await?,
                (source, change) = members.next() => channel.send(&Line::new(&source, change)).await?,
                never = &mut follow => match never {},
                hung_up = channel.recv() => return hung_up,
            }
        }
    }

    /// Publishes a controller's members, and returns the future that keeps them current.
    #[cfg(feature = "controller")]
    async fn follow_members(
        &self,
        hub: &mut Hub<Watched>,
    ) -> Result<impl Future<Output = Infallible> + use<>, Failure> {
        let mut feed = None;
        if let (Ok(operator), Ok(publisher)) = (self.operator(), hub.publisher(MEMBERS)) {
            let changes = operator.controller.ledger.member_changes().subscribe();
            publish(&operator, &publisher).await?;
            feed = Some((operator, publisher, changes));
        }
        Ok(async move {
            while let Some((operator, publisher, changes)) = &mut feed
                && changes.changed().await.is_ok()
            {
                if publish(operator, publisher).await.is_err() {
                    changes.mark_changed();
                }
                tokio::time::sleep(PACE).await;
            }
            std::future::pending().await
        })
    }

    #[cfg(not(feature = "controller"))]
    async fn follow_members(
        &self,
        _: &mut Hub<Watched>,
    ) -> Result<std::future::Pending<Infallible>, Failure> {
        Ok(std::future::pending())
    }
}
