//! The PEM files that other programs read. Every function that touches the disk blocks.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use meshjoin_proto::{
    identity::{Blob, KeyId, Label, PrivateKey},
    state::{NodeState, StoredState},
    trust::{Issuer, presented_key},
};
use pem::{EncodeConfig, LineEnding, Pem};
use tempfile::TempDir;
use zeroize::Zeroizing;

use super::{StoreError, files};
use crate::input;

const KEY: &str = "key.pem";
const CERT: &str = "cert.pem";
const BUNDLE: &str = "bundle.pem";
const CRL: &str = "crl.pem";
const REGIONS: &str = "regions";
/// A link to the folder that holds the files. Each name above is a link through it, so they all switch at once.
const CURRENT: &str = ".current";
/// Starts the name of such a folder. The id of the node that wrote it comes next.
const VERSION_PREFIX: &str = ".of-";
const NAMES: [&str; 5] = [CRL, REGIONS, BUNDLE, KEY, CERT];

/// What the files should hold.
pub struct CertFiles {
    owner: KeyId,
    key: Zeroizing<String>,
    cert: String,
    regions: BTreeMap<Label, String>,
    crl: String,
}

fn pem(label: &str, der: &[u8]) -> String {
    pem::encode_config(&Pem::new(label, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}

impl CertFiles {
    /// `None` until the node has a certificate.
    pub fn of(record: &NodeState) -> Option<Self> {
        if record.is_unconfirmed() {
            return None;
        }
        let (bundle, (leaf, key)) = record.bundle.as_ref().zip(record.credential())?;
        let (mut anchors, mut crl) = (BTreeMap::<Label, Vec<Blob>>::new(), String::new());
        for statement in bundle.trusted().map(|held| &held.statement) {
            let certificates = statement.anchors.iter().map(|it| it.certificate.clone());
            anchors.insert(statement.region.clone(), certificates.collect());
            crl.extend(
                statement.anchors.iter().filter_map(|it| Some(pem("X509 CRL", it.crl.as_ref()?))),
            );
        }
        if let Some(home) = anchors.get_mut(&bundle.home().statement.region) {
            if leaf.issuer == Issuer::Itself && !home.contains(&leaf.der) {
                home.push(leaf.der.clone());
            }
            home.extend(record.pins().iter().flat_map(|(_, leaves)| leaves).cloned());
        }

        let joined = |ders: Vec<Blob>| ders.iter().map(|der| pem("CERTIFICATE", der)).collect();
        let regions = anchors.into_iter().map(|(region, ders)| (region, joined(ders))).collect();
        Some(Self {
            owner: record.files_id()?,
            key: key.expose_pem(),
            cert: pem("CERTIFICATE", &leaf.der),
            regions,
            crl,
        })
    }
}

/// What the file system says of some files. Its change time cannot be set back.
#[derive(Debug, Default, PartialEq)]
pub struct Stamp(Vec<Option<(u64, u64, i64, i64)>>);

impl Stamp {
    fn of(paths: &[PathBuf]) -> Self {
        let mark = |it: fs::Metadata| (it.ino(), it.len(), it.ctime(), it.ctime_nsec());
        Self(paths.iter().map(|path| fs::metadata(path).ok().map(mark)).collect())
    }
}

#[derive(Clone, Debug)]
pub struct CertsDir {
    pub path: PathBuf,
    /// May read the key.
    pub group: Option<u32>,
}

impl CertsDir {
    /// Brings the files up to date, and returns whether any changed. `before_change` runs once
    /// all new files are safely on disk and before the first takes its place.
    pub fn write(
        &self,
        wanted: &CertFiles,
        before_change: impl FnOnce(),
    ) -> Result<bool, StoreError> {
        files::create_folder(&self.path, 0o755).map_err(StoreError::io("create", &self.path))?;
        files::sweep(&self.path)?;
        let bundle: String = wanted.regions.values().map(String::as_str).collect();
        let top =
            [(CRL, &wanted.crl), (BUNDLE, &bundle), (KEY, &*wanted.key), (CERT, &wanted.cert)];
        let regions =
            wanted.regions.iter().map(|(region, text)| (format!("{REGIONS}/{region}.pem"), text));
        let contents: Vec<_> = top
            .map(|(name, text)| (name.into(), text))
            .into_iter()
            .chain(regions)
            .map(|(name, text)| self.file(name, text))
            .collect();
        let current = self.path.join(CURRENT);
        let has_changed = contents.iter().any(|it| !it.is_at(&self.path))
            || region_files(&self.path.join(REGIONS)).len() != wanted.regions.len();
        let unlinked: Vec<_> = NAMES
            .into_iter()
            .filter(|name| {
                !fs::read_link(self.path.join(name))
                    .is_ok_and(|to| to == Path::new(CURRENT).join(name))
            })
            .collect();
        if !has_changed && unlinked.is_empty() {
            return Ok(false);
        }
        let before = fs::read_link(&current).ok().map(|it| self.path.join(it));
        // The one before the present has had its time for readers that were under way.
        self.versions()
            .filter(|it| Some(it) != before.as_ref())
            .try_for_each(|it| files::remove_if_present(&it))?;
        let version =
            self.stage(wanted.owner, &contents).map_err(StoreError::io("write to", &self.path))?;
        if has_changed {
            before_change();
        }
        self.link(CURRENT, version.keep().file_name().unwrap_or_default().as_ref())?;
        unlinked
            .into_iter()
            .try_for_each(|name| self.link(name, &Path::new(CURRENT).join(name)))?;
        files::sync_folder(&self.path).map_err(StoreError::io("sync", &self.path))?;
        Ok(has_changed)
    }

    fn file<'a>(&self, name: String, text: &'a str) -> CertFile<'a> {
        let (mode, group) = match self.group {
            _ if name != KEY => (0o644, None),
            Some(group) => (0o640, Some(group)),
            None => (0o600, None),
        };
        CertFile { name, text, mode, group }
    }

    /// A synced folder with these files. Those that have not changed are the same files as before.
    fn stage(&self, owner: KeyId, contents: &[CertFile]) -> io::Result<TempDir> {
        let folder = tempfile::Builder::new()
            .prefix(&format!("{VERSION_PREFIX}{owner}-"))
            .tempdir_in(&self.path)
            .map_err(|error| error.kind())?;
        let (regions, current) = (folder.path().join(REGIONS), self.path.join(CURRENT));
        fs::create_dir(&regions)?;
        for file in contents {
            let path = folder.path().join(&file.name);
            if !(file.is_at(&current) && fs::hard_link(current.join(&file.name), &path).is_ok()) {
                files::stage(&path, file.text.as_bytes(), file.mode, file.group)?.persist(&path)?;
            }
        }
        for path in [&regions, folder.path()] {
            fs::set_permissions(path, Permissions::from_mode(0o755))?;
            files::sync_folder(path)?;
        }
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

    /// Differs from an earlier one if any of the files was touched in between.
    pub(crate) fn stamp(&self) -> Stamp {
        let mut paths = region_files(&self.path.join(REGIONS));
        paths.sort();
        paths.extend([KEY, CERT, BUNDLE, CRL].map(|name| self.path.join(name)));
        Stamp::of(&paths)
    }

    /// Removes meshjoin's files, and leaves any others.
    pub fn clear(&self) -> Result<(), StoreError> {
        let regions = self.path.join(REGIONS);
        region_files(&regions).iter().try_for_each(|path| files::remove_if_present(path))?;
        let _ = fs::remove_dir(&regions).or_else(|_| fs::remove_file(&regions));
        let top = [KEY, CERT, BUNDLE, CRL, CURRENT].map(|name| self.path.join(name));
        top.into_iter().chain(self.versions()).try_for_each(|path| files::remove_if_present(&path))
    }
}

fn region_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "pem")).collect()
}

struct CertFile<'a> {
    name: String,
    text: &'a str,
    mode: u32,
    group: Option<u32>,
}

impl CertFile<'_> {
    fn is_at(&self, folder: &Path) -> bool {
        let path = folder.join(&self.name);
        let has_access = |it: fs::Metadata| {
            it.mode() & 0o777 == self.mode && self.group.is_none_or(|gid| gid == it.gid())
        };
        fs::metadata(&path).is_ok_and(has_access)
            && read_regular(&path, self.text.len() as u64)
                .is_some_and(|held| *held == self.text.as_bytes())
    }
}

/// A pipe in a file's place would block for ever.
fn read_regular(path: &Path, limit: u64) -> Option<Zeroizing<Vec<u8>>> {
    path.is_file().then(|| input::read_file(path, limit).ok()).flatten()
}
