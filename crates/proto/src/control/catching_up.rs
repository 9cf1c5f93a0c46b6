//! The time after a loss in which a controller listens to its members before it admits any.

use super::Inputs;
use crate::{
    identity::{KeyId, Text, Time},
    ledger::{AuditEntry, AuditEvent, Awaited, LedgerError, Txn},
    trust::{Authority, CatchUp},
    wire::{MailError, Position},
};

/// How long that lasts at most. It is time enough to lose a link and make another.
pub const HEARTBEATS: u32 = 6;

/// Notes that the ledger has lost something that was signed in `era`. `is_long` says that a
/// revocation can have aged out meanwhile.
pub(crate) fn note_loss(
    txn: &mut Txn,
    era: u64,
    is_long: bool,
    now: Time,
) -> Result<(), LedgerError> {
    txn.authority_mut(now)?.begin_era(era, is_long, now);
    // Their uses meanwhile are unknown.
    txn.edit_tokens(|tokens| tokens.retain(|token| token.limits.is_none()))
}

/// Mends the loss that this position shows, unless that is done. With `awaits_members`, others may
/// know more of it than whoever has shown it.
pub(super) fn mend(
    txn: &mut Txn,
    at: &Inputs,
    lost: Position,
    awaits_members: bool,
) -> Result<(), LedgerError> {
    let (era, kept) = txn.authority().map(|it| (it.era(), it.keys_kept()))?;
    if lost.era < era {
        if txn.authority()?.catch_up().is_some() {
            txn.authority_mut(at.now)?.set_catch_up(Some(CatchUp { admits_newcomers: false }));
        }
        return Ok(());
    }
    let is_long = txn.end_of_run(lost)?.is_none_or(|end| at.now.distance(end) > kept);
    note_loss(txn, lost.era, is_long, at.now)?;
    if awaits_members {
        begin(txn, None, false, at.now)?;
    }
    tracing::warn!(
        "the ledger has stepped back, and takes in what its members hold; limited tokens are void"
    );
    txn.audit(&AuditEntry::new(at.now, AuditEvent::HistoryLost, "the ledger had stepped back"))
}

/// Waits for those who were `online`, or if that is unknown for every member.
pub(super) fn begin(
    txn: &mut Txn,
    online: Option<Vec<KeyId>>,
    is_restore: bool,
    now: Time,
) -> Result<(), LedgerError> {
    let awaited = match online {
        Some(online) => online,
        None => {
            txn.approved_members()?.into_iter().filter(|it| it.holds_name).map(|it| it.id).collect()
        }
    };
    txn.authority_mut(now)?
        .set_catch_up(Some(CatchUp { admits_newcomers: is_restore && awaited.is_empty() }));
    txn.await_members(Awaited::Report, awaited)
}

/// The member has shown what it holds, or is no longer expected to.
pub(super) fn reported(txn: &mut Txn, at: &Inputs, id: KeyId) -> Result<(), LedgerError> {
    if txn.authority()?.catch_up().is_some() && txn.stop_awaiting(Awaited::Report, id)? {
        end(txn, at)
    } else {
        Ok(())
    }
}

pub fn end(txn: &mut Txn, at: &Inputs) -> Result<(), LedgerError> {
    txn.authority_mut(at.now)?.set_catch_up(None);
    txn.await_members(Awaited::Report, [])
}

/// A recipient that the ledger has lost may be about to return.
pub fn unless_early(authority: &Authority, unknown: MailError) -> MailError {
    if authority.catch_up().is_some() { MailError::Unavailable(refusal()) } else { unknown }
}

pub fn refusal() -> Text {
    Text::new("it has lost history, and first hears from its members, for six heartbeats at most")
}
