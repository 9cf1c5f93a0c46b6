//! A controller's whole state in one encrypted file.
//!
//! The file is JSON, sealed behind a header of [`MAGIC`] and a version byte.

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::{Dump, sealing};
use crate::{
    identity::{KeyId, SecretKey, StoredKey, Tier, Time},
    state::StoredState,
    wire::{RecoveryKey, SecretTag},
};

const MAGIC: &[u8] = b"meshjoin backup\n";
const VERSION: u8 = 2;
const LABEL: &str = "meshjoin/1 backup";

/// Why a backup does not open.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BackupError {
    /// It is some other file.
    #[error("it is not a meshjoin backup; check the file's name")]
    NotABackup,
    /// A later meshjoin made it.
    #[error("it was made by a newer meshjoin; upgrade, then restore it")]
    Newer,
    /// The key is wrong, or the file damaged.
    #[error(
        "the key is wrong or the file is damaged; use the key file that the backup was taken with"
    )]
    Unreadable,
}

#[derive(Serialize, Deserialize)]
pub struct Backup {
    pub taken_at: Time,
    /// Only version 1 has the controller's key. A restore makes a new one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<StoredKey>,
    /// The recovery key that this backup registers, unless the ledger in it has that already.
    #[serde(default)]
    pub registers: Option<RecoveryKey>,
    /// The members that were linked.
    #[serde(default)]
    pub online: Option<Vec<KeyId>>,
    /// Names the secrets in the settings, among them the key of a shared ledger.
    #[serde(default)]
    pub settings_tags: Vec<SecretTag>,
    pub record: StoredState,
    pub ledger: Dump,
}

impl Backup {
    pub const MAX_BYTES: u64 = 4 << 30;

    pub fn is_one(file: &[u8]) -> bool {
        file.starts_with(MAGIC)
    }

    pub(crate) fn tag(secret: &SecretKey, root: KeyId) -> SecretTag {
        SecretTag::of(secret, Tier::Network, root)
    }

    /// Whether the controller had this in its settings, where a thief of its disk finds it.
    pub fn has_had(&self, secret: &SecretKey) -> bool {
        self.record
            .home()
            .is_some_and(|it| self.settings_tags.contains(&Self::tag(secret, it.root())))
    }

    pub fn seal(&self, secret: &SecretKey) -> Vec<u8> {
        let json = Zeroizing::new(serde_json::to_vec(self).expect("a backup has only string keys"));
        sealing::seal(secret, LABEL, &[MAGIC, &[VERSION]].concat(), &json)
    }

    pub fn open(file: &[u8], secret: &SecretKey) -> Result<Self, BackupError> {
        match file.strip_prefix(MAGIC) {
            Some([1..=VERSION, ..]) => {}
            Some([version, ..]) if *version > VERSION => return Err(BackupError::Newer),
            _ => return Err(BackupError::NotABackup),
        }
        let json =
            sealing::open(secret, LABEL, MAGIC.len() + 1, file).ok_or(BackupError::Unreadable)?;
        let backup: Self = serde_json::from_slice(&json).map_err(|_| BackupError::Unreadable)?;
        if backup.ledger.schema > super::VERSION { Err(BackupError::Newer) } else { Ok(backup) }
    }
}
