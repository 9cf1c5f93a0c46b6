//! What a controller's own statement says about other regions, and what it learns from them.

use std::cmp::Reverse;

use super::{Inputs, JoinRequest, members, services, tokens};
use crate::{
    identity::{HostPort, KeyId, Label, Role, Text, Tier, Time},
    join::Accepted,
    ledger::{AuditEntry, AuditEvent, Decision, LedgerError, MemberRow, Notes, Standing, Txn},
    state::{NodeState, Parent, StateChange},
    trust::{Bundle, Held},
    wire::{Introduction, Refusal, Relation, SecretTag, StatementBody},
};

/// A global that has just admitted this controller, and that the controller's statement lacks.
#[derive(Clone)]
pub struct NewParent {
    name: Label,
    root: KeyId,
    key: KeyId,
    controller: Label,
    address: HostPort,
}

impl NewParent {
    /// `None` for a return to a parent that is known.
    pub fn of(accepted: &Accepted, state: &NodeState) -> Option<Self> {
        let (joined, home) = (&accepted.joined, state.home()?);
        let name = joined.parent.region.clone();
        let known =
            || state.parent(&name).filter(|it| !it.is_introduced_by(home)).map(|it| it.root);
        let root = joined.grant.as_ref().map(|it| it.statement.root()).or_else(known)?;
        Some(Self {
            name,
            root,
            key: accepted.parent_key,
            controller: joined.parent.name.clone(),
            address: joined.address.clone(),
        })
    }

    /// Binds its name: as this region's parent, or this global's peer.
    pub fn adopt(&self, txn: &mut Txn, at: &Inputs) -> Decision<(), Refusal> {
        let (name, root, dialled) =
            (&self.name, self.root, Some((self.controller.clone(), self.address.clone())));
        if at.config.role == Role::Region {
            let introduction = Introduction { root, relation: Relation::Parent };
            if txn.authority()?.body().introductions.get(name) != Some(&introduction) {
                // A region has one parent. A join that was cut short may have left another.
                for former in txn.authority()?.body().introductions.keys() {
                    txn.authority_mut(at.now)?.introduce(former, None, None, at.now);
                }
                let authority = txn.authority_mut(at.now)?;
                authority.introduce(name, Some(introduction), dialled, at.now);
                authority.left_at = None;
            }
            return Ok(Ok(()));
        }
        if !region_name_is_free(txn, at, name, root)? {
            return Ok(Err(Refusal::RegionTaken(name.clone())));
        }
        // Peers are equals, so each has a row for the other.
        let before = txn.region_with_root(root)?;
        let row = before.clone().map_or_else(
            || self.new_peer(txn, at),
            |row| Ok(MemberRow { holds_name: true, ..row }),
        )?;
        txn.put_member(before.as_ref(), &row)?;
        match row.standing {
            Standing::Approved => introduce(txn, &row, dialled, at.now).map(Ok),
            _ => Ok(Err(Refusal::Pending(name.clone()))),
        }
    }

    /// It has proved the secret, as any joiner does.
    fn new_peer(&self, txn: &mut Txn, at: &Inputs) -> Result<MemberRow, LedgerError> {
        let secret = tokens::standing_id(txn, &at.config, Tier::Global);
        let (standing, event) =
            match secret.map(|id| tokens::is_suspended(txn, &at.config, id)).transpose()? {
                Some(true) => (Standing::Pending, AuditEvent::Pending),
                _ => (Standing::Approved, AuditEvent::Joined),
            };
        let authority = txn.authority()?;
        let id = if txn.member(self.key)?.is_some() { self.root } else { self.key };
        let new = MemberRow::new(
            id,
            self.name.clone(),
            Tier::Global,
            Some(self.root),
            Text::new(&self.address),
            at.now,
        );
        let row = MemberRow {
            secret,
            standing,
            notes: Notes {
                era: authority.era(),
                admitted_by: authority.facts().standing_secret(Tier::Global).map(|it| it.tag),
                ..Notes::default()
            },
            ..new
        };
        txn.audit(&AuditEntry::new(at.now, event, "global, as a peer").about(&row)).map(|()| row)
    }
}

/// Stops vouching for every parent that the node has left, or that has revoked it. Cut off from
/// its global, a region would never hear of a revocation elsewhere again.
pub fn disown_former_parents(txn: &mut Txn, at: &Inputs) -> Result<(), LedgerError> {
    if at.state.is_leaving_parents {
        txn.authority_mut(at.now)?.left_at = Some(at.now);
    }
    for (name, introduction) in &txn.authority()?.body().introductions {
        match at.state.parent(name) {
            Some(parent) if parent.has_revoked_us => heed_dismissal(txn, at, name)?,
            None if at.state.is_leaving_parents && introduction.relation == Relation::Parent => {
                let_go(txn, at, name)?
            }
            // A peer stays a member, and may dial this one.
            None if at.state.is_leaving_parents => {
                txn.authority_mut(at.now)?.introduce(name, Some(*introduction), None, at.now)
            }
            _ => {}
        }
    }
    Ok(())
}

/// A withdrawal holds across the mesh, so the peers that dial this global may never do so again,
/// and could not tell it. One that does is introduced anew.
pub fn heed_dismissal(txn: &mut Txn, at: &Inputs, by: &Label) -> Result<(), LedgerError> {
    let own = txn.authority()?.statement().clone();
    let callers = own
        .introduced()
        .filter(|(name, it)| it.relation == Relation::Peer && at.state.parent(name).is_none());
    callers.map(|(name, _)| name).chain([by]).try_for_each(|name| let_go(txn, at, name))
}

/// Stops vouching for a region, without revoking it.
fn let_go(txn: &mut Txn, at: &Inputs, name: &Label) -> Result<(), LedgerError> {
    if txn.authority()?.body().introductions.contains_key(name) {
        txn.authority_mut(at.now)?.introduce(name, None, None, at.now);
    }
    Ok(())
}

/// Of several parents that lost history has brought together, the last stays, unless the operator has had it leave since.
pub(super) fn keep_one_parent(txn: &mut Txn, at: &Inputs) -> Result<(), LedgerError> {
    let authority = txn.authority()?;
    let parents =
        authority.body().introductions.iter().filter(|(_, it)| it.relation == Relation::Parent);
    let mut names: Vec<_> = parents.map(|(name, _)| name).collect();
    let since = |name: &Label| authority.facts().binding(name).map(|it| it.since);
    names.sort_by_key(|name| Reverse(since(name)));
    let stays = names.first().is_some_and(|name| since(name) >= authority.left_at);
    names.into_iter().skip(stays.into()).try_for_each(|name| let_go(txn, at, name))
}

/// Lets go of the regions whose own statement names another global.
pub(super) fn let_go_of_moved(txn: &mut Txn, at: &Inputs) -> Result<(), LedgerError> {
    let (Some(bundle), own) = (&at.state.bundle, txn.authority()?.statement().clone()) else {
        return Ok(());
    };
    for (name, introduction) in own.introduced().filter(|(_, it)| it.relation == Relation::Child) {
        if let Some(Held { statement, .. }) = bundle.last_known(name, introduction.root)
            && let Some(parent) = statement.parent().filter(|it| **it != own.region)
            && let Some(row) = txn.holder_of(name)?
            // Of one that it has lost and not met since, a backup may hold a statement from before it came.
            && (!row.is_unmet_region()
                || own.facts().binding(name).is_none_or(|it| it.since < statement.issued_at))
        {
            let_go(txn, at, name)?;
            txn.put_member(Some(&row), &MemberRow { holds_name: false, ..row.clone() })?;
            txn.audit(
                &AuditEntry::new(
                    at.now,
                    AuditEvent::Forgotten,
                    format!("it has moved to {parent}"),
                )
                .about(&row),
            )?;
        }
    }
    Ok(())
}

/// Suspends each standing secret that another region has too, and has suspended. Between globals
/// a rotation counts as well. Only a holder of the secret can have made its tag.
pub(super) fn follow_suspensions(txn: &mut Txn, at: &Inputs) -> Result<(), LedgerError> {
    let seals: Vec<_> = Tier::WITH_SECRET
        .into_iter()
        .filter_map(|tier| tokens::standing_seal(txn, &at.config, tier))
        .collect();
    for other in at.state.bundle.iter().flat_map(|it| it.regions().skip(1)).map(|it| &it.statement)
    {
        let closed = other
            .facts()
            .secrets
            .iter()
            .filter(|it| it.is_suspended || (it.is_ended && it.tier != Tier::Agent));
        let closed: Vec<_> = closed.map(|it| it.tag).collect();
        for seal in seals.iter().filter(|it| {
            !closed.is_empty() && closed.contains(&SecretTag::of(it.key(), it.tier(), other.root()))
        }) {
            tokens::suspend(
                txn,
                at,
                seal.id(),
                &format!("{} has it too, and has suspended or replaced it", other.region),
            )?;
        }
    }
    Ok(())
}

/// Whether the caller was checked just before a later controller of its region came. It would get that one's key barred.
pub(super) fn is_overtaken(request: &JoinRequest, row: &MemberRow) -> bool {
    row.notes.fresh_start != request.fresh_start()
        && request.statement().is_some_and(|it| Some(it.rank()) < row.notes.rank)
}

/// Gives a region's row the key that its controller has now. The former one may be stolen, so
/// it is barred, and what was issued to it is revoked.
pub(super) fn follow_controller_key(
    txn: &mut Txn,
    at: &Inputs,
    request: &JoinRequest,
    before: MemberRow,
) -> Result<MemberRow, LedgerError> {
    let (Some(statement), id) = (request.statement(), request.key.id()) else { return Ok(before) };
    let has_fresh_start = before.notes.fresh_start != request.fresh_start();
    let is_unknown = before.is_unmet_region();
    if !(has_fresh_start || is_unknown || request.application.replaces == Some(before.id)) {
        return Ok(before);
    }
    let mut row = MemberRow { id, ..before.clone() };
    row.notes.fresh_start = request.fresh_start();
    row.notes.rank = Some(statement.rank());
    if before.id != id {
        row.leaves.iter_mut().for_each(|leaf| leaf.holder = leaf.holder.or(Some(before.id)));
        txn.change_member_id(before.id, id)?;
        if !is_unknown {
            txn.authority_mut(at.now)?.revoke_key(before.id, false, at.now);
            txn.bar_key(before.id, None, at.now)?;
        }
        txn.authority_mut(at.now)?.revoke_leaves(&at.config.ca, &before.terms(), at.now)?;
    }
    // The upgrade of direct trust disowns a key too, but suspends nothing.
    let was_copied =
        statement.facts().believed_from.is_some_and(|it| Some(it.key) == request.fresh_start());
    if let Some(secret) = row.secret.filter(|_| {
        has_fresh_start && was_copied && statement.facts().secrets.iter().any(|it| it.is_suspended)
    }) {
        tokens::suspend(
            txn,
            at,
            secret,
            &format!("the disk of {} may have been copied", row.name),
        )?;
    }
    txn.put_member(Some(&MemberRow { id, ..before }), &row).map(|()| row)
}

/// Adds this replica's parents to those of the region, and returns them all.
pub fn share_parents(txn: &mut Txn, state: &NodeState) -> Result<StateChange, LedgerError> {
    let (authority, stored) =
        (txn.authority()?, txn.document::<Vec<Parent>>("parents")?.unwrap_or_default());
    let new = state
        .parents
        .iter()
        .filter(|own| own.joined_with.is_some() && stored.iter().all(|it| it.root != own.root));
    let all = stored.iter().chain(new).filter(|it| it.is_introduced_by(authority.statement()));
    let all: Vec<_> = all.map(|it| it.for_another_controller()).collect();
    if all != stored {
        txn.put_document("parents", &all)?;
    }
    Ok(StateChange::SharedParents(all))
}

/// Whether neither this global nor any that it knows has bound the name to another lineage.
pub(super) fn region_name_is_free(
    txn: &mut Txn,
    at: &Inputs,
    name: &Label,
    root: KeyId,
) -> Result<bool, LedgerError> {
    let authority = txn.authority()?;
    let globals = at.state.bundle.as_ref().map(Bundle::other_globals).unwrap_or_default();
    let is_named = |held: &&Held| held.statement.region == *name && held.statement.root() != root;
    let objects = |it: &StatementBody| {
        it.introductions.get(name).is_some_and(|it| it.root != root) || it.revoked.contains(&root)
    };
    Ok(!globals.iter().any(|held| is_named(held) || objects(&held.statement))
        && !objects(authority.body())
        && txn.controller(name).is_none()
        && services::owner_of(&authority, name).is_none()
        && name != at.config.region()
        && members::with_id(txn, name)?.is_none_or(|other| other.root == Some(root))
        && txn.holder_of(name)?.is_none_or(|holder| holder.root == Some(root)))
}

/// Publishes the binding of an approved region's name, if that is not done yet.
pub(super) fn introduce(
    txn: &mut Txn,
    row: &MemberRow,
    dialled: Option<(Label, HostPort)>,
    now: Time,
) -> Result<(), LedgerError> {
    let Some(root) = row.root else { return Ok(()) };
    let relation = if row.tier == Tier::Global { Relation::Peer } else { Relation::Child };
    let introduction = Some(Introduction { root, relation });
    if txn.authority()?.introduction(&row.name) != introduction {
        txn.authority_mut(now)?.introduce(&row.name, introduction, dialled, now);
    }
    Ok(())
}
