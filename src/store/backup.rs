//! A controller's whole state in one encrypted file.
//!
//! The file is [`MAGIC`], a version byte and a 32-byte salt, then JSON under AES-256-GCM with
//! that header as associated data. The key is HKDF of the secret with the salt.

use aes_gcm::{
    Aes256Gcm, KeyInit,
    aead::{Aead, Payload},
};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::{Record, ledger::Dump};
use crate::identity::{PrivateKey, SecretKey, Time, key_as_pem};

const MAGIC: &[u8] = b"meshjoin backup\n";
const VERSION: u8 = 1;
const SALT_LEN: usize = 32;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BackupError {
    #[error("it is not a meshjoin backup; check the file's name")]
    NotABackup,
    #[error("it was made by a newer meshjoin; upgrade, then restore it")]
    Newer,
    #[error(
        "the key is wrong or the file is damaged; use the key file that the backup was taken with"
    )]
    Unreadable,
}

#[derive(Serialize, Deserialize)]
pub struct Backup {
    pub taken_at: Time,
    #[serde(with = "key_as_pem")]
    pub key: PrivateKey,
    pub record: Record,
    pub ledger: Dump,
}

fn cipher(secret: &SecretKey, salt: &[u8]) -> Aes256Gcm {
    Aes256Gcm::new((&*secret.derive::<32>(salt, "meshjoin/1 backup")).into())
}

impl Backup {
    pub fn is_one(file: &[u8]) -> bool {
        file.starts_with(MAGIC)
    }
    pub fn seal(&self, secret: &SecretKey) -> Vec<u8> {
        let salt: [u8; SALT_LEN] = rand::random();
        let header = [MAGIC, &[VERSION], &salt].concat();
        let json = Zeroizing::new(serde_json::to_vec(self).expect("a backup has only string keys"));
        // The salt makes the key new for each file, so the nonce can be zero.
        let sealed = cipher(secret, &salt)
            .encrypt(&Default::default(), Payload { msg: &json, aad: &header });
        [header, sealed.expect("a ledger that fits in memory is below GCM's limit")].concat()
    }

    pub fn open(file: &[u8], secret: &SecretKey) -> Result<Self, BackupError> {
        match file.strip_prefix(MAGIC) {
            Some([VERSION, ..]) => {}
            Some([version, ..]) if *version > VERSION => return Err(BackupError::Newer),
            _ => return Err(BackupError::NotABackup),
        }
        let (header, sealed) =
            file.split_at_checked(MAGIC.len() + 1 + SALT_LEN).ok_or(BackupError::Unreadable)?;
        let json = cipher(secret, &header[MAGIC.len() + 1..])
            .decrypt(&Default::default(), Payload { msg: sealed, aad: header });
        let json = Zeroizing::new(json.map_err(|_| BackupError::Unreadable)?);
        let backup: Self = serde_json::from_slice(&json).map_err(|_| BackupError::Unreadable)?;
        if backup.ledger.schema > Dump::SCHEMA { Err(BackupError::Newer) } else { Ok(backup) }
    }
}
