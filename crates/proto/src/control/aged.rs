//! Agents that lost history may have revoked, in a way that has aged out of its statements.
//!
//! A voucher that is newer than all that has aged speaks for its member, unless it comes from a ledger
//! which had lost that history too.

use super::{Inputs, members};
use crate::{
    identity::Time,
    ledger::{Doubt, LedgerError, MemberRow, Notes, Return, Txn},
    trust::Authority,
    wire::{Aging, Gap, VoucherBody},
};

/// Whether the ledger's own record of this member will do.
pub(super) fn trusts_row(authority: &Authority, row: &MemberRow) -> bool {
    authority.loss().filter(|_| is_exposed(authority, row)).is_none_or(|loss| {
        row.last_issued_at() >= loss.doubts_before
            && authority.facts().agings.iter().all(|it| is_spared(row, it))
    })
}

pub(super) fn trusts_voucher(authority: &Authority, body: &VoucherBody) -> bool {
    let spares =
        |it: &Aging| it.spares(body.joined_at, body.gap, [(body.issued_at, body.keys_until)]);
    authority.loss().is_none_or(|loss| {
        body.issued_at >= loss.doubts_before && authority.facts().agings.iter().all(spares)
    })
}

fn is_exposed(authority: &Authority, row: &MemberRow) -> bool {
    row.root.is_none() && members::is_from_before_loss(authority, row)
}

fn is_spared(row: &MemberRow, aging: &Aging) -> bool {
    let shown = row.notes.returned.map(|it| (it.vouched_at, it.keys_until));
    let vouchers = [(row.last_issued_at(), Time::default())].into_iter().chain(shown);
    aging.spares(row.joined_at, row.notes.gap, vouchers)
}

pub(super) fn is_first_return(authority: &Authority, row: &MemberRow) -> bool {
    is_exposed(authority, row) && row.notes.returned.is_none_or(|it| it.era != authority.era())
}

/// Keeps what a later witness may contradict, before the member gets its next voucher.
pub(super) fn note_return(
    authority: &Authority,
    row: &mut MemberRow,
    voucher: Option<&VoucherBody>,
) {
    if is_first_return(authority, row) {
        let (issued_at, keys_until) =
            voucher.map(|it| (it.issued_at, it.keys_until)).unwrap_or_default();
        let vouched_at = row.last_issued_at().max(issued_at);
        row.notes.returned = Some(Return { era: authority.era(), vouched_at, keys_until });
        row.notes.gap = row.notes.gap.max(voucher.and_then(|it| it.gap));
    }
}

/// At each admission and renewal, since the clock may jump under a link.
pub(super) fn note_gap(txn: &Txn, row: &mut MemberRow, now: Time) -> Result<(), LedgerError> {
    let kept = txn.authority()?.keys_kept();
    let slept =
        txn.clock().last_gap(now, row.last_vouched_at(), kept).filter(|_| row.root.is_none());
    // One that ends in the future came of a wrong clock.
    let noted = row.notes.gap.filter(|it| it.to <= now);
    row.notes.gap = slept.map(|(from, to)| Gap { from: from + kept, to }).or(noted);
    Ok(())
}

/// The operator's word is as good as any voucher.
pub(super) fn note_approval(authority: &Authority, notes: &mut Notes, now: Time) {
    let (era, keys_until) = (authority.era(), authority.facts().keys_until);
    let approval = Return { era, vouched_at: now, keys_until };
    (notes.returned, notes.gap) = (authority.loss().map(|_| approval), None);
}

/// Has those wait that were let in before a witness told of these, and that may be among the keys which went.
pub(super) fn follow(txn: &mut Txn, at: &Inputs, agings: &[Aging]) -> Result<(), LedgerError> {
    if agings.is_empty() {
        return Ok(());
    }
    let (authority, mut held) = (txn.authority()?, Vec::new());
    for row in txn.approved_members()?.iter().filter(|it| is_exposed(&authority, it)) {
        // Otherwise it has yet to show a voucher, which may speak for it.
        let is_in =
            |it: &Aging| !is_first_return(&authority, row) || row.last_issued_at() > it.signed_at;
        if agings.iter().any(|it| is_in(it) && !is_spared(row, it)) {
            members::doubt(txn, at, row, Doubt::LongAway)?;
            held.push(row.id);
        }
    }
    if !held.is_empty() {
        // They have a new voucher by now, which the next loss may believe.
        txn.authority_mut(at.now)?.mark_doubted(&held, false, at.now);
    }
    Ok(())
}
