//! A folder of files that other programs read, which switch together. Every function that touches the disk blocks.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use meshjoin_proto::{
    identity::{KeyId, PrivateKey},
    state::StoredState,
    trust::{Leaf, presented_key},
};
use tempfile::TempDir;
use zeroize::Zeroizing;

use super::{
    StoreError,
    contents::{BUNDLE, CERT, CRL, CertFile, KEY, LATER_NAMES, REGIONS},
    files,
    files::Access,
};
use crate::input;

/// A link to the folder that holds the files. Each name above is a link through it, so they all switch at once.
const CURRENT: &str = ".current";
/// Starts the name of such a folder. The id of the node that wrote it comes next.
const VERSION_PREFIX: &str = ".of-";

/// It holds a folder like this one for each service.
pub(super) const SERVICES: &str = "services";
/// Room for the largest file.
const MAX_FILE: u64 = 1 << 30;
const OPEN_AT_ONCE: usize = 16;

/// What the file system says of some files. Its change time cannot be set back.
#[derive(Debug, Default, PartialEq)]
pub struct Stamp(Vec<Option<(u64, u64, i64, i64)>>);

impl Stamp {
    fn of(paths: &[PathBuf]) -> Self {
        let mark = |it: fs::Metadata| (it.ino(), it.len(), it.ctime(), it.ctime_nsec());
        Self(paths.iter().map(|path| fs::metadata(path).ok().map(mark)).collect())
    }
}

#[derive(Clone, Debug, Default)]
pub struct CertsDir {
    pub path: PathBuf,
    /// May read the key.
    pub group: Option<u32>,
    /// Owns the key, and then no group may read it.
    pub user: Option<u32>,
}

impl CertsDir {
    /// Brings the files up to date, and returns whether any changed. `before_change` runs once
    /// all new files are safely on disk and before the first takes its place.
    pub(super) fn write(
        &self,
        owner: KeyId,
        contents: &[CertFile],
        before_change: impl FnOnce(),
    ) -> Result<bool, StoreError> {
        files::create_folder(&self.path, 0o755).map_err(StoreError::io("create", &self.path))?;
        files::sweep(&self.path)?;
        let (regions, top): (Vec<_>, Vec<_>) =
            contents.iter().map(|it| &*it.name).partition(|it| it.contains('/'));
        let unwanted: Vec<_> = LATER_NAMES
            .into_iter()
            .filter(|name| !top.contains(name) && self.is_linked(name))
            .collect();
        // A key that is given away cannot be read back, but it changes only with its certificate.
        let has_changed = contents.iter().any(|it| self.holds(&self.path, it) == Some(false))
            || region_files(&self.path.join(REGIONS)).len() != regions.len()
            || !unwanted.is_empty();
        let unlinked: Vec<_> =
            [REGIONS].into_iter().chain(top).filter(|name| !self.is_linked(name)).collect();
        if !has_changed && unlinked.is_empty() {
            return Ok(false);
        }
        let current = self.path.join(CURRENT);
        for name in unlinked
            .iter()
            .filter(|name| LATER_NAMES.contains(name) && !current.join(name).exists())
        {
            let path = self.path.join(name);
            if path.symlink_metadata().is_ok() {
                tracing::warn!("{} is not meshjoin's, and is moved to {name}.old", path.display());
                fs::rename(&path, path.with_added_extension("old"))
                    .map_err(StoreError::io("move", &path))?;
            }
        }
        let before = fs::read_link(&current).ok().map(|it| self.path.join(it));
        // The one before the present has had its time for readers that were under way.
        self.versions()
            .filter(|it| Some(it) != before.as_ref())
            .try_for_each(|it| files::remove_if_present(&it))?;
        let version =
            self.stage(owner, contents).map_err(StoreError::io("write to", &self.path))?;
        if has_changed {
            before_change();
        }
        self.link(CURRENT, version.keep().file_name().unwrap_or_default().as_ref())?;
        unlinked
            .into_iter()
            .try_for_each(|name| self.link(name, &Path::new(CURRENT).join(name)))?;
        unwanted
            .into_iter()
            .try_for_each(|name| files::remove_if_present(&self.path.join(name)))?;
        files::sync_folder(&self.path).map_err(StoreError::io("sync", &self.path))?;
        Ok(has_changed)
    }

    /// A crash can leave this behind the record's.
    pub fn leaf(&self) -> Option<Leaf> {
        let block = pem::parse(&*read_regular(&self.path.join(CERT), files::MAX_PEM)?).ok()?;
        Leaf::read(block.contents().into()).ok()
    }

    /// Wakes whoever watches this folder, for a change in a service's.
    pub(super) fn touch(&self) -> Result<(), StoreError> {
        fs::read_link(self.path.join(CURRENT)).map_or(Ok(()), |target| self.link(CURRENT, &target))
    }

    fn is_linked(&self, name: &str) -> bool {
        fs::read_link(self.path.join(name)).is_ok_and(|to| to == Path::new(CURRENT).join(name))
    }

    fn access(&self, file: &CertFile) -> Access {
        match (self.user, self.group) {
            _ if !file.is_private() => Access::mode(0o644),
            (None, Some(_)) => Access { mode: 0o640, user: None, group: self.group },
            (user, _) => Access { mode: 0o600, user, group: None },
        }
    }

    /// Whether the folder has this file. `None` if it looks so, and belongs to a user whose files this process may not read.
    fn holds(&self, folder: &Path, file: &CertFile) -> Option<bool> {
        let (path, Access { mode, user, group }) = (folder.join(&file.name), self.access(file));
        let has_access = |it: fs::Metadata| {
            // One that was given to a user must come back.
            let is_owned = !file.is_private()
                || user
                    .or_else(|| Some(fs::metadata(self.path.join(CURRENT)).ok()?.uid()))
                    .is_none_or(|id| id == it.uid());
            it.is_file()
                && it.mode() & 0o777 == mode
                && is_owned
                && group.is_none_or(|id| id == it.gid())
        };
        match fs::metadata(&path).is_ok_and(has_access).then(|| input::read_file(&path, MAX_FILE)) {
            Some(Err(error))
                if user.is_some() && error.kind() == io::ErrorKind::PermissionDenied =>
            {
                None
            }
            held => Some(held.is_some_and(|it| it.is_ok_and(|bytes| file.is_in(&bytes)))),
        }
    }

    /// A synced folder with these files. Those that have not changed are the same files as before.
    fn stage(&self, owner: KeyId, contents: &[CertFile]) -> io::Result<TempDir> {
        let folder = tempfile::Builder::new()
            .prefix(&format!("{VERSION_PREFIX}{owner}-"))
            .tempdir_in(&self.path)
            .map_err(|error| error.kind())?;
        let (regions, current) = (folder.path().join(REGIONS), self.path.join(CURRENT));
        fs::create_dir(&regions)?;
        for path in [&regions, folder.path()] {
            fs::set_permissions(path, Permissions::from_mode(0o755))?;
        }
        for part in contents.chunks(OPEN_AT_ONCE) {
            let mut written = Vec::new();
            for file in part {
                let path = folder.path().join(&file.name);
                if !(self.holds(&current, file) == Some(true)
                    && fs::hard_link(current.join(&file.name), &path).is_ok())
                {
                    written.push(
                        files::stage(&path, &file.bytes()?, self.access(file))?.persist(&path)?,
                    );
                }
            }
            files::sync_together(&written)?;
        }
        [&regions, folder.path()].into_iter().try_for_each(files::sync_folder)?;
        // Or a power loss could keep the link and lose what it leads to.
        files::sync_folder(&self.path).map(|()| folder)
    }

    fn link(&self, name: &str, target: &Path) -> Result<(), StoreError> {
        let (path, new) =
            (self.path.join(name), self.path.join(format!("{}link", files::TEMPORARY_PREFIX)));
        // Version 1 had a folder here, which may hold files of the operator's too.
        if path.is_dir() && !path.is_symlink() {
            region_files(&path).iter().try_for_each(|it| files::remove_if_present(it))?;
            fs::remove_dir(&path)
                .or_else(|_| fs::rename(&path, path.with_extension("old")))
                .map_err(StoreError::io("move", &path))?;
        }
        symlink(target, &new)
            .and_then(|()| fs::rename(&new, &path))
            .map_err(StoreError::io("replace", &path))
    }

    fn versions(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        entries
            .filter(|it| it.file_name().to_string_lossy().starts_with(VERSION_PREFIX))
            .map(|it| it.path())
    }

    /// Refuses a directory that holds, under our names, a key or certificate that this node has not written.
    pub fn claim(&self, record: &StoredState) -> Result<(), StoreError> {
        let prefix = record.files_id().map(|id| format!("{VERSION_PREFIX}{id}-"));
        let is_in_own_folder = |path: &PathBuf| {
            fs::canonicalize(path).is_ok_and(|it| {
                prefix.as_ref().is_some_and(|own| {
                    files::folder_of(&it)
                        .file_name()
                        .unwrap_or_default()
                        .to_string_lossy()
                        .starts_with(own)
                })
            })
        };
        // Version 1 wrote the member key itself.
        let own = [record.files_id(), record.leaf.as_ref().map(|it| it.key.id())];
        for path in [KEY, CERT]
            .map(|name| self.path.join(name))
            .into_iter()
            .filter(|it| !is_in_own_folder(it))
        {
            let Some(text) = read_regular(&path, files::MAX_PEM) else { continue };
            let Ok(block) = pem::parse(&*text) else { continue };
            let key = PrivateKey::from_pem(&String::from_utf8_lossy(&text))
                .map(|it| it.public())
                .ok()
                .or_else(|| presented_key(block.contents()).ok());
            if key.is_none_or(|key| !own.contains(&Some(key.id()))) {
                return Err(StoreError::Foreign(path));
            }
        }
        Ok(())
    }

    /// Refuses a folder that has no set yet, and has anything under one of our names.
    pub(super) fn check_unused(&self) -> Result<(), StoreError> {
        let mut paths = [KEY, CERT, BUNDLE, CRL, REGIONS]
            .into_iter()
            .chain(LATER_NAMES)
            .map(|name| self.path.join(name));
        paths
            .find(|it| it.symlink_metadata().is_ok())
            .filter(|_| !self.is_in_use())
            .map_or(Ok(()), |it| Err(StoreError::Foreign(it)))
    }

    /// Differs from an earlier one if any of the files was touched in between.
    pub(crate) fn stamp(&self) -> Stamp {
        let mut paths = region_files(&self.path.join(REGIONS));
        paths.sort_unstable();
        paths.extend(
            [KEY, CERT, BUNDLE, CRL]
                .into_iter()
                .chain(LATER_NAMES)
                .map(|name| self.path.join(name)),
        );
        Stamp::of(&paths)
    }

    /// Removes meshjoin's files, and leaves any others.
    pub fn clear(&self) -> Result<(), StoreError> {
        let regions = self.path.join(REGIONS);
        if !regions.is_symlink() {
            region_files(&regions).iter().try_for_each(|path| files::remove_if_present(path))?;
        }
        let _ = fs::remove_dir(&regions).or_else(|_| fs::remove_file(&regions));
        let later = LATER_NAMES.into_iter().filter(|name| self.is_linked(name));
        let top: Vec<_> = later
            .chain([KEY, CERT, BUNDLE, CRL, CURRENT])
            .map(|name| self.path.join(name))
            .collect();
        top.into_iter()
            .chain(self.versions())
            .try_for_each(|path| files::remove_if_present(&path))?;
        self.clear_services(|_| true)
    }

    /// Removes the folders under `services` that hold a set of meshjoin's, and whose path passes the test.
    pub(super) fn clear_services(&self, must_go: impl Fn(&Path) -> bool) -> Result<(), StoreError> {
        let folder = self.path.join(SERVICES);
        for path in fs::read_dir(&folder).into_iter().flatten().flatten().map(|it| it.path()) {
            let service = Self { path, ..Self::default() };
            if must_go(&service.path) && service.is_in_use() {
                service.clear()?;
                let _ = fs::remove_dir(&service.path);
            }
        }
        let _ = fs::remove_dir(folder);
        Ok(())
    }

    /// Whether meshjoin has written a set here.
    pub(super) fn is_in_use(&self) -> bool {
        self.versions().next().is_some()
    }
}

fn region_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "pem")).collect()
}

/// A pipe in a file's place would block for ever.
fn read_regular(path: &Path, limit: u64) -> Option<Zeroizing<Vec<u8>>> {
    path.is_file().then(|| input::read_file(path, limit).ok()).flatten()
}
