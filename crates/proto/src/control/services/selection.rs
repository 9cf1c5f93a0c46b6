//! Services that go by labels. The statement names each holder, so it changes when one comes or goes.

use super::{MAX_HOLDERS, ServiceRequest, audit, live_holders, replace};
use crate::{
    control::{Inputs, NamingError, OperatorError, labels},
    identity::Label,
    ledger::{AuditEvent, Decision, LedgerError, MemberRow, Txn},
    wire::{MAX_HELD, ServiceHolder, ServiceTerms},
};

const TOO_MANY: NamingError = NamingError::TooMany(MAX_HOLDERS, "members for a service");

fn add(terms: &mut ServiceTerms, holder: ServiceHolder) {
    if !terms.holders.iter().any(|it| it.is_same(&holder)) {
        terms.selected.extend(holder.id);
        terms.holders.push(holder);
    }
}

fn holder(row: &MemberRow) -> ServiceHolder {
    ServiceHolder { name: row.name.clone(), id: Some(row.id) }
}

/// Adds to the holders that are named those that have the labels.
pub(super) fn fill(
    txn: &mut Txn,
    terms: &mut ServiceTerms,
    before: &ServiceTerms,
    request: &ServiceRequest,
) -> Decision<(), OperatorError> {
    if terms.labels.is_empty() {
        return Ok(if terms.holders.is_empty() {
            Err(NamingError::NoHolder.into())
        } else {
            Ok(())
        });
    }
    // After a loss, one may have yet to return.
    let former =
        if before.labels == terms.labels { live_holders(txn, before)? } else { Vec::new() };
    for former in former {
        if let Some(id) = former.id.filter(|id| before.selected.contains(id))
            && txn.member(id)?.is_none()
        {
            add(terms, former);
        }
    }
    for row in labels::select(txn, &terms.labels)? {
        if request.remove.contains(&row.name) {
            return Ok(Err(NamingError::HeldByLabel(row.name).into()));
        }
        add(terms, holder(&row));
        if terms.holders.len() > MAX_HOLDERS {
            return Ok(Err(TOO_MANY.into()));
        }
    }
    Ok(Ok(()))
}

/// The services that would change, were the member as in `row`.
fn changes(txn: &mut Txn, row: &MemberRow) -> Result<Vec<(Label, ServiceTerms)>, LedgerError> {
    let (authority, own, mut changes) = (txn.authority()?, holder(row), Vec::new());
    for (service, old) in
        authority.facts().naming.services().filter(|(_, it)| !it.labels.is_empty())
    {
        let is_due = labels::is_selected(row, &old.labels);
        let is_right = if is_due {
            old.holders.iter().any(|it| it.is_same(&own))
        } else {
            !old.selected.contains(&row.id)
        };
        if is_right {
            continue;
        }
        let mut terms = ServiceTerms { holders: live_holders(txn, old)?, ..old.clone() };
        terms.holders.retain(|it| !it.is_same(&own));
        terms.selected.retain(|id| terms.holders.iter().any(|it| it.id == Some(*id)));
        if is_due {
            add(&mut terms, own.clone());
        }
        changes.push((service.name.clone(), terms));
    }
    Ok(changes)
}

/// Whether the member can have every service that its labels give it.
pub fn check_room_for(txn: &mut Txn, row: &MemberRow) -> Decision<(), OperatorError> {
    let changes = changes(txn, row)?;
    let (gained, held) = (
        changes.iter().filter(|(_, it)| it.selected.contains(&row.id)).count(),
        txn.authority()?.facts().naming.held_by(&holder(row)).len(),
    );
    Ok(if changes.iter().any(|(_, it)| it.holders.len() > MAX_HOLDERS) {
        Err(TOO_MANY.into())
    } else if held + gained > MAX_HELD + (changes.len() - gained) {
        Err(NamingError::TooMany(MAX_HELD, "services for a member").into())
    } else {
        Ok(())
    })
}

/// Gives a member the services of its labels, and takes those of the labels that it has lost.
pub fn follow_labels(txn: &mut Txn, at: &Inputs, row: &MemberRow) -> Result<(), LedgerError> {
    // A join is not refused for that.
    if let Err(fault) = check_room_for(txn, row)? {
        return audit(
            txn,
            AuditEvent::Refused,
            &row.name,
            &format!("the services of its labels: {fault}"),
            at.now,
        );
    }
    for (name, terms) in changes(txn, row)? {
        let verb = if terms.selected.contains(&row.id) { "gets" } else { "loses" };
        let version = txn.authority()?.next_version(&name, Some(terms), at.now);
        replace(txn, at, version)?;
        audit(
            txn,
            AuditEvent::ServiceUpdated,
            &name,
            &format!("{} {verb} it by its labels", row.name),
            at.now,
        )?;
    }
    Ok(())
}
