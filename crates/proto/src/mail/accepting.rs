//! Whose messages a node takes: by `accept_from`, and none of a stolen operator's.
//! Its controller sees to that, with either broker.

use std::time::Duration;

use crate::{
    control::ControllerConfig,
    identity::{FullName, Label, Labels, Sender, Time},
    ledger::{LedgerError, Standing, Txn},
    state::StoredState,
    wire::{Letter, RevokedKey},
};

pub const NOT_ACCEPTED: &str = "the recipient's accept_from does not list its sender";
pub const SENDER_REVOKED: &str = "its sender was an operator, and is revoked";

/// Another replica's list is not known here. That one applies it when it reads.
pub fn list_of(
    txn: &mut Txn,
    config: &ControllerConfig,
    reader: &Label,
) -> Result<Vec<Sender>, LedgerError> {
    if reader == config.name() {
        return Ok(config.accept_from.clone());
    }
    Ok(txn.holder_of(reader)?.map(|it| it.notes.accept_from).unwrap_or_default())
}

pub fn accepts(
    txn: &mut Txn,
    home: &Label,
    list: &[Sender],
    from: &FullName,
) -> Result<bool, LedgerError> {
    if list.is_empty() {
        return Ok(true);
    }
    let row = if from.region == *home { txn.holder_of(&from.node)? } else { None };
    let labels = row
        .filter(|it| it.standing == Standing::Approved)
        .map_or_else(Labels::default, |it| it.notes.labels);
    Ok(list.iter().any(|it| it.covers(from, &labels, home)))
}

/// Up to when messages under this name are those of a revoked operator, by its region's clock.
pub fn revoked_until(state: &StoredState, from: &FullName) -> Option<Time> {
    let (keys, tag) =
        (&state.held(&from.region)?.statement.facts().keys, RevokedKey::tag(&from.node));
    // Until the name is free, nobody else can have written.
    let freed = |key| keys.iter().find(|it| it.key == key && it.is_name_free).map(|it| it.at);
    let until = |it: &RevokedKey| freed(it.key).unwrap_or(Time::from_millis(u64::MAX));
    keys.iter().filter(|it| it.operator == Some(tag)).map(until).max()
}

pub fn is_from_revoked(state: &StoredState, letter: &Letter, now: Time) -> bool {
    revoked_until(state, &letter.from)
        .is_some_and(|until| now - Duration::from_millis(letter.age_ms) <= until)
}
