//! `backup` and `restore`, as the operator or a thief runs them.

use meshjoin_proto::{
    control::recovery::{self, BackupRequest, KeyChange, Restore},
    identity::{Role, SecretKey},
    ledger::{Backup, LedgerError},
    trust::{TrustError, recovery_key},
};

use crate::{
    expectations::{Loss, MONTH},
    machine::Disk,
    network::MachineId,
    world::World,
};

impl World {
    pub fn back_up(&mut self, id: MachineId, secret: SecretKey, change: KeyChange) -> Option<()> {
        let online = Some(self.machines[id].process.as_ref()?.online().into_iter().collect());
        let request = BackupRequest { secret, change, other_secrets: Vec::new(), online };
        let (backup, registration) =
            self.command(id, |txn, at| recovery::take_backup(txn, &at.state, &request, at.now))?;

        let key = recovery_key::derive(&request.secret, backup.record.home()?.root()).ok()?;
        self.expected.recovery_keys.extend((!self.machines[id].is_thiefs).then(|| key.id()));
        self.command(id, |txn, at| recovery::note_backup(txn, &registration, at.now))?;
        if self
            .expected
            .thefts
            .iter()
            .any(|it| it.victim == id && it.is_open() && !it.revoked.is_empty())
        {
            self.give_up("a backup holds what a thief has done");
        }
        self.expected.overlook_moles(id);
        self.machines[id].backup = Some((backup.seal(&request.secret), request.secret));
        Some(())
    }

    /// Onto a new disk, unless the controller has said to run it there.
    pub fn restore(&mut self, id: MachineId, is_stolen: bool) -> Option<()> {
        let (machine, now) = (&self.machines[id], self.machines[id].clock(self.time()));
        let (file, secret) = machine.backup.as_ref().filter(|_| now.is_plausible())?;
        let (backup, advice) =
            (&Backup::open(file, secret).expect("a backup opens"), self.advice(id));
        let mut disk = if advice.is_some() { machine.copy_disk() } else { Disk::new(Role::Region) };
        let restore = Restore {
            backup,
            secret,
            is_stolen: is_stolen || advice == Some(true),
            present: disk.stored.home(),
            now,
        };
        let (is_stolen, restored) =
            (restore.is_stolen, disk.ledger.as_ref()?.transact(|txn| restore.run(txn)));
        if matches!(restored, Err(LedgerError::Trust(TrustError::NotRecoveryKey)))
            && self.age() > MONTH
            && self.expected.thefts.iter().any(|it| it.victim == id)
        {
            self.give_up("a thief's key file has come to count");
            return None;
        }
        let (record, key) = restored.expect("a backup restores");
        if advice.is_none() {
            (disk.stored, disk.key) = (record.into(), key);
        }
        self.replace_disk(id, disk, Some(Loss::Restore));
        if is_stolen && !self.machines[id].is_thiefs {
            self.expect_fresh_start(id, true);
        }
        Some(())
    }
}
