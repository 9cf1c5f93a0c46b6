//! Turns changes in a running node into events and log lines.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use super::Inner;
use crate::{admin::State, link::Event};

const LOOK: Duration = Duration::from_millis(250);
/// Failures that come round again are not logged again.
const FAILURES_REMEMBERED: usize = 16;
/// A long roster has more failures than a log should.
const MAX_FAILURES_LOGGED: usize = 64;

pub(super) async fn report(node: Arc<Inner>) {
    tokio::join!(
        announce_trust(&node),
        announce_renewals(&node),
        log_search(&node),
        look_for_strays(&node)
    );
}

async fn announce_trust(node: &Inner) {
    let mut records = node.holdings.watch();
    let look = |record: &crate::store::Record| {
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
            let _ = node.events.send(event);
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
            let _ = node.events.send(Event::Renewed { not_after: leaf.not_after });
        }
        before = now;
    }
}

async fn log_search(node: &Inner) {
    let (mut logged, mut count, mut was_skewed) = (VecDeque::new(), 0, false);
    loop {
        tokio::time::sleep(LOOK).await;
        let failures = node.failures();
        if failures.is_empty() && node.state() == State::Joined {
            (logged, count) = (VecDeque::new(), 0);
        }
        for failure in failures {
            if !logged.contains(&failure) && count < MAX_FAILURES_LOGGED {
                tracing::warn!("{failure}");
                count += 1;
                logged.truncate(FAILURES_REMEMBERED);
                logged.push_front(failure);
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
    let (Some(uplinks), Some(context)) = (node.uplinks(), node.context()) else { return };
    let mut stray = uplinks.applicant.find_stray_secret().await;
    if stray.is_none() {
        let _ = context
            .dialled
            .subscribe()
            .wait_for(|links| links.values().any(|it| it.is_settled))
            .await;
        stray = uplinks.applicant.find_stray_pin();
    }
    node.notices.set("secret", stray);
}
