//! Taking a backup, and restoring one.

use super::{OperatorError, catching_up, startup, tokens};
use crate::{
    identity::{KeyId, PrivateKey, PublicKey, SecretKey, Time},
    ledger::{AuditEntry, AuditEvent, Awaited, Backup, Decision, LedgerError, Txn},
    state::{NodeState, Parent, StoredState},
    trust::{
        Authority, Statement, TrustError,
        recovery_key::{self, KnownKey},
    },
    wire::{RecoveryKey, RecoveryKeys},
};

/// What `backup` may do about a key file that is not the region's.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum KeyChange {
    /// Refuse it.
    #[default]
    None,
    /// Replace this one at once.
    From(SecretKey),
    /// Replace the region's on the CA's word alone, which counts after 30 days.
    Lost,
}

/// A backup that is asked for.
pub struct BackupRequest {
    pub secret: SecretKey,
    pub change: KeyChange,
    /// What the controller holds besides the ledger's own secrets.
    pub other_secrets: Vec<SecretKey>,
    /// `None` if the controller is not running.
    pub online: Option<Vec<KeyId>>,
}

/// What a backup does to the region's recovery key, once it is stored.
#[derive(Clone, Debug)]
pub struct Registration {
    key: Option<RecoveryKey>,
    follows: Option<PublicKey>,
    /// When its key starts to count, if that replaces a lost one and does not count yet.
    pub counts_from: Option<Time>,
}

/// When nodes that hold these keys start to take a restore by `key`, if they do not yet.
pub fn counts_from(recovery: &RecoveryKeys, key: PublicKey, now: Time) -> Option<Time> {
    let known = KnownKey::first_heard(recovery);
    known.claim.filter(|_| known.in_force(now) != Some(key)).map(|it| it.counts_from)
}

/// Whether this key file has handed over to another. A claim's date may be a thief's, so that never counts here.
pub fn is_replaced(region: &Statement, secret: &SecretKey) -> bool {
    let Ok(key) = recovery_key::derive(secret, region.root()).map(|it| it.public()) else {
        return false;
    };
    let mut since = region.facts().recovery.keys.iter().rev().take_while(|it| it.key != key);
    since.any(|it| it.handover.as_ref().is_some_and(|(old, _)| *old == key))
}

/// A new recovery key is only in the backup until [`note_backup`], so that a backup which is never
/// stored ends no earlier one.
pub fn take_backup(
    txn: &mut Txn,
    state: &NodeState,
    request: &BackupRequest,
    now: Time,
) -> Decision<(Backup, Registration), OperatorError> {
    let BackupRequest { secret, change, other_secrets, online } = request;
    let (authority, name) = (txn.authority()?, state.name.clone().ok_or_else(no_region)?);
    if let Some(stop) = authority.stop() {
        return Err(stop.into());
    }
    startup::upgrade(txn, &authority.last_config(name), state.key(), now)?;
    let (authority, tokens) = (txn.authority()?, txn.cache().tokens.clone());
    if tokens.iter().map(|it| &it.key).chain(other_secrets).any(|it| it.same_as(secret)) {
        return Ok(Err(OperatorError::KeyFileReused));
    }
    let (of, recovery) = (authority.statement().identity(), &authority.facts().recovery);
    let (key, last) =
        (recovery_key::derive(secret, of.root)?, recovery.keys.last().map(|it| it.key));
    let in_force = KnownKey::first_heard(recovery).in_force(now);
    let old = match change {
        KeyChange::From(old) => Some(recovery_key::derive(old, of.root)?),
        _ => None,
    };
    // The key in force takes back a claim by handing over to itself.
    let old = old.or(Some(key.clone()).filter(|it| Some(it.public()) == in_force));
    let registers = match old.as_ref().map(PrivateKey::public) {
        old if last == Some(key.public()) && (old != in_force || last == in_force) => None,
        Some(old) if Some(old) != in_force && Some(old) != last => {
            return Ok(Err(OperatorError::NotOldKeyFile));
        }
        None if last.is_some() && !matches!(change, KeyChange::Lost) => {
            return Ok(Err(OperatorError::OtherKeyFile));
        }
        _ if recovery.keys.len() >= recovery_key::MAX_KEYS => {
            return Ok(Err(OperatorError::TooManyKeyFiles));
        }
        _ => Some(recovery_key::register(of, &key, old.as_ref(), now)?),
    };
    let mut record = StoredState {
        leaf: None,
        leaf_key: None,
        addressed_leaf: None,
        services: Default::default(),
        service_dirs: Vec::new(),
        new_key: None,
        files_id: state.files_id(),
        ..StoredState::clone(state)
    };
    record.parents = record
        .parents
        .iter()
        .map(|it| Parent { has_revoked_us: it.has_revoked_us, ..it.for_another_controller() })
        .collect();
    let mut after = recovery.clone();
    after.keys.extend(registers.clone());
    let registration = Registration {
        key: registers.clone(),
        follows: last,
        counts_from: counts_from(&after, key.public(), now),
    };
    Ok(Ok((
        Backup {
            taken_at: now,
            key: None,
            registers,
            online: online.clone(),
            settings_tags: other_secrets.iter().map(|it| Backup::tag(it, of.root)).collect(),
            record,
            ledger: txn.dump()?,
        },
        registration,
    )))
}

/// Publishes the key of a backup that has been stored.
pub fn note_backup(
    txn: &mut Txn,
    registration: &Registration,
    now: Time,
) -> Decision<(), OperatorError> {
    let last = txn.authority()?.facts().recovery.keys.last().map(|it| it.key);
    let detail = match &registration.key {
        Some(key) if last == registration.follows => {
            txn.authority_mut(now)?.register_recovery_key(key.clone())?;
            format!("under the new recovery key {}", key.key.id())
        }
        key if last == key.as_ref().map(|it| it.key).or(registration.follows) => {
            "under the region's recovery key".into()
        }
        // Another backup has changed the key meanwhile.
        _ => return Ok(Err(OperatorError::OtherKeyFile)),
    };
    txn.audit(&AuditEntry::new(now, AuditEvent::BackedUp, detail)).map(Ok)
}

fn no_region() -> LedgerError {
    LedgerError::Damaged("it holds no region".into())
}

/// How to restore.
pub struct Restore<'a> {
    pub backup: &'a Backup,
    pub secret: &'a SecretKey,
    pub is_stolen: bool,
    /// The record of the stopped controller that is there already, if it is of this region.
    pub present: Option<&'a Statement>,

    pub now: Time,
}

impl Restore<'_> {
    /// Fills an empty ledger, or one whose controller no longer leads or may have been copied.
    /// Returns the record for a new state directory, with its key.
    pub fn run(&self, txn: &mut Txn) -> Result<(StoredState, PrivateKey), LedgerError> {
        let Self { backup, is_stolen, now, .. } = *self;

        let (saved, present) =
            (backup.record.home().ok_or_else(no_region)?, txn.cache().authority.clone());
        let is_behind =
            |it: &Authority| self.present.is_some_and(|own| own.rank() > it.statement().rank());
        if present.as_ref().is_some_and(|it| {
            it.statement().root() != saved.root()
                || !(is_stolen || it.stop().is_some() || is_behind(it))
        }) {
            return Err(LedgerError::AlreadyFounded);
        }
        let highest = present
            .iter()
            .map(|it| it.highest_number())
            .chain(self.present.map(|it| it.rank().number))
            .max();
        if !now.is_plausible() {
            return Err(TrustError::ClockNotSet(now).into());
        }
        // A ledger that has all that the backup has keeps its mail and its log.
        if present.is_none()
            || is_stolen
            || backup.key.is_some()
            || !txn.has_reached(saved.facts().position)?
        {
            txn.load(&backup.ledger)?;
        }
        let ca = &txn.authority()?.last_config(backup.record.name.clone().ok_or_else(no_region)?);
        let key = PrivateKey::generate().map_err(TrustError::from)?;
        startup::upgrade(txn, ca, backup.key.as_ref().map_or(&key, |it| &it.0), now)?;
        let has_unlisted_leaves = present.as_ref().is_some_and(|it| it.rival_lacks_revocations());
        catching_up::note_loss(txn, present.map_or(0, |it| it.era()), true, now)?;
        let authority = txn.authority_mut(now)?;
        authority.believe_from(
            saved.cas().map(|(number, _)| number).min().unwrap_or(saved.rank().number),
        );
        if let Some(new) =
            backup.registers.as_ref().filter(|new| !authority.facts().recovery.keys.contains(new))
        {
            authority.register_recovery_key(new.clone())?;
        }
        if backup.key.is_none() {
            authority.recover(
                ca,
                &recovery_key::derive(self.secret, saved.root())?,
                is_stolen,
                highest.unwrap_or(0),
                now,
            )?;
        } else if is_stolen {
            // Version 1 had no recovery key, so this is all that its backup can do.
            authority.rotate(ca, true, now)?;
            authority.drop_disowned_cas();
        }
        if has_unlisted_leaves {
            authority.drop_cas_with_unlisted_leaves(ca, now)?;
        }
        if is_stolen {
            tokens::replace_all(txn, now)?;
        }
        catching_up::begin(txn, backup.online.clone(), true, now)?;
        txn.await_members(Awaited::Renewal, [])?;
        // Each replica enters itself again when it starts.
        for name in txn.cache().controllers.iter().map(|it| it.name.clone()).collect::<Vec<_>>() {
            txn.put_controller(&name, None)?;
        }
        let detail = format!(
            "from the backup of {}{}",
            backup.taken_at,
            if is_stolen { ", after a theft" } else { "" }
        );
        txn.audit(&AuditEntry::new(now, AuditEvent::Restored, detail))?;
        txn.settle()?;
        let mut record = StoredState {
            leaf: None,
            certs_dir: None,
            was_restored: true,
            files_id: backup.record.files_id(),
            ..backup.record.clone()
        };
        record.replace_key(key.clone(), txn.authority()?.statement().fresh_start().id());
        // The replica that took the backup may have been revoked since.
        record.new_key.iter_mut().for_each(|it| it.first = key.id());
        Ok((record, key))
    }
}
