//! Keeps a region's global up to date about its members.

use std::{sync::Arc, time::Duration};

use meshjoin_agent::{link::questions::Ask, store::blocking};
use meshjoin_proto::{
    control::inventory::{Listing, Sent},
    identity::{Label, Text},
    wire::{Answer, InventoryPart, Question},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};

use crate::Controller;

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Reading the list takes one part in so many of the time, at most.
const PAUSE_PER_READING: u32 = 20;
/// Replicas each send changes, so the digest may differ for a moment without anything being lost.
const REPLICAS_TRIES: u32 = 3;

type Link = mpsc::Sender<Ask>;

enum Fault {
    Differs,
    Refused(Text),
    Lost,
}

struct Informer {
    controller: Arc<Controller>,
    /// `None` before the first list.
    sent: Option<Sent>,
    events_sent: u64,
    /// The link on which the global last had the same digest, and how often it has differed since.
    agreed_on: Option<Link>,
    differences: u32,
}

pub async fn keep_global_informed(controller: Arc<Controller>) {
    let context = controller.context.clone();
    let (mut changes, mut parents) =
        (controller.ledger.member_changes().subscribe(), context.parents.subscribe());
    let (mut informer, mut is_behind) = (
        Informer { controller, sent: None, events_sent: 0, agreed_on: None, differences: 0 },
        true,
    );
    loop {
        let global: Option<Label> = parents.borrow_and_update().keys().next().cloned();
        let link = global.and_then(|it| context.askers.lock().get(&it).cloned());
        let Some(link) = link.filter(|it| is_behind || !informer.has_agreed_on(it)) else {
            tokio::select! {
                _ = changes.changed(), if !is_behind => is_behind = true,
                _ = parents.changed() => {}
            }
            continue;
        };
        if !is_behind && informer.is_still_known_over(&link).await {
            continue;
        }
        changes.mark_unchanged();
        let started = Instant::now();
        let listing = informer.read().await;
        let pause = (started.elapsed() * PAUSE_PER_READING).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let fault = match listing {
            Some(listing) => informer.send(link, listing).await.err(),
            None => Some(Fault::Lost),
        };
        is_behind = fault.is_some();
        let refusal = if let Some(Fault::Refused(why)) = fault { Some(why) } else { None };
        context.problems.set("inventory", refusal.as_ref().map(|why| format!("the global does not take this region's list of members: {why}; see `meshjoin status` there")));
        sleep(refusal.map_or(pause, |_| LONGEST_PAUSE)).await;
    }
}

impl Informer {
    fn has_agreed_on(&self, link: &Link) -> bool {
        self.agreed_on.as_ref().is_some_and(|it| it.same_channel(link))
    }

    /// So that a global's restart does not have every region read its whole ledger.
    async fn is_still_known_over(&mut self, link: &Link) -> bool {
        let Some(sent) = &self.sent else { return false };
        let is_known = send_parts(link, vec![sent.check()]).await.is_ok();
        (self.agreed_on, self.differences) = (is_known.then(|| link.clone()), 0);
        is_known
    }

    /// A failure is the ledger's, which reports it.
    async fn read(&self) -> Option<Listing> {
        let members = self.controller.members().await.ok()?;
        Some(blocking(move || Listing::of(&members)).await)
    }

    async fn send(&mut self, link: Link, listing: Listing) -> Result<(), Fault> {
        let is_same_link = self.has_agreed_on(&link);
        let mut parts = self.sent.as_ref().map(|it| listing.changes_since(it)).unwrap_or_default();
        if parts.is_empty() && is_same_link && self.differences == 0 {
            return Ok(());
        }
        parts.extend(parts.is_empty().then(|| listing.check()));
        let (events, count) = self.controller.context.journal.after(self.events_sent);
        parts[0].events = events
            .into_iter()
            .filter(|(region, it)| region.is_none() && it.name.is_some())
            .map(|(_, it)| it)
            .collect();
        self.events_sent = count;
        let may_pass = is_same_link
            && self.controller.ledger.is_shared()
            && self.differences + 1 < REPLICAS_TRIES;
        let outcome = match send_parts(&link, parts).await {
            Err(Fault::Differs) if !may_pass => send_parts(&link, listing.whole()).await,
            outcome => outcome,
        };
        match outcome {
            Ok(()) => (self.agreed_on, self.differences) = (Some(link), 0),
            Err(Fault::Differs) => self.differences += 1,
            Err(Fault::Lost | Fault::Refused(_)) => {
                self.agreed_on = None;
                return outcome;
            }
        }
        self.sent = Some(listing.into_sent());
        outcome
    }
}

/// One at a time, so that other frames pass in between.
async fn send_parts(link: &Link, parts: Vec<InventoryPart>) -> Result<(), Fault> {
    for part in parts {
        let (reply, answer) = oneshot::channel();
        link.send((Question::Inventory(part.into()), reply)).await.map_err(|_| Fault::Lost)?;
        match answer.await {
            Ok(Answer::Yes) => return Ok(()),
            Ok(Answer::Differs) => {}
            Ok(Answer::Refused(why)) => return Err(Fault::Refused(why)),
            _ => return Err(Fault::Lost),
        }
    }
    Err(Fault::Differs)
}
