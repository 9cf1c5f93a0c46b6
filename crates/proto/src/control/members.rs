//! Approving and revoking members, and rotating the CA.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Inputs, OperatorError, federation::introduce, tokens};
use crate::{
    identity::{KeyId, Label, Text, Tier, Time, TrustMode},
    ledger::{AuditEntry, AuditEvent, Decision, IssuedLeaf, LedgerError, MemberRow, Standing, Txn},
    trust::CaConfig,
    wire::{Member, MemberState, Revocation},
};

/// Whom to revoke.
#[derive(Clone, Debug)]
pub enum Selector {
    /// An agent, by name or id. One that took over the name within `spare_newer_than` is left alone.
    Agent {
        name: Label,
        spare_newer_than: Option<Duration>,
    },
    Region(Label),
}

/// What came of `ca rotate`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rotation {
    /// The number of the new CA.
    pub ca: usize,
    /// When it starts to sign for members.
    pub signs_from: Time,
}

/// Bars a member's key, and for a region its whole lineage.
pub(super) fn revoke_row(
    txn: &mut Txn,
    ca_config: &CaConfig,
    before: &MemberRow,
    free_name: bool,
    why: &str,
    now: Time,
) -> Result<(), LedgerError> {
    let row = MemberRow {
        standing: Standing::Revoked,
        holds_name: before.holds_name && !free_name,
        ..before.clone()
    };
    if row == *before {
        return Ok(());
    }
    let (mut authority, leaves) = (txn.authority()?, row.terms());
    if before.standing != Standing::Revoked {
        let keys: Vec<_> =
            [Some(row.id), row.root].into_iter().flatten().map(|key| (key, &leaves[..])).collect();
        txn.set_authority(authority.revoke(ca_config, &keys, now)?)?;
        authority = txn.authority()?;
    }
    if row.root.is_some() {
        txn.remove_orders_for(&row.name)?;
        if free_name {
            txn.set_authority(authority.introduce(ca_config, &row.name, None, now)?)?;
        }
    }
    txn.put_member(Some(before), &row)?;
    let event = if free_name { AuditEvent::Forgotten } else { AuditEvent::Revoked };
    txn.audit(&AuditEntry::new(now, event, why).about(&row))
}

fn select(
    txn: &mut Txn,
    ca_config: &CaConfig,
    selector: &Selector,
    now: Time,
) -> Decision<MemberRow, OperatorError> {
    let (Selector::Agent { name, .. } | Selector::Region(name)) = selector;
    if let (Some(replica), Selector::Agent { spare_newer_than: None, .. }) =
        (txn.controller(name).cloned(), selector)
        && replica.id != ca_config.key.id()
    {
        // Another controller of this region is revoked through a row, like any other key.
        let leaves = replica
            .leaves
            .iter()
            .map(|&terms| IssuedLeaf { terms, holder: None, key: None, pinned: None })
            .collect();
        let row = MemberRow {
            holds_name: false,
            leaves,
            ..MemberRow::new(replica.id, replica.name, Tier::Agent, None, Default::default(), now)
        };
        txn.put_controller(name, None)?;
        return txn.put_member(None, &row).map(|()| Ok(row));
    }
    let by_id = name.as_str().parse::<KeyId>().ok().map(|id| txn.member(id)).transpose()?.flatten();
    let row = match by_id.or(txn.holder_of(name)?) {
        Some(row) => Some(row),
        None => txn.lapsed_from(name)?.pop(),
    };
    Ok(match (row, selector) {
        (Some(row), Selector::Agent { .. }) if row.tier != Tier::Agent => {
            Err(OperatorError::IsRegion(name.clone()))
        }
        (Some(row), Selector::Agent { spare_newer_than: Some(age), .. })
            if row.joined_at <= now
                && txn.clock().elapsed(now, row.joined_at) <= *age
                && txn.has_changed_hands(name)? =>
        {
            Err(OperatorError::JoinedSince(name.clone()))
        }
        (Some(row), Selector::Region(_)) if row.tier == Tier::Agent => {
            Err(OperatorError::IsAgent(name.clone()))
        }
        (Some(row), _) => Ok(row),
        // A restored global can know a region from its own statement before that has returned.
        (None, Selector::Region(_)) if let Some(it) = txn.authority()?.introduction(name) => {
            let row = MemberRow::new(
                it.root,
                name.clone(),
                Tier::Region,
                Some(it.root),
                Default::default(),
                now,
            );
            txn.put_member(None, &row)?;
            Ok(row)
        }
        (None, Selector::Region(_)) => Err(OperatorError::NoRegion(name.clone())),
        (None, Selector::Agent { spare_newer_than: Some(_), .. })
            if txn.authority()?.was_restored() =>
        {
            txn.bar_name(name)?;
            Err(OperatorError::BarredIfItReturns(name.clone()))
        }
        (None, Selector::Agent { .. }) => Err(OperatorError::NoMember(name.clone())),
    })
}

/// With `free_name`, another node may take the name. `why` is for the audit log.
pub fn revoke(
    txn: &mut Txn,
    at: &Inputs,
    selector: &Selector,
    free_name: bool,
    why: &str,
) -> Decision<Revocation, OperatorError> {
    let row = match select(txn, &at.config.ca, selector, at.now)? {
        Ok(row) => row,
        Err(error) => return Ok(Err(error)),
    };
    revoke_row(txn, &at.config.ca, &row, free_name, why, at.now)?;
    let limits = row.secret.map(|id| tokens::limits(txn, &at.config, id, at.now)).transpose()?;
    Ok(Ok(Revocation { id: row.id, secret_is_live: limits.is_some_and(|it| it.is_ok()) }))
}

/// Returns the id of the key that is now a member, and whether it was waiting.
pub fn approve(txn: &mut Txn, at: &Inputs, name: &Label) -> Decision<(KeyId, bool), OperatorError> {
    let Some(before) = txn.holder_of(name)? else {
        return Ok(Err(OperatorError::NoMember(name.clone())));
    };
    if before.standing == Standing::Revoked {
        return Ok(Err(OperatorError::RevokedForGood(name.clone())));
    }
    let row = MemberRow { standing: Standing::Approved, ..before.clone() };
    if row != before {
        txn.put_member(Some(&before), &row)?;
        introduce(txn, &at.config.ca, &row, at.now)?;
        txn.audit(&AuditEntry::new(at.now, AuditEvent::Approved, row.tier).about(&row))?;
    }
    Ok(Ok((row.id, row != before)))
}

pub fn rotate_ca(txn: &mut Txn, at: &Inputs, at_once: bool) -> Decision<Rotation, OperatorError> {
    if at.config.ca.trust == TrustMode::Direct {
        return Ok(Err(OperatorError::NoCa));
    }
    let authority = txn.authority()?.rotate(&at.config.ca, at_once, at.now)?;
    let rotation = Rotation {
        ca: authority.newest_ca(),
        signs_from: authority.newest_issues_from().unwrap_or(at.now),
    };
    txn.set_authority(authority)?;
    let detail = format!("CA {}, by the operator, signs from {}", rotation.ca, rotation.signs_from);
    txn.audit(&AuditEntry::new(at.now, AuditEvent::CaRotated, detail))?;
    Ok(Ok(rotation))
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
    Member {
        state: match row.standing {
            Standing::Pending => MemberState::Pending,
            Standing::Revoked => MemberState::Revoked,
            Standing::Approved if link.is_some() => MemberState::Online,
            Standing::Approved => MemberState::Offline,
        },
        last_seen: if link.is_some() { at.now } else { row.last_seen }.whole_seconds(),
        not_after: row.leaves.last().map(|leaf| leaf.terms.not_after),
        latency_ms: link.as_ref().and_then(|(_, latency)| *latency),
        address: link.map_or(row.address, |(address, _)| address),
        name: row.name,
        region: at.config.region().clone(),
        tier: row.tier,
        id: row.id,
    }
}
