//! `root request` and `root install`.

use super::{Inputs, NamingError, OperatorError, names};
use crate::{
    identity::{Blob, Time},
    ledger::{AuditEntry, AuditEvent, Decision, Txn},
    trust::Authority,
};

fn elsewhere(authority: &Authority) -> NamingError {
    authority
        .statement()
        .parent()
        .cloned()
        .map_or(NamingError::DirectTrust, NamingError::RootElsewhere)
}

/// In DER.
pub fn request(txn: &mut Txn, at: &Inputs) -> Decision<Blob, OperatorError> {
    check!(names::check_has_ca(at));
    let authority = txn.authority()?;
    Ok(Ok(check!(authority.root_request().ok_or_else(|| elsewhere(&authority)))?))
}

/// What `root install` has taken.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct InstalledChain {
    /// When it expires.
    pub not_after: Time,
    /// Where it is too narrow, too wide, or may be incomplete.
    pub notes: Vec<String>,
}

pub fn install(txn: &mut Txn, at: &Inputs, file: &[u8]) -> Decision<InstalledChain, OperatorError> {
    check!(names::check_has_ca(at));
    let authority = txn.authority()?;
    let checked =
        check!(authority.check_endorsement(file, at.now).ok_or_else(|| elsewhere(&authority)));
    let (endorsement, notes) = check!(checked.map_err(NamingError::from));
    let not_after = endorsement.not_after;
    txn.authority_mut(at.now)?.endorse_root(endorsement);
    txn.audit(&AuditEntry::new(at.now, AuditEvent::RootInstalled, format!("until {not_after}")))?;
    Ok(Ok(InstalledChain { not_after, notes }))
}
