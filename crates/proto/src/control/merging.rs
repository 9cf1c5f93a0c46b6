//! Taking in a statement that this region once signed, and that its ledger has lost.

use std::{collections::HashMap, time::Duration};

use super::{
    Inputs, aged, catching_up, doubted, doubts, federation, members, recall, services, tokens,
};
use crate::{
    identity::Time,
    ledger::{AuditEntry, AuditEvent, Doubt, LedgerError, MemberRow, Txn},
    trust::{Shown, Statement, Stop, lineage},
    wire::{Binding, Position, Relation, RevokedKey, Succession},
};

/// How long `status` says that a statement which this controller never made is about.
pub const RIVAL_SHOWN_FOR: Duration = Duration::from_secs(24 * 3600);

/// Who has shown a statement.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Witness {
    /// This controller's own record, which holds all that it has published.
    Own,
    /// A member, a parent or a peer.
    Neighbour,
    Stranger,
}

/// A replica whose database has failed over knows more than that.
pub(super) fn heed_own_record(txn: &mut Txn, at: &Inputs) -> Result<(), LedgerError> {
    let (lost, own) = (txn.take_lost_position(), txn.authority()?.statement().clone());
    let Some(held) = at.state.home() else { return Ok(()) };
    if let Some(lost) = lost {
        catching_up::mend(txn, at, lost, false)?;
        merge(txn, at, held)?;
    } else if *held != own
        && (held.order() >= own.order() || !txn.has_reached(held.facts().position)?)
    {
        absorb(txn, at, held, Witness::Own)?;
    }
    Ok(())
}

pub fn absorb(
    txn: &mut Txn,
    at: &Inputs,
    shown: &Statement,
    witness: Witness,
) -> Result<(), LedgerError> {
    txn.settle()?;
    let (own, position) = (txn.authority()?.statement().clone(), shown.facts().position);
    if shown.root() != own.root() || *shown == own {
        return Ok(());
    }
    let verdict = txn.authority()?.judge(shown, at.now);
    // A thief can give it a position that the backup had reached.
    let may_be_forged = verdict == Shown::Doubted && shown.rank().restore < own.rank().restore;
    let is_known = txn.has_reached(position)?
        && shown.order() < own.order()
        && !(may_be_forged && shown.has_ends_for(&own));
    match verdict {
        Shown::Stop(why) => stop(txn, at, why, Some(shown))?,
        Shown::Believed if is_known && !shown.has_news_for(&own) => {}
        Shown::Believed => {
            catching_up::mend(txn, at, position, witness != Witness::Own)?;
            merge(txn, at, shown)?;
        }
        Shown::Doubted if witness == Witness::Stranger || is_known => {}
        Shown::Doubted if txn.authority()?.may_have_missed_loss(shown, at.now) => {
            // A thief must not use up the eras.
            let era = position.era.min(own.facts().position.era);
            let before = txn.authority()?;
            catching_up::mend(txn, at, Position { era, ..position }, true)?;
            txn.authority_mut(at.now)?.backdate_loss(&before);
            doubted::take_in(txn, at, shown)?;
        }
        Shown::Doubted if txn.authority()?.may_have_lost(shown, at.now) => {
            if txn.authority()?.is_held_up_by(shown) {
                start_afresh(txn, at, shown)?;
            }
            doubted::take_in(txn, at, shown)?;
        }
        Shown::Doubted => {}
    }
    let is_explained = is_known
        || (txn.authority()?.loss().is_some()
            && shown.rank().restore < own.rank().restore
            && !lineage::is_believed(&shown.lineage, own.facts().believed_from));
    if verdict == Shown::Doubted
        && !is_explained
        && !txn.authority()?.has_met_rival(at.now, RIVAL_SHOWN_FOR / 24)
    {
        txn.authority_mut(at.now)?.note_rival(at.now);
    }
    Ok(())
}

/// Stops if a restore that a node has heard of outranks this controller.
pub fn heed_restore(txn: &mut Txn, at: &Inputs, restore: &Succession) -> Result<(), LedgerError> {
    let authority = txn.authority()?;
    match restore
        .recovery
        .filter(|_| authority.is_outranked_by(restore, &authority.facts().recovery, at.now))
    {
        Some(it) => stop(txn, at, Stop::Superseded(it.number), None),
        None => Ok(()),
    }
}

fn stop(
    txn: &mut Txn,
    at: &Inputs,
    why: Stop,
    rival: Option<&Statement>,
) -> Result<(), LedgerError> {
    txn.authority_mut(at.now)?.set_stop(why, rival);
    tracing::error!("{why}");
    txn.audit(&AuditEntry::new(at.now, AuditEvent::HistoryLost, why))
}

/// Afterwards a believed statement has no news for the region's own.
pub(super) fn merge(txn: &mut Txn, at: &Inputs, shown: &Statement) -> Result<(), LedgerError> {
    let (ca, now) = (&at.config.ca, at.now);
    if txn.authority()?.judge(shown, now) != Shown::Believed {
        return Ok(());
    }
    let before = txn.authority()?;
    let authority = txn.authority_mut(now)?;
    authority.merge_lineage(ca, shown, now)?;
    authority.merge_anchors(ca, shown, now)?;
    authority.list_serials(ca, shown.facts().serials.iter().copied(), now)?;
    let (own, former) = (authority.facts(), before.facts());
    if own.believed_from != former.believed_from || own.missed != former.missed {
        doubts::doubt_the_recalled(txn, at, &before, Some(shown))?;
    }
    merge_keys(txn, at, shown)?;
    merge_bindings(txn, at, shown)?;
    let agings = txn.authority_mut(now)?.merge_agings(shown);
    aged::follow(txn, at, &agings)?;
    doubts::merge(txn, at, &before, shown)?;
    services::merge(txn, at, shown)?;
    txn.authority_mut(now)?.merge_root(shown);
    for (tier, closed_at, is_ended) in txn.authority_mut(now)?.merge_secrets(shown.facts()) {
        tokens::close_revived(txn, at, tier, closed_at, is_ended)?;
    }
    for (tag, closed_at) in txn.authority_mut(now)?.backdate_secrets(shown.facts()) {
        tokens::doubt_joined_since(txn, at, closed_at, |row| row.notes.admitted_by == Some(tag))?;
    }
    txn.reach(shown.facts().position, shown.issued_at)
}

fn merge_keys(txn: &mut Txn, at: &Inputs, shown: &Statement) -> Result<(), LedgerError> {
    let own = txn.authority()?.statement().clone();
    let listed: HashMap<_, _> =
        own.facts().keys.iter().map(|it| (it.key, it.is_name_free)).collect();
    let mut keys: Vec<_> = shown
        .facts()
        .keys
        .iter()
        .filter(|it| listed.get(&it.key).is_none_or(|is_free| it.is_name_free && !is_free))
        .copied()
        .collect();
    for &key in shown.revoked.iter().filter(|key| !own.has_revoked(**key)) {
        let region = txn.region_with_root(key)?;
        if shown.is_version_1()
            && region.is_none()
            && shown.introductions.values().all(|it| it.root != key)
        {
            keys.push(RevokedKey { key, at: shown.issued_at, is_name_free: false, operator: None });
        } else {
            txn.authority_mut(at.now)?.revoke_for_good(key);
            region.map(|row| end_again(txn, at, &row, false)).transpose()?;
        }
    }
    for entry in keys {
        txn.bar_key(entry.key, None, entry.at)?;
        // A region outlives the keys of its controllers.
        let row = txn.member(entry.key)?.filter(|row| row.root.is_none());
        // The entry must outlast any voucher that it has got meanwhile.
        let date = row.as_ref().map_or(entry.at, |it| it.last_vouched_at().max(entry.at));
        txn.authority_mut(at.now)?.list_key(RevokedKey { at: date, ..entry });
        if let Some(row) = row {
            // Then another lost ledger has renewed it.
            if row.notes.returned.is_some_and(|it| it.vouched_at > entry.at) {
                txn.authority_mut(at.now)?.drop_cas_with_unlisted_leaves(&at.config.ca, at.now)?;
            }
            end_again(txn, at, &row, entry.is_name_free)?;
        }
    }
    for entry in &shown.facts().names {
        if !own.facts().names.iter().any(|it| it.name == entry.name && it.era >= entry.era) {
            txn.bar_name(entry)?;
            txn.authority_mut(at.now)?.list_name(entry.clone());
            if let Some(row) = txn
                .holder_of(&entry.name)?
                .filter(|it| it.notes.era < entry.era && it.notes.recalled_by.is_some())
            {
                members::doubt(txn, at, &row, Doubt::NameRevoked)?;
            }
        }
    }
    Ok(())
}

fn end_again(
    txn: &mut Txn,
    at: &Inputs,
    before: &MemberRow,
    free_name: bool,
) -> Result<(), LedgerError> {
    members::end_row(txn, at, before, free_name, "in history that the ledger had lost")
}

fn merge_bindings(txn: &mut Txn, at: &Inputs, shown: &Statement) -> Result<(), LedgerError> {
    // Version 1 had no dates, and left no trace of a former parent.
    let undated = shown.introductions.iter().filter(|(name, it)| {
        it.relation != Relation::Parent && shown.facts().binding(name).is_none()
    });
    let undated = undated.map(|(name, _)| Binding {
        name: name.clone(),
        since: Time::default(),
        dialled: None,
        is_held: false,
    });
    for binding in shown.facts().bindings.iter().cloned().chain(undated) {
        let (name, authority) = (binding.name.clone(), txn.authority()?);
        let (theirs, own) = (
            shown.introductions.get(&name).copied(),
            authority.body().introductions.get(&name).copied(),
        );
        let own_since =
            authority.facts().binding(&name).map(|it| it.since).or(own.map(|_| Time::default()));
        let is_void = theirs.is_some_and(|it| authority.body().revoked.contains(&it.root));
        let (holder, era) = (txn.holder_of(&name)?, authority.era());
        drop(authority);
        let is_rival = theirs
            .zip(own)
            .is_some_and(|(a, b)| a.root != b.root && a.relation != Relation::Parent);
        // The first binding of a name stands, so one made since the loss gives way.
        let is_intruder = is_rival
            && !is_void
            && holder.as_ref().is_some_and(|it| it.notes.era >= era && it.secret.is_some());
        if Some(binding.since) <= own_since && !is_intruder {
            continue;
        }
        let since = binding.since.max(own_since.unwrap_or_default() + Duration::from_millis(1));
        let is_kept = is_rival && is_void;
        if let Some(row) = holder
            .filter(|row| !is_kept && row.root.is_some() && row.root != theirs.map(|it| it.root))
        {
            match is_rival {
                true => members::revoke_row(
                    txn,
                    at,
                    &row,
                    true,
                    "its name was another's before the loss",
                )?,
                false if binding.is_held => members::doubt(txn, at, &row, Doubt::Carried)?,
                false => {
                    txn.put_member(Some(&row), &MemberRow { holds_name: false, ..row.clone() })?
                }
            }
        }
        let introduction = if is_kept { own } else { theirs };
        txn.authority_mut(at.now)?.bind(Binding { since, ..binding }, introduction);
        if let Some(it) = introduction.filter(|it| it.relation != Relation::Parent && !is_kept) {
            recall::region(txn, at, &name, it, shown)?;
        }
    }
    federation::keep_one_parent(txn, at)
}

/// Lets the nodes that hold `shown` go on, though what it says cannot be taken in.
fn start_afresh(txn: &mut Txn, at: &Inputs, shown: &Statement) -> Result<(), LedgerError> {
    let before = txn.authority()?;
    let says_stolen = shown.facts().disowns_more_than(before.facts());
    txn.authority_mut(at.now)?.disown_cas_before_restore(&at.config.ca, at.now)?;
    tokens::replace_all(txn, at.now)?;
    let detail =
        "a restore under a former key file was lost; the older CAs and the secrets are ended";
    tracing::warn!("{detail}");
    txn.audit(&AuditEntry::new(at.now, AuditEvent::HistoryLost, detail))?;
    if says_stolen { doubts::doubt_the_recalled(txn, at, &before, None) } else { Ok(()) }
}
