//! What a global asks of its regions, and how a region answers.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::Context;
use crate::{
    enroll::{
        operator::{ActionError, Selector},
        parent::Registrar,
    },
    identity::{Label, Text, Tier},
    store::ledger::{AuditEntry, AuditEvent, LedgerError, MemberRow, Order, Standing},
    wire::{Answer, Member, MemberState, Question},
};

/// A newer order is still in the hands of the command that gave it.
const HANDED_OVER_AFTER: Duration = Duration::from_secs(10);
/// A long list is read in pages, so that joins get the ledger in between.
const PAGE: u64 = 2000;

/// Passes an order on, and drops it once the region has given a lasting answer.
pub async fn deliver_order(
    context: &Context,
    registrar: &Registrar,
    order: Order,
    has_waited: bool,
) -> Option<Answer> {
    let (clock, now, _) = registrar.read_clock();
    let age_ms = has_waited.then(|| clock.elapsed(now, order.at).as_millis() as u64);
    let question =
        Question::Revoke { name: order.name.clone(), free_name: order.free_name, age_ms };
    let answer = context.ask(&order.region, question).await?;
    let outcome = match &answer {
        Answer::Revoked(_) => "done".into(),
        Answer::Refused(why) => format!("not done: {why}"),
        Answer::TryLater(_) | Answer::Members(_) | Answer::Unsupported => return None,
    };
    let detail = format!("revoke {}.{}: {outcome}", order.name, order.region);
    let close = registrar.transact(move |txn, _, now| {
        let was_open = txn.remove_order(&order)?;
        was_open.then(|| txn.audit(&AuditEntry::new(now, AuditEvent::Ordered, &detail))).transpose()
    });
    // An order can be delivered twice, and the second answer is no news.
    let is_repeat = close.await == Ok(None) && has_waited;
    (!is_repeat).then_some(answer)
}

/// Delivers what waited for a region that has just come back or, with `None`, what is overdue.
pub async fn deliver_orders(context: Arc<Context>, returned: Option<Label>) {
    let Some(registrar) = &context.registrar else { return };
    let Ok(orders) = registrar.ledger.run(|txn| txn.orders()).await else { return };
    let mut silent = BTreeSet::new();
    for order in orders {
        let (region, name) = (order.region.clone(), order.name.clone());
        let is_due = returned
            .as_ref()
            .map_or(registrar.now().distance(order.at) > HANDED_OVER_AFTER, |it| *it == region);
        if !is_due || silent.contains(&region) {
            continue;
        }
        match deliver_order(&context, registrar, order, true).await {
            Some(Answer::Refused(why)) => {
                context.notices.report(format!("{region} did not revoke {name}: {why}"))
            }
            Some(_) => {}
            None => drop(silent.insert(region)),
        }
    }
}

/// A region's answer to its global.
pub(super) async fn answer(
    context: Arc<Context>,
    registrar: Arc<Registrar>,
    question: Question,
) -> Answer {
    let answer = match question {
        Question::Unknown(_) => Ok(Answer::Unsupported),
        Question::Members => {
            context.members(&registrar).await.map(Answer::Members).map_err(ActionError::from)
        }
        Question::Revoke { name, free_name, age_ms } => {
            let selector =
                Selector::Agent { name, spare_newer_than: age_ms.map(Duration::from_millis) };
            registrar
                .revoke(selector, free_name, "by order of the global")
                .await
                .map(Answer::Revoked)
        }
    };
    answer.unwrap_or_else(|error| match error {
        ActionError::Refused(why) => Answer::Refused(Text::new(why)),
        ActionError::Ledger(error) => Answer::TryLater(Text::new(error)),
    })
}

impl Context {
    /// The ledger's members in name order, with what the links know of them.
    pub async fn members(&self, registrar: &Registrar) -> Result<Vec<Member>, LedgerError> {
        let (present, region, now) =
            (self.registry.present(), registrar.charter().identity.region.clone(), registrar.now());
        let elsewhere = self.linked_elsewhere().await?;
        let dialled = self.dialled.borrow().clone();
        let describe = |row: MemberRow| {
            let inbound = present.get(&row.id).map(|it| (Text::new(it.address), it.latency_ms()));
            let outbound = dialled
                .get(&row.name)
                .filter(|_| row.tier == Tier::Global)
                .map(|it| (Text::new(&it.address), it.latency_ms()));
            let link = inbound
                .or(outbound)
                .or_else(|| Some((elsewhere.get(&row.id)?.clone(), None)))
                .filter(|_| row.standing == Standing::Approved);
            Member {
                state: match row.standing {
                    Standing::Pending => MemberState::Pending,
                    Standing::Revoked => MemberState::Revoked,
                    Standing::Approved if link.is_some() => MemberState::Online,
                    Standing::Approved => MemberState::Offline,
                },
                last_seen: if link.is_some() { now } else { row.last_seen }.whole_seconds(),
                not_after: row.leaves.last().map(|leaf| leaf.terms.not_after),
                latency_ms: link.as_ref().and_then(|(_, latency)| *latency),
                address: link.map_or(row.address, |(address, _)| address),
                name: row.name,
                region: region.clone(),
                tier: row.tier,
                id: row.id,
            }
        };
        let mut members: Vec<Member> = Vec::new();
        loop {
            let after = members.last().map(|it| it.name.to_string()).unwrap_or_default();
            let page = registrar.ledger.run(move |txn| txn.members_after(&after, PAGE)).await?;
            let is_last = (page.len() as u64) < PAGE;
            members.extend(page.into_iter().map(describe));
            if is_last {
                return Ok(members);
            }
        }
    }
}
