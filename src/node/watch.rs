//! `meshjoin watch`: the hub's candidates and a controller's members, as they change.

use std::{convert::Infallible, time::Duration};

use serde::Serialize;

use super::{Error, Inner, Operator};
use crate::{
    admin::{Channel, Failure},
    discovery::hub::{Change, Hub, Publisher},
    wire::Member,
};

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

async fn publish(operator: &Operator, publisher: &Publisher<Watched>) -> Result<(), Error> {
    let members = operator.members(None).await?.into_iter();
    publisher.replace(members.map(|it| (it.name.to_string(), Watched(it))).collect());
    Ok(())
}

impl Inner {
    pub(super) async fn watch(&self, channel: &mut Channel) -> Result<(), Failure> {
        let (mut hub, mut feed) = (Hub::default(), None);
        if let (Ok(operator), Ok(publisher)) = (self.operator(), hub.publisher(MEMBERS)) {
            let changes = operator.registrar.member_changes().subscribe();
            publish(&operator, &publisher).await?;
            feed = Some((operator, publisher, changes));
        }
        let (mut candidates, mut members) = (self.hub.subscribe_all(), hub.subscribe_all());
        let mut follow = std::pin::pin!(async {
            while let Some((operator, publisher, changes)) = &mut feed
                && changes.changed().await.is_ok()
            {
                if publish(operator, publisher).await.is_err() {
                    changes.mark_changed();
                }
                tokio::time::sleep(PACE).await;
            }
            std::future::pending::<Infallible>().await
        });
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
}
