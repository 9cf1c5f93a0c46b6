//! What follows from history that is not believed: who waits for `approve`, and which secrets.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Inputs, members, tokens};
use crate::{
    identity::KeyId,
    ledger::{Doubt, LedgerError, MemberRow, Txn},
    trust::{Authority, Statement, lineage},
    wire::{MAX_DOUBTED, SecretState},
};

/// What a statement lists when it ends this member.
fn listed_key(row: &MemberRow) -> KeyId {
    row.root.unwrap_or(row.id)
}

/// Takes in a doubted statement. A thief may have ended these members, or the operator before the theft.
pub(super) fn doubt_what_was_ended(
    txn: &mut Txn,
    at: &Inputs,
    shown: &Statement,
) -> Result<(), LedgerError> {
    let authority = txn.authority()?;
    let listed: HashMap<_, _> = authority.facts().doubted.iter().map(|it| (it.key, *it)).collect();
    // An approval in it may be the thief's too.
    let later = shown
        .facts()
        .doubted
        .iter()
        .filter(|it| listed.get(&it.key).is_none_or(|own| own.at < it.at));
    let carried: BTreeSet<_> = later.map(|it| it.key).collect();
    let is_ended = |row: &MemberRow| {
        shown.has_revoked(listed_key(row))
            || carried.contains(&listed_key(row))
            || shown.facts().names.iter().any(|it| it.name == row.name && it.era > row.notes.era)
    };
    let rows: Vec<_> = txn.approved_members()?.into_iter().filter(is_ended).collect();
    let mut ended = Vec::new();
    for row in rows.iter().filter(|it| members::is_from_before_loss(&authority, it)) {
        members::doubt(txn, at, row, Doubt::Ended)?;
        ended.push(listed_key(row));
    }
    // Another backup may have members that this one lacks.
    let members: HashSet<_> = rows.iter().map(listed_key).collect();
    let is_new = |key: &KeyId| {
        !members.contains(key)
            && !authority.statement().has_revoked(*key)
            && listed.get(key).map_or(listed.len() < MAX_DOUBTED, |it| it.is_approved)
    };
    let keys = shown.facts().keys.iter().map(|it| it.key).chain(shown.revoked.iter().copied());
    ended.extend(keys.chain(carried).filter(is_new));
    if !ended.is_empty() {
        txn.authority_mut(at.now)?.mark_doubted(&ended, false, at.now);
    }
    suspend_shown_secrets(txn, at, &authority, shown)
}

fn suspend_shown_secrets(
    txn: &mut Txn,
    at: &Inputs,
    authority: &Authority,
    shown: &Statement,
) -> Result<(), LedgerError> {
    // The settings may still hold a secret that went onto the stolen disk after the backup. Its
    // tag is no secret, so any that comes after it is left alone.
    let lost_at = authority.loss().map(|it| it.at).unwrap_or_default();
    let may_be_old = |own: &SecretState| {
        let mut others =
            authority.facts().secrets.iter().filter(|it| it.tier == own.tier && it.is_ended);
        own.since < lost_at
            || (at.config.secrets.iter().any(|it| it.tier() == own.tier)
                && !others.any(|it| it.since > lost_at))
    };
    for own in authority
        .facts()
        .secrets
        .iter()
        .filter(|_| !lineage::is_believed(&shown.lineage, authority.facts().believed_from))
    {
        if !own.is_ended
            && may_be_old(own)
            && shown.facts().secrets.iter().any(|it| it.tag == own.tag)
            && txn.authority_mut(at.now)?.suspend_secret(own.tier, at.now)
        {
            tokens::close_revived(txn, at, own.tier, at.now, false)?;
        }
    }
    Ok(())
}

/// Takes in the doubts of a believed statement, and its approvals. `before` has merged nothing of it.
pub(super) fn merge(
    txn: &mut Txn,
    at: &Inputs,
    before: &Authority,
    shown: &Statement,
) -> Result<(), LedgerError> {
    let is_disowning = shown.facts().disowns_more_than(before.facts());
    let lost =
        if is_disowning { shown.facts().doubted.clone() } else { shown.doubts_for(before.facts()) };
    if is_disowning {
        txn.authority_mut(at.now)?.replace_doubted(&lost, at.now);
    } else if lost.is_empty() {
        return Ok(());
    } else {
        txn.authority_mut(at.now)?.list_doubted(&lost);
    }
    let waiting: HashSet<_> = lost.iter().filter(|it| !it.is_approved).map(|it| it.key).collect();
    let mut approved = Vec::new();
    for row in txn.approved_members()?.iter().filter(|it| waiting.contains(&listed_key(it))) {
        if members::is_from_before_loss(before, row) {
            members::doubt(txn, at, row, Doubt::Ended)?;
        } else if row.notes.was_approved {
            approved.push(listed_key(row));
        }
    }
    txn.authority_mut(at.now)?.mark_doubted(&approved, true, at.now);
    Ok(())
}

/// So that the member does not wait again after the next loss.
pub(super) fn note_approval(
    txn: &mut Txn,
    at: &Inputs,
    row: &MemberRow,
) -> Result<(), LedgerError> {
    if txn.authority()?.facts().doubted_since(listed_key(row)).is_some() {
        txn.authority_mut(at.now)?.mark_doubted(&[listed_key(row)], true, at.now);
    }
    Ok(())
}

/// Whether the operator has let this member in again, in history that the ledger had lost.
pub(super) fn was_approved(authority: &Authority, row: &MemberRow) -> bool {
    authority.facts().doubted.iter().any(|it| it.key == listed_key(row) && it.is_approved)
}

/// Lost history has ended belief in CAs that were believed `before`. Members may have been taken back on their word.
pub(super) fn doubt_the_recalled(
    txn: &mut Txn,
    at: &Inputs,
    before: &Authority,
) -> Result<(), LedgerError> {
    let authority = txn.authority()?;
    let is_disowned = |ca| before.believes(ca) && !authority.believes(ca);
    txn.approved_members()?
        .into_iter()
        .filter(|row| !row.notes.was_approved && row.notes.recalled_by.is_some_and(is_disowned))
        .try_for_each(|row| members::doubt(txn, at, &row, Doubt::Unvouched))
}
