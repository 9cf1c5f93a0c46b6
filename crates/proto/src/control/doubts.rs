//! What follows from history that is not believed: who waits for `approve`, and which secrets.

use std::collections::{HashMap, HashSet};

use super::{Inputs, members, tokens};
use crate::{
    identity::{KeyId, Time},
    ledger::{Doubt, LedgerError, MemberRow, Txn},
    trust::{Authority, Statement, lineage},
    wire::{Doubts, Facts, Relation, RevokedName, SecretState},
};

/// Takes in a doubted statement. A thief may have ended these members, or the operator before the theft.
pub(super) fn doubt_what_was_ended(
    txn: &mut Txn,
    at: &Inputs,
    shown: &Statement,
) -> Result<(), LedgerError> {
    let authority = txn.authority()?;
    let (Facts { doubts: own, keys_until, .. }, theirs) = (authority.facts(), shown.facts());
    // An approval in it may be the thief's too.
    let later = theirs.doubts.keys.iter().filter(|(key, it)| own.lacks(**key, **it));
    let carried: HashSet<_> = later.map(|(key, _)| *key).collect();
    let names: HashMap<_, _> =
        theirs.names.iter().map(|it| (Doubts::key_of_name(&it.name), it.era)).collect();
    let is_ended = |row: &MemberRow| {
        let name = Doubts::key_of_name(&row.name);
        shown.has_revoked(row.listed_key())
            || carried.contains(&row.listed_key())
            || carried.contains(&name)
            || names.get(&name).is_some_and(|era| *era > row.notes.era)
    };
    // The operator has had the last word on these.
    let is_settled = |key| own.of(key).and_then(|it| it.approved_in) > Some(shown.rank().restore);
    let mut rows = txn.approved_members()?;
    rows.retain(|row| is_ended(row) && !is_settled(row.listed_key()));
    let mut ended = Vec::new();
    for row in rows.iter().filter(|it| members::is_from_before_loss(&authority, it)) {
        members::doubt(txn, at, row, Doubt::Ended)?;
        ended.push(row.listed_key());
    }
    // Another backup may have members that this one lacks.
    let members: HashSet<_> = rows.iter().map(MemberRow::listed_key).collect();
    let is_new = |key: &KeyId| {
        !members.contains(key)
            && !authority.statement().has_revoked(*key)
            && own.waits_since(*key).is_none()
            && !is_settled(*key)
    };
    let keys = theirs.keys.iter().map(|it| it.key).chain(shown.revoked.iter().copied());
    let barred = |it: &&RevokedName| {
        authority.facts().names.iter().any(|own| own.name == it.name && own.era >= it.era)
    };
    let names =
        theirs.names.iter().filter(|it| !barred(it)).map(|it| Doubts::key_of_name(&it.name));
    ended.extend(keys.chain(names).chain(carried).filter(is_new));
    if !ended.is_empty() {
        txn.authority_mut(at.now)?.mark_doubted(&ended, false, at.now);
    }
    // Once is enough for each loss, whatever date a thief gives it.
    let lost_at = authority.loss().map(|it| it.at).unwrap_or_default();
    if theirs.doubts.all_at > own.all_at.max(Some(*keys_until)) && own.all_at < Some(lost_at) {
        txn.authority_mut(at.now)?.doubt_all(at.now.max(lost_at));
    }
    if txn.authority()?.facts().doubts.all_at != own.all_at {
        let rows = txn.approved_members()?;
        follow(txn, at, &rows, own)?;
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
    merge_aging(txn, at, shown)?;
    txn.authority_mut(at.now)?.merge_doubts(before.facts(), shown, at.now);
    let (own, none) = (before.facts(), &Doubts::default());
    let followed = if shown.facts().disowns_more_than(own) { none } else { &own.doubts };
    if txn.authority()?.facts().doubts != *followed {
        let rows = txn.approved_members()?;
        follow(txn, at, &rows, followed)?;
    }
    doubt_regions(txn, at, before, shown)
}

/// Has those of `rows` wait for which the statement has another doubt than `followed` had.
fn follow(
    txn: &mut Txn,
    at: &Inputs,
    rows: &[MemberRow],
    followed: &Doubts,
) -> Result<(), LedgerError> {
    let (authority, mut approved, mut outlasting) = (txn.authority()?, Vec::new(), Vec::new());
    let doubts = &authority.facts().doubts;
    for row in rows {
        let (key, name) = (row.listed_key(), Doubts::key_of_name(&row.name));
        let is_named = doubts.keys.contains_key(&name) && !doubts.is_approved(key);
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
        let is_left_out = !shown.introductions.contains_key(name)
            && theirs.binding(name).is_none_or(|it| it.is_held);
        let is_recalled = before.introduction(name) != Some(*it);
        let why = if is_left_out && theirs.disowns_more_than(before.facts())
            || is_recalled && before.facts().disowns_more_than(theirs)
        {
            Some(Doubt::Unvouched)
        } else {
            carried(&authority.facts().doubts, it.root).filter(|_| is_recalled)
        };
        if let Some(why) = why.filter(|_| it.relation != Relation::Parent)
            && let Some(row) = txn.region_with_root(it.root)?
            && members::is_from_before_loss(&authority, &row)
        {
            members::doubt(txn, at, &row, why)?;
        }
    }
    Ok(())
}

/// A member that has come back before this witness may be among those that it no longer lists.
fn merge_aging(txn: &mut Txn, at: &Inputs, shown: &Statement) -> Result<(), LedgerError> {
    let Some(until) = txn.authority_mut(at.now)?.merge_aging(shown) else { return Ok(()) };
    let (authority, mut held) = (txn.authority()?, Vec::new());
    let is_too_old = |(era, vouched_at): (u64, Time)| era == authority.era() && vouched_at < until;
    for row in txn.approved_members()? {
        if members::is_from_before_loss(&authority, &row)
            && row.notes.returned.is_some_and(is_too_old)
        {
            members::doubt(txn, at, &row, Doubt::LongAway)?;
            held.push(row.id);
        }
    }
    // They have a new voucher by now, which the next loss would believe.
    txn.authority_mut(at.now)?.mark_doubted(&held, false, at.now);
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

/// Whether it waits for a doubt, after which the operator has let it in again in history that the ledger had lost.
pub(super) fn was_approved(authority: &Authority, row: &MemberRow) -> bool {
    matches!(row.notes.doubt, Some(Doubt::Ended | Doubt::Unlisted | Doubt::Carried))
        && authority.facts().doubts.is_approved(row.listed_key())
}

/// Lost history has ended belief in CAs that were believed `before`. Members may have been taken back on their word.
pub(super) fn doubt_the_recalled(
    txn: &mut Txn,
    at: &Inputs,
    before: &Authority,
) -> Result<(), LedgerError> {
    let authority = txn.authority()?;
    // Then even a CA that is still believed had not heard of that, or its member would have shown it.
    let has_risen = authority.facts().disowns_more_than(before.facts());
    let is_disowned = |ca| before.believes(ca) && (has_risen || !authority.believes(ca));
    txn.approved_members()?
        .into_iter()
        .filter(|row| !row.notes.was_approved && row.notes.recalled_by.is_some_and(is_disowned))
        .try_for_each(|row| members::doubt(txn, at, &row, Doubt::Unvouched))
}
