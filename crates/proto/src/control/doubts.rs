//! Who waits for `approve` because of what believed history says about a theft.

use super::{Inputs, members};
use crate::{
    identity::KeyId,
    ledger::{Doubt, LedgerError, MemberRow, Standing, Txn},
    trust::{Authority, Statement},
    wire::{Doubts, Relation},
};

/// Takes in the doubts of a believed statement, and its approvals. `before` has merged nothing of it.
pub(super) fn merge(
    txn: &mut Txn,
    at: &Inputs,
    before: &Authority,
    shown: &Statement,
) -> Result<(), LedgerError> {
    txn.authority_mut(at.now)?.merge_doubts(before.facts(), shown, at.now);
    let (own, none) = (before.facts(), &Doubts::default());
    let followed = if shown.facts().disowns_more_than(own) { none } else { &own.doubts };
    if txn.authority()?.facts().doubts != *followed {
        follow(txn, at, followed)?;
    }
    doubt_regions(txn, at, before, shown)
}

/// Has the members wait for which the statement has another doubt than `followed` had.
pub(super) fn follow(txn: &mut Txn, at: &Inputs, followed: &Doubts) -> Result<(), LedgerError> {
    let (authority, mut approved, mut outlasting) = (txn.authority()?, Vec::new(), Vec::new());
    let doubts = &authority.facts().doubts;
    for row in &txn.approved_members()? {
        let (key, name) = (row.listed_key(), Doubts::key_of_name(&row.name));
        let is_named = doubts.keys.get(&name).is_some_and(|it| it.at >= row.joined_at)
            && !doubts.is_approved(key);
        let new_doubt = |key| {
            carried(doubts, key).filter(|_| doubts.waits_since(key) != followed.waits_since(key))
        };
        let Some(why) = new_doubt(key).or(new_doubt(name).filter(|_| is_named)) else { continue };
        if members::is_from_before_loss(&authority, row) {
            members::doubt(txn, at, row, why)?;
            // The entry must outlast any voucher that it has got meanwhile.
            outlasting
                .extend((doubts.waits_since(key) < Some(row.last_vouched_at())).then_some(key));
        } else if row.notes.was_approved {
            approved.push(key);
        }
    }
    for (keys, is_approved) in [(outlasting, false), (approved, true)] {
        if !keys.is_empty() {
            txn.authority_mut(at.now)?.mark_doubted(&keys, is_approved, at.now);
        }
    }
    Ok(())
}

/// Why the statement has this key wait, if it does.
pub(super) fn carried(doubts: &Doubts, key: KeyId) -> Option<Doubt> {
    let is_listed = doubts.keys.contains_key(&key);
    doubts.waits_since(key).map(|_| if is_listed { Doubt::Carried } else { Doubt::Unlisted })
}

/// A region has no voucher that grows old. So it waits if only history that had not heard of a theft introduces it.
fn doubt_regions(
    txn: &mut Txn,
    at: &Inputs,
    before: &Authority,
    shown: &Statement,
) -> Result<(), LedgerError> {
    let (authority, theirs) = (txn.authority()?, shown.facts());
    for (name, it) in &authority.body().introductions {
        let is_doubted = if theirs.disowns_more_than(before.facts()) {
            !shown.introductions.contains_key(name)
                && theirs.binding(name).is_none_or(|it| it.is_held)
        } else {
            before.facts().disowns_more_than(theirs) && before.introduction(name) != Some(*it)
        };
        if is_doubted
            && it.relation != Relation::Parent
            && let Some(row) = txn.region_with_root(it.root)?
            && row.standing == Standing::Approved
            && members::is_from_before_loss(&authority, &row)
        {
            members::doubt(txn, at, &row, Doubt::Unvouched)?;
        }
    }
    Ok(())
}

/// So that the member does not wait again after the next loss. `row` is as it waited.
pub(super) fn note_approval(
    txn: &mut Txn,
    at: &Inputs,
    row: &MemberRow,
) -> Result<(), LedgerError> {
    // The statement that revoked a dismissed one may be yet to come.
    if row.notes.doubt == Some(Doubt::Dismissed)
        || txn.authority()?.facts().doubts.waits_since(row.listed_key()).is_some()
    {
        txn.authority_mut(at.now)?.mark_doubted(&[row.listed_key()], true, at.now);
    }
    Ok(())
}

/// Why it waits, for the audit log. The operator must not take a revoked device for one that the backup only lacks.
pub(super) fn reasons(authority: &Authority, row: &MemberRow) -> String {
    let is_ended = row.notes.doubt == Some(Doubt::Unvouched)
        && carried(&authority.facts().doubts, row.listed_key()) == Some(Doubt::Carried);
    let all = row.notes.doubt.into_iter().chain(is_ended.then_some(Doubt::Carried));
    all.map(|it| format!("; {it}")).collect()
}

/// Whether it waits for a doubt, after which the operator has let it in again in history that the ledger had lost.
pub(super) fn was_approved(authority: &Authority, row: &MemberRow) -> bool {
    matches!(row.notes.doubt, Some(Doubt::Ended | Doubt::Unlisted | Doubt::Carried))
        && authority.facts().doubts.is_approved(row.listed_key())
}

/// Lost history has ended belief in CAs that were believed `before`. Members may have been taken back on their word.
/// That does not matter for a region which the `believed` statement introduces.
pub(super) fn doubt_the_recalled(
    txn: &mut Txn,
    at: &Inputs,
    before: &Authority,
    believed: Option<&Statement>,
) -> Result<(), LedgerError> {
    let authority = txn.authority()?;
    // Then even a CA that is still believed had not heard of that, or its member would have shown it.
    let has_risen = authority.facts().disowns_more_than(before.facts());
    let is_disowned = |ca| before.believes(ca) && (has_risen || !authority.believes(ca));
    txn.approved_members()?
        .into_iter()
        .filter(|row| !row.notes.was_approved && row.notes.recalled_by.is_some_and(is_disowned))
        .filter(|row| {
            !believed.zip(row.root).is_some_and(|(it, root)| it.introduces(&row.name, root))
        })
        .try_for_each(|row| members::doubt(txn, at, &row, Doubt::Unvouched))
}
