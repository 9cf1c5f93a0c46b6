//! Taking a backup, and restoring one.

use super::Inputs;
use crate::{
    identity::Time,
    ledger::{AuditEntry, AuditEvent, Backup, LedgerError, Txn},
    state::StoredState,
};

/// Also returns the newest CA in it. The node's own statement is the ledger's or older.
pub fn take_backup(txn: &mut Txn, at: &Inputs) -> Result<(Backup, usize), LedgerError> {
    let (key, record) = (at.config.ca.key.clone(), StoredState::clone(&at.state));
    Ok((
        Backup { taken_at: at.now, key, record, ledger: txn.dump()? },
        txn.authority()?.newest_ca(),
    ))
}

/// Lets `status` say when a backup that has been stored is out of date.
pub fn note_backup(
    txn: &mut Txn,
    at: &Inputs,
    newest_ca: usize,
    taken_at: Time,
) -> Result<(), LedgerError> {
    txn.set_authority((*txn.authority()?).clone().backed_up(newest_ca, taken_at))?;
    txn.audit(&AuditEntry::new(at.now, AuditEvent::BackedUp, format!("up to CA {newest_ca}")))
}

/// Fills an empty ledger.
pub fn restore(txn: &mut Txn, backup: &Backup, now: Time) -> Result<(), LedgerError> {
    if txn.cache().authority.is_some() {
        return Err(LedgerError::AlreadyFounded);
    }
    txn.load(&backup.ledger)?;
    // Their uses since the backup are unknown.
    txn.edit_tokens(|tokens| tokens.retain(|token| token.limits.is_none()))?;
    let authority = (*txn.authority()?).clone();
    let newest_ca = authority.newest_ca();
    txn.set_authority(authority.restored().backed_up(newest_ca, backup.taken_at))?;
    txn.audit(&AuditEntry::new(
        now,
        AuditEvent::Restored,
        format!("from the backup of {}", backup.taken_at),
    ))
}
