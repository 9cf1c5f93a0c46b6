//! Answers the members' requests. The server has put each one's name into the subject.

use std::collections::{HashMap, hash_map::Entry};

use futures_util::{StreamExt, stream::FuturesUnordered};
use meshjoin_proto::{
    identity::{Blob, FullName, Label, Target, Text},
    mail::routing,
    wire::{Letter, MailError, MessageId, MessageKind},
};

use super::{
    replies::{Replies, Reply},
    senders::not_accepted,
    store::MailStore,
};
use crate::{
    client::{MEMBER_WINDOW, weight},
    connection::Subscription,
    layout::{self, Queue, REPEAT_KEY, Receipt},
    protocol::Delivery,
};

/// What all members together may have unanswered.
const WINDOW: usize = 8 * MEMBER_WINDOW;
/// Replies to one member that wait behind those on their way. More are dropped.
const MAX_UNSENT: usize = 512;

/// The members that have replies on their way, each with those that wait behind them.
#[derive(Default)]
struct Unsent(HashMap<Label, Vec<Reply>>);

impl Unsent {
    /// Returns what can leave now.
    fn add(&mut self, member: &Label, request: Delivery, receipt: &Receipt) -> Option<Vec<Reply>> {
        let reply = (request.reply?, serde_json::to_vec(receipt).ok()?);
        match self.0.entry(member.clone()) {
            Entry::Occupied(mut waiting) if waiting.get().len() < MAX_UNSENT => {
                waiting.get_mut().push(reply)
            }
            Entry::Occupied(_) => {}
            Entry::Vacant(idle) => {
                idle.insert(Vec::new());
                return Some(vec![reply]);
            }
        }
        None
    }

    /// Returns what can leave now that the member's earlier replies have.
    fn next(&mut self, member: &Label) -> Option<Vec<Reply>> {
        let waiting = self.0.remove(member).filter(|it| !it.is_empty())?;
        self.0.insert(member.clone(), Vec::new());
        Some(waiting)
    }
}

/// Ends only with the connection.
pub(super) async fn serve(
    store: &MailStore,
    mut requests: Subscription,
    replies: &Replies,
) -> MailError {
    let (mut answering, mut loads, mut load) = (FuturesUnordered::new(), HashMap::new(), 0);
    let (mut sending, mut unsent) = (FuturesUnordered::new(), Unsent::default());
    let send = |member: Label, batch| async move {
        replies.send(batch).await;
        member
    };
    loop {
        let request = tokio::select! {
            biased;
            Some(member) = sending.next() => {
                sending.extend(unsent.next(&member).map(|batch| send(member, batch)));
                continue;
            }
            Some((member, weight, request, receipt)) = answering.next() => {
                load -= weight;
                loads.entry(Label::clone(&member)).and_modify(|it| *it -= weight);
                if load == 0 {
                    loads.clear();
                }
                sending.extend(unsent.add(&member, request, &receipt).map(|it| send(member, it)));
                continue;
            }
            request = requests.next() => match request {
                Ok(request) => request,
                Err(lost) => return lost,
            },
        };
        let Some(Ok(member)) = request.subject.split('.').nth(1).map(str::parse::<Label>) else {
            continue;
        };
        let weight = weight(request.head.len() + request.body.len());
        let own: &mut usize = loads.entry(member.clone()).or_default();
        if *own + weight > MEMBER_WINDOW || load + weight > WINDOW {
            let busy = MailError::unavailable("too many requests are unanswered").into();
            sending.extend(unsent.add(&member, request, &busy).map(|it| send(member, it)));
            continue;
        }
        (*own, load) = (*own + weight, load + weight);
        answering.push(async move {
            let receipt = answer(store, &member, &request).await.unwrap_or_else(Receipt::from);
            (member, weight, request, receipt)
        });
    }
}

async fn answer(
    store: &MailStore,
    member: &Label,
    request: &Delivery,
) -> Result<Receipt, MailError> {
    match store.owner(member) {
        Some(key) if store.is_revoked(key) => return Err(MailError::Revoked),
        Some(_) => {}
        None => return Err(MailError::unavailable(format!("{member} has no inbox now"))),
    }
    let refused = |why: &dyn std::fmt::Display| MailError::Refused(Text::new(why));
    match request.subject.splitn(4, '.').skip(2).collect::<Vec<_>>()[..] {
        ["rewind"] => {
            store.return_unaccepted(member).await?;
            store.streams.rewind(&Queue::Inbox(member.clone())).await.map(|()| Receipt::default())
        }
        ["send", to] => {
            let (region, now) = (&store.home.region, store.context.clock.now());
            let letter = Letter {
                id: request.header(REPEAT_KEY).map_or_else(|| MessageId::new(now), layout::id_from),
                from: FullName { node: member.clone(), region: region.clone() },
                to: to.parse::<Target>().map_err(|error| refused(&error))?.seen_from(region),
                kind: MessageKind::Ordinary,
                age_ms: 0,
                hops: 0,
                body: Blob(request.body.clone()),
            };
            match store.take(&letter).await {
                // It is told as a sender in another region is.
                Err(refusal) if refusal == not_accepted() => {
                    store
                        .take(
                            &routing::bounce(&store.home, &letter, &refusal)
                                .notice
                                .ok_or(refusal)?,
                        )
                        .await
                }
                outcome => outcome,
            }
        }
        _ => Err(refused(&"there is no such request; publish to mail.send.<node>.<region>")),
    }
}
