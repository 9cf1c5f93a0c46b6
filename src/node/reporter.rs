//! Turns changes in a running node into events and log lines.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use meshjoin_agent::Event;
use meshjoin_proto::{
    control::inventory,
    identity::{Role, Text},
    state::StoredState,
};

use super::{Inner, status::Reader};
use crate::admin::State;

const LOOK: Duration = Duration::from_millis(250);

/// A failure that goes on is logged again after this. So long, too, the parent waits for figures that alone have changed.
const REPEAT: Duration = Duration::from_secs(600);
/// A long roster has more failures than a log should.
const MAX_FAILURES_LOGGED: usize = 16;

pub(super) async fn report(node: Arc<Inner>) {
    tokio::join!(
        announce_trust(&node),
        announce_renewals(&node),
        log_search(&node),
        tell_parent(&node),
        look_for_strays(&node)
    );
}

async fn announce_trust(node: &Inner) {
    let mut records = node.context.state.watch();
    let look = |record: &StoredState| {
        (
            record.bundle.as_ref().map(|it| it.revision()),
            record.parents.iter().any(|it| it.has_revoked_us),
        )
    };
    let mut before = look(&records.borrow_and_update());
    while records.changed().await.is_ok() {
        let now = look(&records.borrow_and_update());
        let events =
            [(now.0 != before.0, Event::TrustChanged), (now.1 && !before.1, Event::Revoked)];
        for (_, event) in events.into_iter().filter(|(has_happened, _)| *has_happened) {
            if event == Event::Revoked {
                node.context.journal.note(
                    node.context.clock.now(),
                    "revoked",
                    (None, None),
                    "this node, by its parent",
                );
            }
            let _ = node.context.events.send(event);
        }
        before = now;
    }
}

async fn announce_renewals(node: &Inner) {
    let mut delivered = node.delivery.delivered.subscribe();
    let mut before = delivered.borrow_and_update().leaf.clone();
    while delivered.changed().await.is_ok() {
        let now = delivered.borrow_and_update().leaf.clone();
        if let Some(leaf) = now.as_ref().filter(|_| now != before) {
            tracing::info!(
                "has a certificate for {}, valid until {}",
                leaf.identity,
                leaf.not_after
            );
            node.context.journal.note(
                node.context.clock.now(),
                "new-certificate",
                (None, None),
                format_args!("valid until {}", leaf.not_after),
            );
            let _ = node.context.events.send(Event::Renewed { not_after: leaf.not_after });
        }
        before = now;
    }
}

/// Has the parent told of this node's problems. While there is no link, that is the problem, which the parent knows.
async fn tell_parent(node: &Inner) {
    let (context, mut told_at) = (&node.context, Instant::now());
    let gist = |all: &[Text]| {
        all.iter()
            .map(|it| it.as_str().replace(|it: char| it.is_ascii_digit(), ""))
            .collect::<Vec<_>>()
    };
    while node.config.role() != Role::Global {
        let _ = context.parents.subscribe().wait_for(|links| !links.is_empty()).await;
        tokio::time::sleep(node.config.heartbeat.clamp(LOOK, 4 * LOOK)).await;
        let problems = inventory::bounded(node.status_for(Reader::Fleet).problems);
        let is_news = match &*context.reported.borrow() {
            Some(told) => {
                *told != problems && (gist(told) != gist(&problems) || told_at.elapsed() > REPEAT)
            }
            None => true,
        };
        if is_news && !context.parents.borrow().is_empty() {
            context.reported.send_replace(Some(problems));
            told_at = Instant::now();
        }
    }
}

async fn log_search(node: &Inner) {
    let (mut logged, mut since, mut was_skewed) = (Vec::new(), Instant::now(), false);
    loop {
        tokio::time::sleep(LOOK).await;
        let failures = node.failures();
        if since.elapsed() > REPEAT || (failures.is_empty() && node.state() == State::Joined) {
            (logged, since) = (Vec::new(), Instant::now());
        }
        for failure in failures {
            if !logged.contains(&failure) && logged.len() < MAX_FAILURES_LOGGED {
                tracing::warn!("{failure}");
                logged.push(failure);
            }
        }
        let skew = node.clock_skew();
        if let Some(skew) = skew.as_ref().filter(|_| !was_skewed) {
            tracing::warn!("{skew}");
        }
        was_skewed = skew.is_some();
    }
}

async fn look_for_strays(node: &Inner) {
    let (Some(uplinks), context) = (node.uplinks(), &node.context) else { return };
    let (mut records, mut links) = (context.state.watch(), context.parents.subscribe());
    let parent_of = |record: &StoredState| record.parents.first().map(|it| it.root);
    loop {
        let parent = parent_of(&records.borrow_and_update());
        let mut stray = uplinks.find_stray_secret().await;
        if stray.is_none() {
            let _ = links.wait_for(|links| links.values().any(|it| it.is_settled)).await;
            stray = uplinks.find_stray_pin();
        }
        let is_fine = stray.is_none();
        context.problems.set("secret", stray);
        // A restored region may yet learn that it had moved there.
        if is_fine || records.wait_for(|it| parent_of(it) != parent).await.is_err() {
            return;
        }
    }
}
