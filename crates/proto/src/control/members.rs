//! Approving, holding and revoking members.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Inputs, OperatorError, aged, catching_up, doubts, federation::introduce, inventory, operators,
    rotation, services, tokens,
};
use crate::{
    identity::{KeyId, Label, OperatorRole, Role, Text, Tier, Time},
    ledger::{
        AuditEntry, AuditEvent, ControllerRow, Decision, Doubt, IssuedLeaf, LedgerError, MemberRow,
        Notes, Standing, Txn,
    },
    trust::Authority,
    wire::{Member, MemberState, Revocation},
};

/// Whom to revoke.
#[derive(Clone, Debug)]
pub enum Selector {
    /// An agent by name or id, or a replica by name.
    Agent(Label),
    /// By order of the global, which reaches agents only. One that took over the name within `age` is left alone.
    Ordered {
        name: Label,
        age: Option<Duration>,
    },
    Region(Label),
}

/// What goes with a revocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ending {
    /// As `forget`: another node may take the name. The member was not stolen, so its secret is kept.
    pub free_name: bool,
    /// As `--keep-secret`: the secret that it joined with is not suspended.
    pub keep_secret: bool,
}

/// Bars a member's key, and for a region its whole lineage.
pub(super) fn revoke_row(
    txn: &mut Txn,
    at: &Inputs,
    before: &MemberRow,
    free_name: bool,
    why: &str,
) -> Result<(), LedgerError> {
    let authority = txn.authority_mut(at.now)?;
    // Even if it is revoked already, the name may have been another's in lost history.
    authority.drop_cas_with_unlisted_leaves(&at.config.ca, at.now)?;
    match before.root {
        Some(root) => {
            authority.revoke_for_good(root);
            if free_name && before.holds_name {
                authority.introduce(&before.name, None, None, at.now);
            }
        }
        None => {
            if before.standing != Standing::Revoked || (free_name && before.holds_name) {
                let is_stolen = !free_name || before.standing == Standing::Revoked;
                match before.notes.operator.filter(|_| is_stolen) {
                    Some(_) => {
                        authority.revoke_operator(before.id, &before.name, free_name, at.now)
                    }
                    None => authority.revoke_key(before.id, free_name, at.now),
                }
            }
            txn.bar_key(before.id, Some(&before.name).filter(|_| before.holds_name), at.now)?;
        }
    }
    end_row(txn, at, before, free_name, why)
}

/// What a revocation does to the member's row and leaves.
pub(super) fn end_row(
    txn: &mut Txn,
    at: &Inputs,
    before: &MemberRow,
    free_name: bool,
    why: &str,
) -> Result<(), LedgerError> {
    let row = MemberRow {
        standing: Standing::Revoked,
        holds_name: before.holds_name && !free_name,
        ..before.clone()
    };
    if row == *before {
        return Ok(());
    }
    txn.authority_mut(at.now)?.revoke_leaves(&at.config.ca, &row.terms(), at.now)?;
    if row.root.is_some() {
        txn.remove_orders_for(&row.name)?;
    }
    txn.put_member(Some(before), &row)?;
    catching_up::reported(txn, at, row.id)?;
    rotation::renewed(txn, at, row.id)?;
    let event = if free_name { AuditEvent::Forgotten } else { AuditEvent::Revoked };
    txn.audit(&AuditEntry::new(at.now, event, why).about(&row))
}

pub(super) fn is_from_before_loss(authority: &Authority, row: &MemberRow) -> bool {
    authority.loss().is_some_and(|loss| row.notes.era < loss.era)
}

/// Takes the certificates of a member that has no link, and has it wait for `approve`.
pub(super) fn hold(
    txn: &mut Txn,
    at: &Inputs,
    before: &MemberRow,
    why: Doubt,
) -> Result<MemberRow, LedgerError> {
    let mut row = MemberRow {
        standing: Standing::Pending,
        notes: Notes { doubt: Some(why), ..before.notes.clone() },
        ..before.clone()
    };
    // Approving it must not grant what only a thief may have written.
    if why == Doubt::Unvouched {
        (row.notes.operator, row.notes.labels) = Default::default();
    }
    let authority = txn.authority_mut(at.now)?;
    if !matches!(why, Doubt::LongAway | Doubt::ClosedSecret) {
        authority.drop_cas_with_unlisted_leaves(&at.config.ca, at.now)?;
    }
    authority.revoke_leaves(&at.config.ca, &row.terms(), at.now)?;
    if row.root.is_some() && row.holds_name {
        // Dated so that an approval in lost history still outranks it.
        let since = if why == Doubt::Unvouched { Time::default() } else { at.now };
        authority.hold_region(&row.name, since);
    }
    txn.put_member(Some(before), &row)?;
    if row.notes.operator != before.notes.operator {
        operators::disown(txn, at, row.id)?;
    }
    catching_up::reported(txn, at, row.id)?;
    txn.audit(&AuditEntry::new(at.now, AuditEvent::Pending, why).about(&row)).map(|()| row)
}

/// The same for one that may have a link.
pub(super) fn doubt(
    txn: &mut Txn,
    at: &Inputs,
    before: &MemberRow,
    why: Doubt,
) -> Result<(), LedgerError> {
    if before.standing == Standing::Approved {
        txn.authority_mut(at.now)?.recheck_members();
        hold(txn, at, before, why)?;
    }
    Ok(())
}

/// Frees a member's name and revokes its certificates. Its key stays good.
pub(super) fn take_name_from(
    txn: &mut Txn,
    at: &Inputs,
    holder: &MemberRow,
    why: &str,
) -> Result<(), LedgerError> {
    if holder.standing == Standing::Approved {
        let authority = txn.authority_mut(at.now)?;
        authority.revoke_leaves(&at.config.ca, &holder.terms(), at.now)?;
        authority.recheck_members();
    }
    txn.put_member(Some(holder), &MemberRow { holds_name: false, ..holder.clone() })?;
    txn.audit(&AuditEntry::new(at.now, AuditEvent::Forgotten, why).about(holder))
}

/// Two keys must never have live certificates for one name. So once `row` is approved, those that
/// lost its name through absence lose theirs.
pub(super) fn displace_lapsed(
    txn: &mut Txn,
    at: &Inputs,
    row: &MemberRow,
) -> Result<(), LedgerError> {
    let was_lost = row.notes.recalled_by.is_some();
    for lapsed in
        txn.lapsed_from(&row.name)?.into_iter().filter(|it| it.id != row.id && it.root.is_none())
    {
        let leaves = lapsed.terms();
        // A key that has roamed is in use elsewhere.
        if !lapsed.roams && !was_lost && leaves.iter().any(|it| it.not_after > at.now) {
            revoke_row(txn, at, &lapsed, true, "its name was taken while it was away")?;
        } else {
            let authority = txn.authority_mut(at.now)?;
            if !was_lost {
                authority.drop_cas_with_unlisted_leaves(&at.config.ca, at.now)?;
            }
            authority.revoke_leaves(&at.config.ca, &leaves, at.now)?;
        }
    }
    Ok(())
}

/// Another controller of this region is revoked through a row, like any other key.
fn row_for_replica(
    txn: &mut Txn,
    at: &Inputs,
    replica: ControllerRow,
) -> Result<MemberRow, LedgerError> {
    let leaves = replica
        .leaves
        .iter()
        .map(|&terms| IssuedLeaf { terms, holder: None, key: None, pinned: None })
        .collect();
    let new = MemberRow::new(
        replica.key.unwrap_or(replica.id),
        replica.name,
        Tier::Agent,
        None,
        Text::default(),
        at.now,
    );
    let notes = Notes { service_leaves: replica.service_leaves, ..Notes::default() };
    let row = MemberRow { holds_name: false, leaves, notes, ..new };
    let authority = txn.authority_mut(at.now)?;
    [replica.id, row.id].into_iter().for_each(|key| authority.revoke_for_good(key));
    services::take_from_controller(txn, at, &row.name)?;
    txn.put_controller(&row.name, None)?;
    txn.put_member(None, &row).map(|()| row)
}

/// The member whose id this name spells. Nobody else may take the name, or `revoke` would hit that member instead.
pub(super) fn with_id(txn: &mut Txn, name: &Label) -> Result<Option<MemberRow>, LedgerError> {
    name.as_str().parse().map_or(Ok(None), |id| txn.member(id))
}

/// `None` if the ledger has lost history, and with it perhaps the name's holder.
fn select(
    txn: &mut Txn,
    at: &Inputs,
    selector: &Selector,
) -> Decision<Option<MemberRow>, OperatorError> {
    let (Selector::Agent(name) | Selector::Ordered { name, .. } | Selector::Region(name)) =
        selector;
    match (txn.controller(name).cloned(), selector) {
        (Some(replica), Selector::Agent(_)) if Some(replica.id) != at.state.first_id() => {
            return row_for_replica(txn, at, replica).map(|row| Ok(Some(row)));
        }
        (Some(_), _) => return Ok(Err(OperatorError::IsController(name.clone()))),
        (None, _) => {}
    }
    let row = match with_id(txn, name)?.or(txn.holder_of(name)?) {
        Some(row) => Some(row),
        None => txn.lapsed_from(name)?.pop(),
    };
    let wants_region = matches!(selector, Selector::Region(_));
    Ok(match (row, selector) {
        (Some(row), _) if row.tier != Tier::Agent && !wants_region => {
            Err(OperatorError::IsRegion(name.clone()))
        }
        (Some(row), _) if row.tier == Tier::Agent && wants_region => {
            Err(OperatorError::IsAgent(name.clone()))
        }
        (Some(row), Selector::Ordered { age: Some(age), .. })
            if row.joined_at <= at.now
                && txn.clock().elapsed(at.now, row.joined_at) <= *age
                && txn.has_changed_hands(name)? =>
        {
            Err(OperatorError::JoinedSince(name.clone()))
        }
        (Some(row), _) => Ok(Some(row)),
        (None, _)
            if txn.authority()?.loss().is_some()
                && (!wants_region || at.config.role == Role::Global) =>
        {
            Ok(None)
        }
        (None, Selector::Region(_)) => Err(OperatorError::NoRegion(name.clone())),
        (None, _) => Err(OperatorError::NoMember(name.clone())),
    })
}

/// `why` is for the audit log.
pub fn revoke(
    txn: &mut Txn,
    at: &Inputs,
    selector: &Selector,
    ending: Ending,
    why: &str,
) -> Decision<Revocation, OperatorError> {
    let row = match select(txn, at, selector)? {
        Ok(row) => row,
        Err(error) => return Ok(Err(error)),
    };
    let tiers: &[Tier] = match (&row, selector) {
        (Some(row), _) => {
            revoke_row(txn, at, row, ending.free_name, why)?;
            std::slice::from_ref(&row.tier)
        }
        (None, Selector::Agent(name) | Selector::Ordered { name, .. }) => {
            revoke_lost(txn, at, name, why).map(|()| &[Tier::Agent])?
        }
        (None, Selector::Region(name)) => {
            revoke_lost(txn, at, name, why).map(|()| &[Tier::Region, Tier::Global])?
        }
    };
    // Where the ledger does not know which secret it was, it was most likely the standing one.
    let standing = tiers.iter().filter_map(|tier| tokens::standing_id(txn, &at.config, *tier));
    let secrets: Vec<_> =
        row.as_ref().and_then(|it| it.secret).map_or_else(|| standing.collect(), |id| vec![id]);
    if !ending.free_name
        && !ending.keep_secret
        && row.as_ref().is_some_and(|it| it.notes.operator == Some(OperatorRole::Admin))
    {
        operators::suspend_all_after_loss(txn, at)?;
    }
    let mut done =
        Revocation { id: row.map(|it| it.id), secret_is_live: false, secret_is_suspended: false };
    for id in secrets {
        if !ending.free_name && !ending.keep_secret {
            tokens::suspend(txn, at, id, "a member that joined with it was revoked")?;
        }
        if let Ok(limits) = tokens::limits(txn, &at.config, id, at.now)? {
            let waits = limits.is_some_and(|it| it.needs_approval)
                || tokens::is_suspended(txn, &at.config, id)?;
            (done.secret_is_live, done.secret_is_suspended) =
                (done.secret_is_live || !waits, done.secret_is_suspended || waits);
        }
    }
    operators::take_back_secrets(txn, at)?;
    Ok(Ok(done))
}

/// Revokes whoever had the name, or has it as an id, in history that the ledger has lost.
fn revoke_lost(txn: &mut Txn, at: &Inputs, name: &Label, why: &str) -> Result<(), LedgerError> {
    let authority = txn.authority_mut(at.now)?;
    authority.drop_cas_with_unlisted_leaves(&at.config.ca, at.now)?;
    if let Ok(key) = name.as_str().parse() {
        authority.revoke_key(key, false, at.now);
        txn.bar_key(key, None, at.now)?;
    } else {
        let entry = authority.revoke_name(name, at.now);
        txn.bar_name(&entry)?;
    }
    let entry =
        AuditEntry::new(at.now, AuditEvent::Revoked, format!("{why}, while the ledger lacks it"));
    txn.audit(&AuditEntry { name: Some(name.clone()), ..entry })
}

/// Returns the id of the key that is now a member, and whether it was waiting.
pub fn approve(txn: &mut Txn, at: &Inputs, name: &Label) -> Decision<(KeyId, bool), OperatorError> {
    let Some(before) = txn.holder_of(name)? else {
        return Ok(Err(OperatorError::NoMember(name.clone())));
    };
    if before.standing == Standing::Revoked {
        return Ok(Err(OperatorError::RevokedForGood(name.clone())));
    }
    let mut notes = Notes {
        era: txn.authority()?.era(),
        was_approved: true,
        admitted_by: None,
        doubt: None,
        ..before.notes.clone()
    };
    aged::note_approval(&*txn.authority()?, &mut notes, at.now);
    let (row, was_pending) = (
        MemberRow { standing: Standing::Approved, notes, ..before.clone() },
        before.standing == Standing::Pending,
    );
    if was_pending {
        txn.put_member(Some(&before), &row)?;
        doubts::note_approval(txn, at, &before)?;
        displace_lapsed(txn, at, &row)?;
        introduce(txn, &row, None, at.now)?;
        if txn.authority()?.catch_up().is_none() || before.notes.doubt.is_none() {
            services::follow_labels(txn, at, &row)?;
        }
        txn.audit(&AuditEntry::new(at.now, AuditEvent::Approved, row.tier).about(&row))?;
    }
    Ok(Ok((row.id, was_pending)))
}

/// The last `limit` entries, oldest first, of one name or of all.
pub fn audit(
    txn: &mut Txn,
    name: Option<&Label>,
    limit: u64,
) -> Decision<Vec<AuditEntry>, OperatorError> {
    if let Some(name) = name
        && txn.holder_of(name)?.is_none()
        && txn.controller(name).is_none()
        && txn.audit_tail(Some(name), 1)?.is_empty()
    {
        return Ok(Err(OperatorError::NeverHeardOf(name.clone())));
    }
    txn.audit_tail(name, limit).map(Ok)
}

/// A line of `members`. `link` is the address and latency of the member's link, if it has one.
pub fn describe(row: MemberRow, link: Option<(Text, Option<f32>)>, at: &Inputs) -> Member {
    let link = link.filter(|_| row.standing == Standing::Approved);
    let terms = row.leaves.last().map(|leaf| leaf.terms);
    let said = row.notes.problems.values().flatten().filter(|_| row.standing != Standing::Revoked);
    Member {
        overdue_at: terms
            .map(|it| (it.not_after - it.not_after.since(it.issued_at) / 4).whole_seconds()),
        operator: row.notes.operator,
        problems: inventory::bounded(said.map(Text::as_str)),
        labels: row.notes.labels,
        version: row.notes.version,
        state: match row.standing {
            Standing::Pending => MemberState::Pending,
            Standing::Revoked => MemberState::Revoked,
            Standing::Approved if link.is_some() => MemberState::Online,
            Standing::Approved => MemberState::Offline,
        },
        last_seen: if link.is_some() { at.now } else { row.last_seen }.whole_seconds(),
        not_after: terms.map(|it| it.not_after),
        latency_ms: link.as_ref().and_then(|(_, latency)| *latency),
        address: link.map_or(row.address, |(address, _)| address),
        name: row.name,
        region: at.config.region().clone(),
        tier: row.tier,
        id: row.id,
    }
}
