//! Answers the members' requests. The server has put each one's name into the subject.

use std::collections::HashMap;

use futures_util::{StreamExt, stream::FuturesUnordered};

use super::{
    connection::Subscription,
    layout::{self, Queue, REPEAT_KEY, Receipt},
    office::Office,
    protocol::Delivery,
};
use crate::{
    identity::{Blob, FullName, Label, Target, Text},
    wire::{Letter, MailError, MessageId, MessageKind},
};

/// What one member, and all together, may have unanswered. More is turned away at once.
pub(super) const MEMBER_WINDOW: usize = 4 * 1024 * 1024;
const WINDOW: usize = 8 * MEMBER_WINDOW;

pub(super) fn weight(len: usize) -> usize {
    len.max(16 * 1024)
}

/// Ends only with the connection.
pub(super) async fn serve(office: &Office, mut requests: Subscription) -> MailError {
    let (mut answering, mut loads, mut load) = (FuturesUnordered::new(), HashMap::new(), 0);
    loop {
        let request = tokio::select! {
            biased;
            Some((member, weight)) = answering.next() => {
                load -= weight;
                loads.entry(member).and_modify(|it| *it -= weight);
                if load == 0 {
                    loads.clear();
                }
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
            // Waiting to say so would hold up the answers that make room.
            if let Some(reply) = &request.reply {
                let busy = MailError::unavailable("too many requests are unanswered");
                office.streams.connection.publish_if_idle(reply, &json(&busy.into()));
            }
            continue;
        }
        (*own, load) = (*own + weight, load + weight);
        answering.push(async move {
            let receipt = answer(office, &member, &request).await.unwrap_or_else(Receipt::from);
            if let Some(reply) = &request.reply {
                let _ = office.streams.connection.publish(reply, "", &json(&receipt)).await;
            }
            (member, weight)
        });
    }
}

fn json(receipt: &Receipt) -> Vec<u8> {
    serde_json::to_vec(receipt).unwrap_or_default()
}

async fn answer(office: &Office, member: &Label, request: &Delivery) -> Result<Receipt, MailError> {
    match office.owner(member) {
        Some(key) if office.is_revoked(key) => return Err(MailError::Revoked),
        Some(_) => {}
        None => return Err(MailError::unavailable(format!("{member} has no inbox now"))),
    }
    let refused = |why: &dyn std::fmt::Display| MailError::Refused(Text::new(why));
    match request.subject.splitn(4, '.').skip(2).collect::<Vec<_>>()[..] {
        ["rewind"] => {
            office.streams.rewind(&Queue::Inbox(member.clone())).await.map(|()| Receipt::default())
        }
        ["send", to] => {
            let (region, now) = (&office.home.region, office.context.clock.now());
            let letter = Letter {
                id: request.header(REPEAT_KEY).map_or_else(|| MessageId::new(now), layout::id_from),
                from: FullName { node: member.clone(), region: region.clone() },
                to: to.parse::<Target>().map_err(|error| refused(&error))?.seen_from(region),
                kind: MessageKind::Ordinary,
                age_ms: 0,
                hops: 0,
                body: Blob(request.body.clone()),
            };
            office.take(&letter).await
        }
        _ => Err(refused(&"there is no such request; publish to mail.send.<node>.<region>")),
    }
}
