//! `ca rotate`, and what goes with `--now` so that a copy of the controller's disk is worth nothing.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Inputs, OperatorError, tokens};
use crate::{
    gate::Seal,
    identity::{KeyId, SecretKey, Tier, Time, TrustMode},
    ledger::{AuditEntry, AuditEvent, Awaited, Backup, Decision, LedgerError, Txn},
    trust::recovery_key,
    wire::SecretTag,
};

/// How long the old CAs stay after `--now` at most, while the members that were online renew.
pub const HEARTBEATS: u32 = 12;

/// What came of `ca rotate`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rotation {
    /// The number of the new CA.
    pub ca: usize,
    /// When it starts to sign for members.
    pub signs_from: Time,
    /// The tiers whose secret comes from the settings, and is suspended until it is changed there.
    pub suspended: Vec<Tier>,
    /// Whether the root is another now, which outside software must be given.
    pub has_new_root: bool,
}

pub fn rotate(txn: &mut Txn, at: &Inputs) -> Decision<Rotation, OperatorError> {
    if at.config.ca.trust == TrustMode::Direct {
        return Ok(Err(OperatorError::NoCa));
    }
    txn.authority_mut(at.now)?.rotate(&at.config.ca, false, at.now)?;
    record(txn, at, Vec::new(), false).map(Ok)
}

/// A shared ledger needs a `ledger_key` other than its present one.
pub fn rotate_now(
    txn: &mut Txn,
    at: &Inputs,
    online: &HashSet<KeyId>,
    ledger_key: Option<&SecretKey>,
) -> Decision<Rotation, OperatorError> {
    if let Some(key) = ledger_key
        && !(is_new_secret(txn, at, key)? && txn.change_key(key)?)
    {
        return Ok(Err(OperatorError::SameLedgerKey));
    }
    txn.authority_mut(at.now)?.rotate(&at.config.ca, true, at.now)?;
    tokens::replace_all(txn, at.now)?;
    txn.await_members(Awaited::Renewal, online.iter().copied())?;
    txn.authority_mut(at.now)?.note_rotation(!online.is_empty(), at.now);
    if online.is_empty() {
        finish(txn, at)?;
    }
    let has_root = txn.authority()?.facts().root.is_some();
    record(txn, at, at.config.secrets.iter().map(Seal::tier).collect(), has_root).map(Ok)
}

/// Notes a ledger key, unless it was one before, or others hold it as a join secret or key file.
fn is_new_secret(txn: &mut Txn, at: &Inputs, key: &SecretKey) -> Result<bool, LedgerError> {
    let (authority, tokens) = (txn.authority()?, txn.cache().tokens.clone());
    let root = authority.statement().root();
    let (tag, as_key_file) = (Backup::tag(key, root), recovery_key::derive(key, root)?.public());
    let mut former: Vec<SecretTag> = txn.document("ledger_keys")?.unwrap_or_default();
    let mut secrets =
        tokens.iter().map(|it| &it.key).chain(at.config.secrets.iter().map(Seal::key));
    if former.contains(&tag)
        || secrets.any(|it| it.same_as(key))
        || authority.facts().recovery.keys.iter().any(|it| it.key == as_key_file)
    {
        return Ok(false);
    }
    former.push(tag);
    txn.put_document("ledger_keys", &former).map(|()| true)
}

fn record(
    txn: &mut Txn,
    at: &Inputs,
    suspended: Vec<Tier>,
    has_new_root: bool,
) -> Result<Rotation, LedgerError> {
    let authority = txn.authority()?;
    let (ca, signs_from) =
        (authority.newest_ca() as usize, authority.newest_issues_from().unwrap_or(at.now));
    let detail = format!("CA {ca}, {}, signs from {signs_from}", txn.by());
    txn.audit(&AuditEntry::new(at.now, AuditEvent::CaRotated, detail))?;
    Ok(Rotation { ca, signs_from, suspended, has_new_root })
}

/// The member has a new leaf, or will get none.
pub(super) fn renewed(txn: &mut Txn, at: &Inputs, id: KeyId) -> Result<(), LedgerError> {
    if txn.authority()?.has_disowned_cas() && txn.stop_awaiting(Awaited::Renewal, id)? {
        finish(txn, at)
    } else {
        Ok(())
    }
}

/// Takes the old CAs out of the bundles.
pub fn finish(txn: &mut Txn, at: &Inputs) -> Result<(), LedgerError> {
    txn.authority_mut(at.now)?.drop_disowned_cas();
    txn.await_members(Awaited::Renewal, [])
}
