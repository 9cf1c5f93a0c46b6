//! What follows from a statement that is not believed: who waits for `approve`, and which secrets.

use std::collections::{HashMap, HashSet};

use super::{Inputs, aged, doubts, members, recall, tokens};
use crate::{
    identity::{KeyId, Time},
    ledger::{AuditEntry, AuditEvent, Doubt, LedgerError, MemberRow, Txn},
    trust::{Authority, Statement, lineage},
    wire::{Doubts, Facts, RevokedKey, SecretState},
};

/// A thief may have ended these members, or the operator before the theft.
pub(super) fn take_in(txn: &mut Txn, at: &Inputs, shown: &Statement) -> Result<(), LedgerError> {
    let authority = txn.authority()?;
    let (Facts { doubts: own, keys_until, .. }, theirs) = (authority.facts(), shown.facts());
    // An approval in it may be the thief's too.
    let later = theirs.doubts.keys.iter().filter(|(key, it)| own.lacks(**key, **it));
    let carried: HashSet<_> = later.map(|(key, _)| *key).collect();
    let names = eras_by_name(theirs);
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
    let barred = eras_by_name(authority.facts());
    let names =
        names.iter().filter(|(name, era)| barred.get(name) < Some(era)).map(|(name, _)| *name);
    ended.extend(keys.chain(names).chain(carried).filter(is_new));
    if !ended.is_empty() {
        txn.authority_mut(at.now)?.mark_doubted(&ended, false, at.now);
        // One that came before this witness waits already, and looks like any that joined after the backup.
        let ended: HashSet<_> = ended.into_iter().collect();
        for row in txn.pending_members()? {
            if row.notes.doubt == Some(Doubt::Unvouched) && ended.contains(&row.listed_key()) {
                txn.audit(&AuditEntry::new(at.now, AuditEvent::Pending, Doubt::Ended).about(&row))?;
            }
        }
    }
    // Once is enough for each loss, whatever date a thief gives it.
    let lost_at = authority.loss().map(|it| it.at).unwrap_or_default();
    // If it still lists a revocation of the ledger's, the ledger knew all that went before that.
    let is_shared = |it: &RevokedKey| {
        it.at > theirs.keys_until && authority.statement().listed_since(it.key) == Some(it.at)
    };
    let has_hidden_keys = authority.has_aged_early(shown) && !theirs.keys.iter().any(is_shared);
    let doubts_all = has_hidden_keys || theirs.doubts.all_at > own.all_at.max(Some(*keys_until));
    if doubts_all && own.all_at < Some(lost_at) {
        txn.authority_mut(at.now)?.doubt_all(at.now.max(lost_at));
    }
    if txn.authority()?.facts().doubts.all_at != own.all_at {
        doubts::follow(txn, at, own)?;
    }
    if theirs.keys_until > Time::default() {
        let aging = txn.authority_mut(at.now)?.merge_doubted_aging(shown);
        aged::follow(txn, at, &[aging])?;
    }
    suspend_shown_secrets(txn, at, &authority, shown)?;
    recall::doubted_regions(txn, at, shown)
}

fn eras_by_name(facts: &Facts) -> HashMap<KeyId, u64> {
    facts.names.iter().map(|it| (Doubts::key_of_name(&it.name), it.era)).collect()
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
