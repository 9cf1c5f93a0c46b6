//! `names`: what a region may sign beyond its own name, and what other regions believe it for.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Inputs, NamingError, OperatorError, orders};
use crate::{
    identity::{KeyId, Label, Pattern, Role, TrustMode},
    ledger::{AuditEntry, AuditEvent, Decision, Txn},
    trust::Authority,
    wire::{MAX_PATTERNS, Relation},
};

/// They are all in the root.
const MAX_PERMITS: usize = 1000;

/// One line of `names list`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NameInfo {
    /// The region that may sign it.
    pub region: Label,
    /// A DNS suffix or an address range.
    pub pattern: Pattern,
    /// Whether that region has allowed it, as far as is known here.
    pub allowed: bool,
    /// Whether other regions believe it.
    pub granted: bool,
}

pub(super) fn check_has_ca(at: &Inputs) -> Result<(), NamingError> {
    (at.config.ca.trust == TrustMode::RegionalCa).then_some(()).ok_or(NamingError::DirectTrust)
}

/// Adds or, with `is_ended`, removes patterns: of this region, or on a global of one of its `region`s.
pub fn change(
    txn: &mut Txn,
    at: &Inputs,
    region: Option<&Label>,
    patterns: &[Pattern],
    is_ended: bool,
) -> Decision<(), OperatorError> {
    check!(check_has_ca(at));
    let (authority, own) = (txn.authority()?, at.config.region());
    let root = match region {
        Some(_) if at.config.role != Role::Global => return Ok(Err(NamingError::NotGlobal.into())),
        Some(region) if region != own => {
            check!(orders::check_is_child(txn, at, region)?);
            txn.holder_of(region)?.and_then(|it| it.root)
        }
        _ => None,
    };
    let root = root.unwrap_or(authority.statement().root());
    let changed = check!(changes(&authority, root, patterns, is_ended));
    for pattern in changed {
        txn.authority_mut(at.now)?.permit(root, &pattern, is_ended, at.now);
        let verb = match (region.is_some(), is_ended) {
            (false, false) => "allowed for",
            (false, true) => "removed from",
            (true, false) => "granted to",
            (true, true) => "withdrawn from",
        };
        txn.audit(&AuditEntry::new(
            at.now,
            AuditEvent::NamesChanged,
            format!("{pattern} is {verb} {}", region.unwrap_or(own)),
        ))?;
    }
    Ok(Ok(()))
}

/// Returns those that make a difference.
fn changes(
    authority: &Authority,
    root: KeyId,
    patterns: &[Pattern],
    is_ended: bool,
) -> Result<Vec<Pattern>, NamingError> {
    let (naming, statement) = (&authority.facts().naming, authority.statement());
    let (mut list, mut changed) = (naming.patterns_of(root), Vec::new());
    for pattern in patterns {
        match (list.contains(pattern), is_ended) {
            _ if changed.contains(pattern) => continue,
            _ if pattern.overlaps(statement.domain.as_str()) => {
                return Err(NamingError::MeshDomain(pattern.clone(), statement.domain.clone()));
            }
            (false, true) => return Err(NamingError::NoPattern(pattern.clone())),
            // Lost history may have ended it.
            (true, false) if authority.loss().is_some() => {}
            (true, false) => continue,
            (true, true) => list.retain(|it| it != pattern),
            (false, false) if list.len() >= MAX_PATTERNS => {
                return Err(NamingError::TooMany(MAX_PATTERNS, "suffixes and ranges for a region"));
            }
            (false, false) => list.push(pattern.clone()),
        }
        changed.push(pattern.clone());
    }
    if !is_ended
        && naming.permits.iter().filter(|it| !it.is_ended).count() + changed.len() > MAX_PERMITS
    {
        return Err(NamingError::TooMany(
            MAX_PERMITS,
            "suffixes and ranges for all regions of a global",
        ));
    }
    for (service, terms) in naming.services().filter(|_| is_ended && root == statement.root()) {
        let was_beyond = terms.beyond(&statement.dns_name(), &naming.patterns_of(root));
        if let Some(name) = terms
            .beyond(&statement.dns_name(), &list)
            .into_iter()
            .find(|it| !was_beyond.contains(it))
        {
            return Err(NamingError::InUse(service.name.clone(), name));
        }
    }
    Ok(changed)
}

/// This region's and, on a global, those of its regions.
pub fn list(txn: &mut Txn, at: &Inputs) -> Decision<Vec<NameInfo>, OperatorError> {
    let (authority, bundle) = (txn.authority()?, at.state.bundle.as_ref());
    let own = authority.allowed();
    let mut regions = vec![(
        at.config.region(),
        bundle.and_then(|it| it.granted()).unwrap_or_else(|| own.clone()),
        own,
    )];
    for (name, introduction) in
        authority.statement().introduced().filter(|(_, it)| it.relation == Relation::Child)
    {
        let allowed = at
            .state
            .held(name)
            .map(|it| it.statement.facts().naming.patterns_of(introduction.root));
        regions.push((
            name,
            authority.facts().naming.patterns_of(introduction.root),
            allowed.into_iter().flatten().take(2 * MAX_PATTERNS).collect(),
        ));
    }
    let mut lines = Vec::new();
    for (region, granted, allowed) in regions {
        let patterns: BTreeSet<_> = allowed.iter().chain(&granted).collect();
        lines.extend(patterns.into_iter().map(|it| NameInfo {
            region: region.clone(),
            pattern: it.clone(),
            allowed: it.is_within(&allowed),
            granted: it.is_within(&granted),
        }));
    }
    Ok(check_has_ca(at).map(|()| lines).map_err(Into::into))
}
