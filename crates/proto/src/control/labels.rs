//! Labelling members, and finding them by their labels.

use super::{Inputs, OperatorError, services};
use crate::{
    identity::{FullName, Label, LabelChange, Labels, Tier},
    ledger::{AuditEntry, AuditEvent, Decision, LedgerError, MemberRow, Standing, Txn},
    mail::accepting,
};

/// Returns the member's labels as they are now.
pub fn change(
    txn: &mut Txn,
    at: &Inputs,
    name: &Label,
    changes: &[LabelChange],
) -> Decision<Labels, OperatorError> {
    let before = check!(txn.holder_of(name)?.ok_or_else(|| OperatorError::NoMember(name.clone())));
    let mut row = before.clone();
    row.notes.labels = check!(before.notes.labels.with(changes));
    // After a loss its voucher may yet bring labels that the ledger lacks, unless these are later.
    if row == before && txn.authority()?.loss().is_none() {
        return services::follow_labels(txn, at, &row).map(|()| Ok(row.notes.labels));
    }
    check!(services::check_room_for(txn, &row)?);
    row.notes.labelled_at = Some(at.now);
    txn.put_member(Some(&before), &row)?;
    let words: Vec<_> = changes.iter().map(ToString::to_string).collect();
    txn.audit(&AuditEntry::new(at.now, AuditEvent::Labelled, words.join(" ")).about(&row))?;
    services::follow_labels(txn, at, &row).map(|()| Ok(row.notes.labels))
}

pub(super) fn is_selected(row: &MemberRow, labels: &Labels) -> bool {
    row.tier == Tier::Agent
        && row.standing == Standing::Approved
        && row.holds_name
        && row.notes.labels.include(labels)
}

/// The agents that have these labels, in name order. It reads every row.
pub(super) fn select(txn: &mut Txn, labels: &Labels) -> Result<Vec<MemberRow>, LedgerError> {
    let mut rows = txn.approved_members()?;
    rows.retain(|it| is_selected(it, labels));
    rows.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(rows)
}

/// The recipients of a group message, each with whether it takes the asker's messages.
pub fn group(
    txn: &mut Txn,
    at: &Inputs,
    labels: &Labels,
) -> Decision<Vec<(FullName, bool)>, OperatorError> {
    let (region, mut names) = (at.config.region(), Vec::new());
    let sender = txn.actor().cloned().unwrap_or_else(|| at.config.ca.identity.full_name());
    for row in select(txn, labels)? {
        let name = FullName { node: row.name, region: region.clone() };
        if name != sender {
            names.push((name, accepting::accepts(txn, region, &row.notes.accept_from, &sender)?));
        }
    }
    if !names.is_empty() {
        let group = if labels.is_empty() { "all".into() } else { labels.to_string() };
        txn.audit(&AuditEntry::new(
            at.now,
            AuditEvent::GroupAddressed,
            format!("{group}: {} agents", names.len()),
        ))?;
    }
    Ok(Ok(names))
}
