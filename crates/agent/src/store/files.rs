//! Atomic, synced file writes, and versioned JSON. Every function here blocks.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt, fchown},
    path::Path,
};

use rustix::fs::{Advice, fadvise};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tempfile::NamedTempFile;
use zeroize::Zeroizing;

use super::StoreError;
use crate::input;

pub(super) const TEMPORARY_PREFIX: &str = ".meshjoin-";
/// For a key or a certificate.
pub(super) const MAX_PEM: u64 = 1 << 20;
/// A record holds the statements of the whole mesh.
const MAX_JSON: u64 = 1 << 30;

/// Who may read a file. `None` is this process's own.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub mode: u32,
    pub user: Option<u32>,
    pub group: Option<u32>,
}

impl Access {
    pub fn mode(mode: u32) -> Self {
        Self { mode, user: None, group: None }
    }
}

/// A file beside `path`, which can take its place once it is synced.
pub(super) fn stage(
    path: &Path,
    bytes: &[u8],
    Access { mode, user, group }: Access,
) -> io::Result<NamedTempFile> {
    // Without the temporary name, the same fault gives the same message every time.
    let file = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(folder_of(path));
    let mut file = file.map_err(|error| error.kind())?;
    if group.is_some() {
        fchown(file.as_file(), None, group)?;
    }
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.as_file_mut().write_all(bytes)?;
    // Last, since nothing else can be done to a file that is given away.
    if user.is_some() {
        fchown(file.as_file(), user, None)?;
    }
    Ok(file)
}

/// Syncs these files. All start on their way to the disk first, so that one commit of the file
/// system's journal serves them all.
pub(super) fn sync_together(files: &[File]) -> io::Result<()> {
    files.iter().for_each(|it| _ = fadvise(it, 0, None, Advice::DontNeed));
    files.iter().try_for_each(File::sync_all)
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes the renames and removals in a folder survive power loss.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Replaces `path` with a file that only its owner can read. A crash leaves the old or the new.
pub fn write_private(path: &Path, bytes: &[u8]) -> Result<(), StoreError> {
    let write = || {
        let file = stage(path, bytes, Access::mode(0o600))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        sync_folder(folder_of(path))
    };
    write().map_err(StoreError::io("write", path))
}

/// Creates the folder with `mode`, and any above it so that everyone can pass, whatever the umask.
/// Each is synced, or a power loss could take the files inside with it.
pub(super) fn create_folder(folder: &Path, mode: u32) -> io::Result<()> {
    if folder.exists() {
        return Ok(());
    }
    create_folder(folder_of(folder), 0o755)?;
    match DirBuilder::new().mode(mode).create(folder) {
        Err(_) if folder.is_dir() => return Ok(()),
        created => created?,
    }
    let set_group_id = fs::metadata(folder)?.permissions().mode() & 0o2000;
    fs::set_permissions(folder, Permissions::from_mode(mode | set_group_id))?;
    sync_folder(folder).and_then(|()| sync_folder(folder_of(folder)))
}

pub(super) fn read_if_present(
    path: &Path,
    limit: u64,
) -> Result<Option<Zeroizing<Vec<u8>>>, StoreError> {
    match input::read_file(path, limit) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(StoreError::io("read", path)),
    }
}

pub(super) fn remove_if_present(path: &Path) -> Result<(), StoreError> {
    let result = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.map_err(StoreError::io("remove", path)),
    }
}

/// Removes what a crash left of writes in progress, which may hold a key.
pub(super) fn sweep(folder: &Path) -> Result<(), StoreError> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut leftovers =
        entries.filter(|it| it.file_name().to_string_lossy().starts_with(TEMPORARY_PREFIX));
    leftovers.try_for_each(|it| remove_if_present(&it.path()))
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    value: T,
}

/// Writes a struct as JSON, with a `version` field added.
pub fn write_versioned<T: Serialize>(
    path: &Path,
    version: u64,
    value: &T,
) -> Result<(), StoreError> {
    let json = serde_json::to_vec_pretty(&Versioned { version, value }).map_err(io::Error::from);
    write_private(path, &json.map_err(StoreError::io("write", path))?)
}

/// Reads what [`write_versioned`] wrote, or `None` if there is no such file.
pub fn read_versioned<T: DeserializeOwned>(
    path: &Path,
    known: u64,
) -> Result<Option<T>, StoreError> {
    #[derive(Deserialize)]
    struct Header {
        version: u64,
    }

    let Some(json) = read_if_present(path, MAX_JSON)? else { return Ok(None) };
    let damaged = |fault| StoreError::damaged(path, fault);
    let Header { version } = serde_json::from_slice(&json).map_err(damaged)?;
    if version > known {
        return Err(StoreError::Newer { path: path.into(), found: version, known });
    }
    serde_json::from_slice(&json).map(Some).map_err(damaged)
}
