//! The private, locked directory that holds one node. Every function here blocks.

use std::{
    fs::{self, File, OpenOptions, Permissions, TryLockError},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use meshjoin_proto::{
    identity::{Label, PrivateKey, StoredKey},
    state::{NewKey, StoredState},
};

use super::{StoreError, files};

const RECORD_VERSION: u64 = 2;

const LOCK: &str = "lock";
const RECORD: &str = "node.json";
const KEY: &str = "node.key";
const LEDGER: &str = "ledger.sqlite";
const ROSTERS: &str = "rosters";
const HOOK_MARKER: &str = "on-change.pending";
const SERVICE_MARKERS: &str = "on-change.services";
const NATS: &str = "nats";
const SOCKET: &str = "control.sock";
/// What `reset` removes. The record comes last, so that an interrupted reset is still noticed.
const CONTENTS: [&str; 9] =
    [ROSTERS, HOOK_MARKER, SERVICE_MARKERS, SOCKET, NATS, "ledger.sqlite-wal", LEDGER, KEY, RECORD];

#[derive(Debug)]
pub struct StateDir {
    path: PathBuf,
    lock: File,
}

impl StateDir {
    /// Creates the directory if need be, and keeps every other process out until dropped.
    pub fn lock(path: &Path) -> Result<Self, StoreError> {
        let path = std::path::absolute(path).map_err(StoreError::io("find", path))?;
        let private_mode = prepare(&path)?;
        let lock_path = path.join(LOCK);
        let mut options = OpenOptions::new();
        let lock = options.write(true).create(true).truncate(false).mode(0o600).open(&lock_path);
        let lock = lock.map_err(StoreError::io("open", &lock_path))?;
        match lock.try_lock() {
            Ok(()) => {
                // Only now, since a node that holds the lock may have opened it to `certs_group`.
                let make_private = |mode| fs::set_permissions(&path, Permissions::from_mode(mode));
                private_mode
                    .map(make_private)
                    .transpose()
                    .map_err(StoreError::io("make private", &path))?;
                close_to_others(&path);
                [&path, &path.join(ROSTERS)].into_iter().try_for_each(|it| files::sweep(it))?;
                Ok(Self { path, lock })
            }
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked(path)),
            Err(TryLockError::Error(error)) => Err(StoreError::io("lock", &lock_path)(error)),
        }
    }

    /// Reads the record without the lock, for commands that only look.
    pub fn peek(path: &Path) -> Result<Option<StoredState>, StoreError> {
        files::read_versioned(&path.join(RECORD), RECORD_VERSION)
    }

    pub fn socket_in(path: &Path) -> PathBuf {
        path.join(SOCKET)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn ledger_path(&self) -> PathBuf {
        self.path.join(LEDGER)
    }

    pub fn nats_path(&self) -> PathBuf {
        self.path.join(NATS)
    }

    pub fn rosters_path(&self) -> PathBuf {
        self.path.join(ROSTERS)
    }

    /// The record, which is empty for a new node. Lost state never passes for a new node.
    pub fn record(&self) -> Result<StoredState, StoreError> {
        match Self::peek(&self.path)? {
            Some(record) => Ok(record),
            None if self.is_used() => Err(StoreError::Missing(self.path.join(RECORD))),
            None => Ok(StoredState::default()),
        }
    }

    pub fn is_used(&self) -> bool {
        [RECORD, KEY, LEDGER].iter().any(|name| self.path.join(name).exists())
    }

    /// The node's key. A new node's is made here, and is on disk before anyone sees it.
    pub fn key(&self, record: &mut StoredState) -> Result<PrivateKey, StoreError> {
        let path = self.path.join(KEY);
        // A crash may have come between the record and this file.
        if let Some(NewKey { key: StoredKey(key), .. }) = &record.new_key {
            let is_there = files::read_if_present(&path, files::MAX_PEM)?
                .is_some_and(|it| *it == key.expose_pem().as_bytes());
            return if is_there { Ok(()) } else { self.save_key(key) }.map(|()| key.clone());
        }
        let key = match files::read_if_present(&path, files::MAX_PEM)? {
            Some(pem) => PrivateKey::from_pem(&String::from_utf8_lossy(&pem)),
            None if record.id.is_some() => return Err(StoreError::Missing(path)),
            None => {
                let key =
                    PrivateKey::generate().map_err(|fault| StoreError::damaged(&path, fault))?;
                self.save(record)?;
                self.save_key(&key)?;
                Ok(key)
            }
        };
        let key = key.map_err(|fault| StoreError::damaged(&path, fault))?;
        if *record.id.get_or_insert(key.id()) != key.id() {
            return Err(StoreError::damaged(
                &path,
                format!("it is not the key that {RECORD} names"),
            ));
        }
        Ok(key)
    }

    pub fn save_key(&self, key: &PrivateKey) -> Result<(), StoreError> {
        files::write_private(&self.path.join(KEY), key.expose_pem().as_bytes())
    }

    pub fn save(&self, record: &StoredState) -> Result<(), StoreError> {
        files::write_versioned(&self.path.join(RECORD), RECORD_VERSION, record)
    }

    fn hook_marker(&self, service: Option<&Label>) -> PathBuf {
        service.map_or(self.path.join(HOOK_MARKER), |name| {
            self.path.join(SERVICE_MARKERS).join(name.as_str())
        })
    }

    /// Whether the node's `on_change`, or a service's, has yet to succeed for the files that are in place.
    pub(crate) fn hook_is_due(&self, service: Option<&Label>) -> bool {
        self.hook_marker(service).exists()
    }

    pub(crate) fn set_hook_due(
        &self,
        service: Option<&Label>,
        is_due: bool,
    ) -> Result<(), StoreError> {
        let path = self.hook_marker(service);
        if !is_due {
            return files::remove_if_present(&path);
        }
        files::create_folder(files::folder_of(&path), 0o700)
            .map_err(StoreError::io("create", &path))?;
        files::write_private(&path, b"")
    }

    /// Lets the users of services reach their folders inside. All else here is private by itself.
    pub(crate) fn let_users_through(&self, is_wanted: bool) -> Result<(), StoreError> {
        let set = || {
            let folder = fs::metadata(&self.path)?;
            let mode = folder.mode() & 0o7777;
            let wanted = match is_wanted {
                true => mode | 0o001,
                false if mode & 0o066 == 0 && is_own(&folder) => mode & !0o001,
                false => mode,
            };
            if wanted == mode {
                Ok(())
            } else {
                fs::set_permissions(&self.path, Permissions::from_mode(wanted))
            }
        };
        set().map_err(StoreError::io("give a service's user access to", &self.path))
    }

    /// Lets a group reach the certificates inside, and nothing else. With `None`, no group may.
    pub fn let_through(&self, group: Option<u32>) -> Result<(), StoreError> {
        let set = || {
            let folder = fs::metadata(&self.path)?;
            let mode = folder.mode() & 0o7777;
            let wanted = match group {
                Some(_) => mode | 0o010,
                None if mode & 0o066 == 0 && is_own(&folder) => mode & !0o010,
                None => mode,
            };
            if group.is_some_and(|group| group != folder.gid()) {
                std::os::unix::fs::chown(&self.path, None, group)?;
            }
            if wanted != mode {
                fs::set_permissions(&self.path, Permissions::from_mode(wanted))?;
            }
            Ok(())
        };
        set().map_err(StoreError::io("give certs_group access to", &self.path))
    }

    /// A file that a running node cannot do without and cannot write again, if that has gone.
    pub(crate) fn lost_file(&self, has_ledger: bool) -> Option<PathBuf> {
        let (lock, ledger) = (self.path.join(LOCK), self.ledger_path());
        let is_removed = self.lock.metadata().is_ok_and(|it| it.nlink() == 0);
        let is_gone = |path: &Path| path.try_exists().is_ok_and(|exists| !exists);
        (is_removed || is_gone(&lock))
            .then_some(lock)
            .or((has_ledger && is_gone(&ledger)).then_some(ledger))
    }

    /// Writes the key and the record again if they have been removed.
    pub(crate) fn put_back(
        &self,
        key: &PrivateKey,
        record: &StoredState,
    ) -> Result<(), StoreError> {
        if !self.path.join(RECORD).exists() {
            self.save(record)?;
        }
        if self.path.join(KEY).exists() { Ok(()) } else { self.save_key(key) }
    }

    /// Removes the node, and leaves any file that is not meshjoin's.
    pub fn wipe(&self) -> Result<(), StoreError> {
        CONTENTS.iter().try_for_each(|name| files::remove_if_present(&self.path.join(name)))?;
        files::sync_folder(&self.path).map_err(StoreError::io("sync", &self.path))
    }
}

impl Drop for StateDir {
    fn drop(&mut self) {
        // Closing is not enough while a child that another thread has just forked shares the file.
        let _ = self.lock.unlock();
    }
}

fn is_own(file: &fs::Metadata) -> bool {
    file.uid() == nix::unistd::geteuid().as_raw()
}

/// Creates the directory, or returns the mode that an existing one must be given.
fn prepare(path: &Path) -> Result<Option<u32>, StoreError> {
    files::create_folder(path, 0o700).map_err(StoreError::io("create", path))?;
    let folder = fs::metadata(path).map_err(StoreError::io("read", path))?;
    let mode = folder.mode() & 0o7777;
    if !is_own(&folder) && !nix::unistd::geteuid().is_root() {
        // A volume that belongs to root and is opened to a group is that group's alone.
        return if mode & 0o002 == 0 { Ok(None) } else { Err(StoreError::Shared(path.into())) };
    }
    let is_ours = |name: &str| {
        CONTENTS.contains(&name)
            || [LOCK, "certs", "lost+found"].contains(&name)
            || name.starts_with(files::TEMPORARY_PREFIX)
    };
    let mut entries = fs::read_dir(path).map_err(StoreError::io("read", path))?.flatten();
    // Others may need to read a directory that holds their files too. Each of ours is private.
    let private = match entries.all(|entry| is_ours(&entry.file_name().to_string_lossy())) {
        // These two bits are decided later, so that a restart never shuts out a group or a service.
        true if mode & 0o066 == 0 => mode & 0o711,
        true => mode & 0o700,
        false if mode & 0o1000 != 0 => return Err(StoreError::Shared(path.into())),
        false => mode & !0o022,
    };
    Ok(Some(private).filter(|_| private != mode && (is_own(&folder) || mode & 0o002 != 0)))
}

/// Kubernetes opens every file of a volume to the pod's group, each time that it mounts it.
fn close_to_others(folder: &Path) {
    for path in CONTENTS.map(|name| folder.join(name)) {
        if let Ok(file) = fs::symlink_metadata(&path)
            && !file.is_symlink()
            && file.mode() & 0o077 != 0
        {
            // It fails for another user's file, which is reached through the group.
            let _ = fs::set_permissions(path, Permissions::from_mode(file.mode() & 0o700));
        }
    }
}
