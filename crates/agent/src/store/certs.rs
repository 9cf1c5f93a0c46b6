//! The PEM files that other programs read. Every function that touches the disk blocks.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use meshjoin_proto::{
    identity::{Blob, KeyId, Label, PrivateKey},
    state::StoredState,
    trust::{Issuer, Pins, presented_key},
};
use pem::{EncodeConfig, LineEnding, Pem};
use zeroize::Zeroizing;

use super::{StoreError, files};
use crate::input;

const KEY: &str = "key.pem";
const CERT: &str = "cert.pem";
const BUNDLE: &str = "bundle.pem";
const CRL: &str = "crl.pem";
const REGIONS: &str = "regions";

/// What the files should hold.
pub struct CertFiles {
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
    pub fn of(record: &StoredState, key: &PrivateKey, pins: &Pins) -> Option<Self> {
        if record.is_unconfirmed() {
            return None;
        }
        let (bundle, leaf) = record.bundle.as_ref().zip(record.leaf.as_ref())?;
        let (mut anchors, mut crl) = (BTreeMap::<Label, Vec<Blob>>::new(), String::new());
        for statement in bundle.trusted().map(|held| &held.statement) {
            let certificates = statement.anchors.iter().map(|it| it.certificate.clone());
            anchors.insert(statement.region.clone(), certificates.collect());
            crl.extend(
                statement.anchors.iter().filter_map(|it| Some(pem("X509 CRL", it.crl.as_ref()?))),
            );
        }
        let home = anchors.entry(bundle.home().statement.region.clone()).or_default();
        if leaf.issuer == Issuer::Itself && !home.contains(&leaf.der) {
            home.push(leaf.der.clone());
        }
        let live = pins.iter().filter(|(key, _)| !bundle.home().has_revoked(*key));
        home.extend(live.flat_map(|(_, leaves)| leaves).cloned());

        let joined = |ders: Vec<Blob>| ders.iter().map(|der| pem("CERTIFICATE", der)).collect();
        let regions = anchors.into_iter().map(|(region, ders)| (region, joined(ders))).collect();
        Some(Self { key: key.expose_pem(), cert: pem("CERTIFICATE", &leaf.der), regions, crl })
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
        let regions = self.path.join(REGIONS);
        for folder in [&self.path, &regions] {
            files::create_folder(folder, 0o755).map_err(StoreError::io("create", folder))?;
            files::sweep(folder)?;
        }
        let bundle: String = wanted.regions.values().map(String::as_str).collect();
        let region_file = |region: &Label| regions.join(format!("{region}.pem"));
        // In this order a reader never meets a CA without its CRL, or a leaf without its CA.
        let mut contents = vec![(self.path.join(CRL), &wanted.crl)];
        contents.extend(wanted.regions.iter().map(|(region, text)| (region_file(region), text)));
        contents.extend(
            [(BUNDLE, &bundle), (KEY, &*wanted.key), (CERT, &wanted.cert)]
                .map(|(name, text)| (self.path.join(name), text)),
        );

        let mut staged = Vec::new();
        for (path, text) in &contents {
            let (mode, group) = match self.group {
                _ if *path != self.path.join(KEY) => (0o644, None),
                Some(group) => (0o640, Some(group)),
                None => (0o600, None),
            };
            if !is_current(path, text, mode, group) {
                let file = files::stage(path, text.as_bytes(), mode, group);
                staged.push((file.map_err(StoreError::io("write", path))?.into_temp_path(), path));
            }
        }
        let mut gone = region_files(&regions);
        gone.retain(|path| contents.iter().all(|(wanted, _)| wanted != path));
        if staged.is_empty() && gone.is_empty() {
            return Ok(false);
        }
        before_change();
        for (file, path) in staged {
            file.persist(path).map_err(|error| StoreError::io("replace", path)(error.error))?;
        }
        gone.iter().try_for_each(|path| files::remove_if_present(path))?;
        for folder in [&regions, &self.path] {
            files::sync_folder(folder).map_err(StoreError::io("sync", folder))?;
        }
        Ok(true)
    }

    /// Refuses a directory that holds, under our names, a key or certificate that is not `own`.
    pub fn claim(&self, own: Option<KeyId>) -> Result<(), StoreError> {
        for path in [KEY, CERT].map(|name| self.path.join(name)) {
            let Some(text) = read_regular(&path, files::MAX_PEM) else { continue };
            let Ok(block) = pem::parse(&*text) else { continue };
            let key = PrivateKey::from_pem(&String::from_utf8_lossy(&text))
                .map(|it| it.public())
                .ok()
                .or_else(|| presented_key(block.contents()).ok());
            if key.is_none_or(|key| Some(key.id()) != own) {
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
        let top = [KEY, CERT, BUNDLE, CRL].map(|name| self.path.join(name));
        top.iter()
            .chain(&region_files(&regions))
            .try_for_each(|path| files::remove_if_present(path))?;
        let _ = fs::remove_dir(regions);
        Ok(())
    }
}

fn region_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "pem")).collect()
}

fn is_current(path: &Path, text: &str, mode: u32, group: Option<u32>) -> bool {
    let has_access =
        |it: fs::Metadata| it.mode() & 0o777 == mode && group.is_none_or(|gid| gid == it.gid());
    fs::metadata(path).is_ok_and(has_access)
        && read_regular(path, text.len() as u64).is_some_and(|held| *held == text.as_bytes())
}

/// A pipe in a file's place would block for ever.
fn read_regular(path: &Path, limit: u64) -> Option<Zeroizing<Vec<u8>>> {
    path.is_file().then(|| input::read_file(path, limit).ok()).flatten()
}
