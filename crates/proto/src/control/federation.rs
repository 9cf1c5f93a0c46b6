//! What a controller's own statement says about other regions, and what it learns from them.

use std::collections::BTreeMap;

use super::Inputs;
use crate::{
    identity::{KeyId, Label, Role, Text, Tier, Time},
    join::Accepted,
    ledger::{AuditEntry, AuditEvent, Decision, LedgerError, MemberRow, Standing, Txn},
    state::{NodeState, Parent, StateChange},
    trust::{Bundle, CaConfig, Statement},
    wire::{Introduction, Refusal, Relation},
};

/// Takes in a statement that this region once signed, if the ledger has lost any of it.
pub fn absorb(txn: &mut Txn, at: &Inputs, shown: &Statement) -> Result<(), LedgerError> {
    let (authority, mut rows) = (txn.authority()?, BTreeMap::new());
    for key in shown.revoked.difference(&authority.statement().revoked) {
        rows.extend(txn.member(*key)?.map(|row| (*key, row)));
    }
    let leaves = |key| rows.get(&key).map(MemberRow::terms).unwrap_or_default();
    let Some(merged) = authority.absorb(&at.config.ca, shown, leaves, at.now)? else {
        return Ok(());
    };
    for (name, introduction) in &merged.statement().introductions {
        let displaced = txn
            .holder_of(name)?
            .filter(|row| row.root.is_some_and(|root| root != introduction.root));
        rows.extend(displaced.map(|row| (row.id, row)));
    }
    for before in rows.values() {
        let is_rebound =
            merged.introduction(&before.name).is_some_and(|it| Some(it.root) != before.root);
        let row = MemberRow {
            standing: Standing::Revoked,
            holds_name: before.holds_name && !is_rebound,
            ..before.clone()
        };
        txn.put_member(Some(before), &row)?;
        txn.audit(&AuditEntry::new(at.now, AuditEvent::Revoked, "before the restore").about(&row))?;
    }
    txn.set_authority(merged)
}

/// A global that has just admitted this controller for the first time.
#[derive(Clone)]
pub struct NewParent {
    name: Label,
    root: KeyId,
    key: KeyId,
    address: Text,
}

impl NewParent {
    /// `None` for a return to a parent that is known.
    pub fn of(accepted: &Accepted) -> Option<Self> {
        let (_, statement, _) = accepted.joined.grant.as_ref()?;
        Some(Self {
            name: statement.region.clone(),
            root: statement.root(),
            key: accepted.parent_key,
            address: Text::new(accepted.address()),
        })
    }

    /// Binds its name: as this region's parent, or this global's peer.
    pub fn adopt(&self, txn: &mut Txn, at: &Inputs) -> Decision<(), Refusal> {
        let (Self { name, root, key, address }, ca, now) = (self, &at.config.ca, at.now);
        if at.config.role == Role::Region {
            let (authority, introduction) =
                (txn.authority()?, Introduction { root: *root, relation: Relation::Parent });
            if authority.statement().introductions.get(name) != Some(&introduction) {
                // A region has one parent. A join that was cut short may have left another.
                for former in authority.statement().introductions.keys() {
                    txn.set_authority(txn.authority()?.introduce(ca, former, None, now)?)?;
                }
                txn.set_authority(txn.authority()?.introduce(
                    ca,
                    name,
                    Some(introduction),
                    now,
                )?)?;
            }
        } else if !region_name_is_free(txn, ca, at.state.bundle.as_ref(), name, *root)? {
            return Ok(Err(Refusal::RegionTaken(name.clone())));
        } else if txn.holder_of(name)?.is_none() && txn.member(*key)?.is_none() {
            // Peers are equals, so each has a row for the other.
            let row =
                MemberRow::new(*key, name.clone(), Tier::Global, Some(*root), address.clone(), now);
            txn.put_member(None, &row)?;
            txn.audit(&AuditEntry::new(now, AuditEvent::Joined, "global, as a peer").about(&row))?;
            introduce(txn, ca, &row, now)?;
        }
        Ok(Ok(()))
    }
}

/// Stops vouching for every parent that the node has left, or that has revoked it. Cut off from
/// its global, a region would never hear of a revocation elsewhere again.
pub fn disown_former_parents(txn: &mut Txn, at: &Inputs) -> Result<(), LedgerError> {
    let is_former = |name: &Label| {
        at.state.parent(name).map_or(at.state.is_leaving_parents, |parent| parent.has_revoked_us)
    };
    for (name, introduction) in &txn.authority()?.statement().introductions {
        if introduction.relation == Relation::Parent && is_former(name) {
            txn.set_authority(txn.authority()?.introduce(&at.config.ca, name, None, at.now)?)?;
        }
    }
    Ok(())
}

/// Adds this replica's parents to those of the region, and returns them all.
pub fn share_parents(txn: &mut Txn, state: &NodeState) -> Result<StateChange, LedgerError> {
    let (authority, stored) =
        (txn.authority()?, txn.document::<Vec<Parent>>("parents")?.unwrap_or_default());
    let new = state.parents.iter().filter(|own| stored.iter().all(|it| it.root != own.root));
    let all = stored.iter().chain(new).filter(|it| it.is_introduced_by(authority.statement()));
    let all: Vec<_> =
        all.map(|it| Parent { membership: None, has_revoked_us: false, ..it.clone() }).collect();
    if all != stored {
        txn.put_document("parents", &all)?;
    }
    Ok(StateChange::SharedParents(all))
}

/// Whether neither this global nor any that it knows has bound the name to another lineage.
pub(super) fn region_name_is_free(
    txn: &mut Txn,
    ca_config: &CaConfig,
    bundle: Option<&Bundle>,
    name: &Label,
    root: KeyId,
) -> Result<bool, LedgerError> {
    let authority = txn.authority()?;
    let globals = bundle.map(Bundle::other_globals).unwrap_or_default();
    let statements = globals.iter().map(|held| &held.statement).chain([authority.statement()]);
    let mut objections = statements.map(|it| {
        let bound = if it.region == *name {
            Some(it.root())
        } else {
            it.introductions.get(name).map(|it| it.root)
        };
        bound.is_some_and(|bound| bound != root) || it.revoked.contains(&root)
    });
    Ok(!objections.any(|objects| objects)
        && txn.controller(name).is_none()
        && *name != ca_config.identity.region
        && txn.holder_of(name)?.is_none_or(|holder| holder.root == Some(root)))
}

/// Publishes the binding of an approved region's name, if that is not done yet.
pub(super) fn introduce(
    txn: &mut Txn,
    ca_config: &CaConfig,
    row: &MemberRow,
    now: Time,
) -> Result<(), LedgerError> {
    let Some(root) = row.root else { return Ok(()) };
    let relation = if row.tier == Tier::Global { Relation::Peer } else { Relation::Child };
    let (authority, introduction) = (txn.authority()?, Some(Introduction { root, relation }));
    if authority.introduction(&row.name) != introduction {
        txn.set_authority(authority.introduce(ca_config, &row.name, introduction, now)?)?;
    }
    Ok(())
}
