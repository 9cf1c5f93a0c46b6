//! Backups of a controller that is not running, and restores. Every function here blocks.

use meshjoin_agent::{
    Clock,
    store::{StateDir, StoreError},
};
use meshjoin_controller::ledger::{Sqlite, transact};
use meshjoin_proto::{
    control::{
        OperatorError,
        recovery::{self, BackupRequest, KeyChange, Registration, Restore},
    },
    identity::{Label, PrivateKey, Role, SecretKey, Tier, Time},
    ledger::{Backup, BackupError, Database, LedgerError},
    state::{NodeState, StoredState},
};
use serde::Serialize;

use super::{
    Error, SealedBackup,
    ledger::{self, OpenLedger},
};
use crate::Config;

pub(super) fn request(config: &Config, secret: SecretKey, change: KeyChange) -> BackupRequest {
    let held = Tier::WITH_SECRET
        .into_iter()
        .filter_map(|tier| config.secrets.get(tier))
        .chain(&config.ledger_key);
    BackupRequest {
        secret,
        change,
        other_secrets: held.map(|it| it.key.clone()).collect(),
        online: None,
    }
}

pub(super) fn seal(
    (backup, registration): (Backup, Registration),
    secret: &SecretKey,
) -> Result<SealedBackup, Error> {
    let bytes = backup.seal(secret);
    if bytes.len() as u64 > Backup::MAX_BYTES {
        return Err(OperatorError::BackupTooLarge.into());
    }
    Ok(SealedBackup { bytes, registration })
}

/// Backs up a stopped controller, and has `store` keep the bytes.
pub fn take(
    config: &Config,
    secret: SecretKey,
    change: KeyChange,
    clock: Clock,
    store: impl FnOnce(&[u8]) -> Result<(), StoreError>,
) -> Result<SealedBackup, Error> {
    let dir = StateDir::lock(&config.state_dir)?;
    let mut record = dir.record()?.confirmed();
    if !record.role.is_some_and(Role::is_controller) {
        return Err(Error::NotController);
    }
    let (config, key) = (super::settle(config.clone(), &record)?, dir.key(&mut record)?);
    let (state, request) = (NodeState::new(record, key), request(&config, secret, change));
    let OpenLedger { mut database, clock, .. } = ledger::connect(&config, &dir, false, clock)?;
    let taken = transact(&mut *database, |txn| match txn.authority()?.statement().root() {
        root if state.home().is_some_and(|it| it.root() == root) => {
            recovery::take_backup(txn, &state, &request, clock.now())
        }
        _ => Err(LedgerError::Damaged("it does not hold this node's region".into())),
    })??;
    let sealed = seal(taken, &request.secret)?;
    store(&sealed.bytes)?;
    transact(&mut *database, |txn| recovery::note_backup(txn, &sealed.registration, clock.now()))??;
    Ok(sealed)
}

/// What a backup holds.
#[derive(Serialize)]
pub struct Restored {
    pub name: Label,
    pub region: Label,
    pub taken_at: Time,
    pub members: u32,
    /// A backup of version 1 has none, and is good only until the next rollover.
    pub has_recovery_key: bool,
    /// Its key file replaces a lost one, and nodes take it only from then on.
    pub counts_from: Option<Time>,
    /// After a theft, or since another controller may have renewed a revoked member.
    pub has_dropped_cas: bool,
    /// It has the root, which was stolen with the rest.
    pub has_new_root: bool,
}

fn fill(
    database: &mut dyn Database,
    restore: Restore,
) -> Result<(StoredState, PrivateKey, Restored), Error> {
    let ((record, key), members, authority) =
        transact(database, |txn| Ok((restore.run(txn)?, txn.cache().members, txn.authority()?)))?;
    let recovery = &authority.facts().recovery;
    let counts_from =
        recovery.keys.last().and_then(|it| recovery::counts_from(recovery, it.key, restore.now));
    let (name, region) = record
        .name
        .clone()
        .zip(record.home().map(|it| it.region.clone()))
        .ok_or(BackupError::Unreadable)?;
    let restored = Restored {
        name,
        region,
        taken_at: restore.backup.taken_at,
        members,
        has_recovery_key: restore.backup.key.is_none(),
        counts_from,
        has_dropped_cas: restore.is_stolen || authority.has_dropped_cas(),
        has_new_root: restore.is_stolen && authority.statement().root_key().is_some(),
    };
    Ok((record, key, restored))
}

/// The thief could read the new CA from a shared ledger that is under the key on the stolen disk.
fn stolen_ledger_key() -> LedgerError {
    const WHY: &str = "the stolen disk holds this ledger's key and password too; stop every replica, put a new key from `meshjoin secret new` in ledger_key_file, change the password, and restore into an empty database";
    LedgerError::Refused(WHY.into())
}

/// Goes by what the node in the state directory has heard, if there is one.
fn check_key_file(
    present: &StoredState,
    backup: &Backup,
    secret: &SecretKey,
) -> Result<(), OperatorError> {
    let held = backup
        .record
        .home()
        .and_then(|saved| present.bundle.as_ref()?.last_known(&saved.region, saved.root()));
    match held.is_some_and(|it| recovery::is_replaced(&it.statement, secret)) {
        true => Err(OperatorError::ReplacedKeyFile),
        false => Ok(()),
    }
}

/// Restores it in memory, where nobody hears of that.
pub fn check(
    present: &StoredState,
    file: &[u8],
    secret: &SecretKey,
    clock: Clock,
) -> Result<Restored, Error> {
    let (backup, now) = (&Backup::open(file, secret)?, clock.now());
    check_key_file(present, backup, secret)?;
    let restore = Restore { backup, secret, is_stolen: false, present: None, now };
    Ok(fill(&mut Sqlite::in_memory()?, restore)?.2)
}

/// Puts a controller from a backup into an unused state directory, or one of the same region
/// whose controller no longer leads.
pub fn restore(
    config: &Config,
    file: &[u8],
    secret: &SecretKey,
    is_stolen: bool,
    clock: Clock,
) -> Result<Restored, Error> {
    let backup = &Backup::open(file, secret)?;
    let root = backup.record.home().ok_or(BackupError::Unreadable)?.root();
    let present = StateDir::peek(&config.state_dir).ok().flatten().unwrap_or_default().confirmed();
    check_key_file(&present, backup, secret)?;
    let own = present
        .home()
        .filter(|it| it.root() == root && present.role.is_some_and(Role::is_controller));
    let config =
        &super::settle(config.clone(), if own.is_some() { &present } else { &backup.record })?;
    let dir = StateDir::lock(&config.state_dir)?;
    if dir.record().is_ok_and(|it| it.is_unconfirmed()) {
        dir.wipe()?;
    }
    if dir.is_used() && own.is_none() {
        return Err(OperatorError::StateDirInUse(dir.path().into()).into());
    }
    let needs_new_ledger = is_stolen && config.is_replica();
    if needs_new_ledger && config.ledger_key.as_ref().is_some_and(|it| backup.has_had(&it.key)) {
        return Err(stolen_ledger_key().into());
    }
    let run = || {
        let OpenLedger { mut database, clock, .. } = ledger::connect(config, &dir, true, clock)?;
        if needs_new_ledger && transact(&mut *database, |txn| Ok(txn.cache().authority.is_some()))?
        {
            return Err(stolen_ledger_key().into());
        }
        fill(&mut *database, Restore { backup, secret, is_stolen, present: own, now: clock.now() })
    };
    if own.is_some() {
        // The record stays, as a witness. The next start gives the controller its new key.
        return run().map(|(.., restored)| restored);
    }
    // A ledger without a record is seen as damage, should this be cut short.
    let write = |(record, key, restored): (StoredState, PrivateKey, Restored)| {
        dir.save_key(&key)?;
        dir.save(&record)?;
        Ok(restored)
    };
    run().and_then(write).inspect_err(|_| drop(dir.wipe()))
}
