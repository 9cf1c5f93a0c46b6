//! What a global asks of its regions, and how a region answers.

use std::time::Duration;

use super::{
    Inputs, OperatorError,
    members::{self, Selector},
    operators,
};
use crate::{
    control::members::Ending,
    identity::{ClockHistory, FullName, Label, Role, Text, Tier, Time},
    ledger::{AuditEntry, AuditEvent, Decision, LedgerError, Order, Standing, Txn},
    mail::routing::hashed_id,
    wire::{Answer, Question, Revocation},
};

/// A newer order is still in the hands of the command that gave it.
const HANDED_OVER_AFTER: Duration = Duration::from_secs(10);

/// Only a global reaches another region, and only one of its own.
pub fn check_is_child(txn: &mut Txn, at: &Inputs, region: &Label) -> Decision<(), OperatorError> {
    let region = region.clone();
    if at.config.role != Role::Global {
        return Ok(Err(OperatorError::NotGlobal(at.config.region().clone(), region)));
    }
    Ok(
        match txn.holder_of(&region)?.filter(|row| row.tier == Tier::Region).map(|row| row.standing)
        {
            Some(Standing::Approved) => Ok(()),
            Some(Standing::Pending) => Err(OperatorError::RegionPending(region)),
            Some(Standing::Revoked) => Err(OperatorError::RegionRevoked(region)),
            None => Err(OperatorError::NotOwnRegion(region)),
        },
    )
}

/// Stores the order to revoke an agent of another region.
pub fn give(
    txn: &mut Txn,
    at: &Inputs,
    agent: &FullName,
    Ending { free_name, keep_secret }: Ending,
) -> Decision<Order, OperatorError> {
    if let Err(error) = check_is_child(txn, at, &agent.region)? {
        return Ok(Err(error));
    }
    txn.audit(&AuditEntry::new(
        at.now,
        AuditEvent::Ordered,
        format!("{} {agent}", verb(free_name)),
    ))?;
    txn.add_order(&agent.region, &agent.node, free_name, keep_secret, at.now).map(Ok)
}

fn verb(free_name: bool) -> &'static str {
    if free_name { "forget" } else { "revoke" }
}

/// What to ask for an order that is given just now.
pub fn question(order: &Order) -> Question {
    with_age(order, None)
}

fn with_age(order: &Order, age_ms: Option<u64>) -> Question {
    let Order { seq, name, free_name, keep_secret, by, at, .. } = order.clone();
    let id = hashed_id(&format!("order {seq} of {} for {name}", at.millis())).0;
    Question::Revoke { name, free_name, age_ms, keep_secret, by, id }
}

/// What waited for a region that has just come back or, with `None`, what is overdue.
pub fn waiting(
    txn: &mut Txn,
    at: &Inputs,
    returned: Option<&Label>,
) -> Result<Vec<Order>, LedgerError> {
    let is_due = |order: &Order| {
        returned.map_or(at.now.distance(order.at) > HANDED_OVER_AFTER, |it| *it == order.region)
    };
    Ok(txn.orders()?.into_iter().filter(is_due).collect())
}

/// What to ask for an order that has waited.
pub fn late_question(order: &Order, clock: &ClockHistory, now: Time) -> Question {
    with_age(order, Some(clock.elapsed(now, order.at).as_millis() as u64))
}

/// Drops an order that has got a lasting answer. Returns whether it was still open: one can be
/// delivered twice, and the second answer is no news.
pub fn close(
    txn: &mut Txn,
    at: &Inputs,
    order: &Order,
    outcome: &Result<Revocation, Text>,
) -> Result<bool, LedgerError> {
    let was_open = txn.remove_order(order)?;
    if was_open {
        let outcome =
            outcome.as_ref().map_or_else(|why| format!("not done: {why}"), |_| "done".into());
        let detail =
            format!("{} {}.{}: {outcome}", verb(order.free_name), order.name, order.region);
        let by = order.by.clone().map(|node| FullName { node, region: at.config.region().clone() });
        txn.audit(&AuditEntry { by, ..AuditEntry::new(at.now, AuditEvent::Ordered, detail) })?;
    }
    Ok(was_open)
}

/// `None` if the order must be given again later.
pub fn outcome(answer: Answer) -> Option<Result<Revocation, Text>> {
    match answer {
        Answer::Revoked(done) => Some(Ok(done)),
        Answer::Refused(why) => Some(Err(why)),
        _ => None,
    }
}

/// A region carries out [`Question::Revoke`].
pub fn obey(
    txn: &mut Txn,
    at: &Inputs,
    id: [u8; 16],
    name: &Label,
    ending: Ending,
    age_ms: Option<u64>,
    by: Option<Label>,
) -> Result<Answer, LedgerError> {
    if let Some(done) = txn.outcome(&id)? {
        return Ok(Answer::Revoked(done));
    }
    let selector = Selector::Ordered { name: name.clone(), age: age_ms.map(Duration::from_millis) };
    let actor = by
        .zip(operators::global_of(at))
        .map(|(node, global)| FullName { node, region: global.region.clone() });
    let revoked = txn.acting_for(actor, |txn| {
        members::revoke(txn, at, &selector, ending, "by order of the global")
    })?;
    revoked.iter().try_for_each(|done| txn.put_outcome(&id, done, at.now))?;
    Ok(revoked.map_or_else(|why| Answer::Refused(Text::new(why)), Answer::Revoked))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn an_order_that_waited_spares_whoever_took_the_name_since() {
        let (mut east, ..) = linked();
        let forget = Ending { free_name: true, keep_secret: true };
        let (name, mut successor) = (label("web1"), Agent::new("web1", east.secret(), &[]));
        assert!(matches!(
            east.decide(|txn, at| obey(txn, at, [1; 16], &name, forget, None, None)),
            Answer::Revoked(_)
        ));
        successor.join(&mut east).unwrap();
        assert!(matches!(
            east.decide(|txn, at| obey(txn, at, [2; 16], &name, forget, Some(60_000), None)),
            Answer::Refused(_)
        ));
        assert_eq!(successor.refusal(&mut east), None);
    }
}
