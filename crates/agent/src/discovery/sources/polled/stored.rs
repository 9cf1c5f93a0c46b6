//! A source's last good roster, kept for a restart while the source is down.
//!
//! It is only a cache, so no fault here stops a source.

use std::{
    fs::DirBuilder,
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use meshjoin_proto::identity::Text;
use serde::{Deserialize, Serialize};

use super::roster::Roster;
use crate::store::{self, StoreError};

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Contents {
    setting: String,
    generation: u64,
    nodes: Arc<Roster>,
}

pub struct StoredRoster {
    path: PathBuf,
    setting: String,
    /// The generation on disk.
    generation: u64,
    /// A later release wrote the file, and may want it back.
    is_newer: bool,
    has_warned: bool,
}

impl StoredRoster {
    /// Also returns the stored roster, if it was read under this same `setting`.
    pub async fn open(folder: &Path, source: &str, setting: String) -> (Self, Option<Arc<Roster>>) {
        let path = folder.join(format!("{source}.json"));
        let mut stored =
            Self { path: path.clone(), setting, generation: 0, is_newer: false, has_warned: false };
        match store::blocking(move || store::read_versioned::<Contents>(&path, VERSION)).await {
            Ok(Some(Contents { setting, generation, nodes })) => {
                stored.generation = generation;
                let roster = (setting == stored.setting).then_some(nodes);
                return (stored, roster);
            }
            Ok(None) => {}
            Err(StoreError::Damaged { path, fault }) => tracing::warn!(
                "{} is damaged ({}); the next good roster replaces it",
                path.display(),
                Text::new(fault)
            ),
            Err(error) => {
                stored.is_newer = matches!(error, StoreError::Newer { .. });
                tracing::warn!("discovery source {source} starts without its last roster: {error}");
            }
        }
        (stored, None)
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Writes the roster, unless this generation is on disk already.
    pub async fn save(&mut self, generation: u64, roster: &Arc<Roster>) {
        if self.is_newer || generation == self.generation {
            return;
        }
        let path = self.path.clone();
        let contents =
            Contents { setting: self.setting.clone(), generation, nodes: roster.clone() };
        match store::blocking(move || write(&path, &contents)).await {
            Ok(()) => (self.generation, self.has_warned) = (generation, false),
            Err(error) if !self.has_warned => {
                self.has_warned = true;
                tracing::warn!("a roster is in use but will not outlive a restart: {error}");
            }
            Err(_) => {}
        }
    }
}

fn write(path: &Path, contents: &Contents) -> Result<(), StoreError> {
    if let Some(folder) = path.parent()
        && let Err(error) = DirBuilder::new().mode(0o700).create(folder)
        && error.kind() != io::ErrorKind::AlreadyExists
    {
        return Err(StoreError::io("create", folder)(error));
    }
    store::write_versioned(path, VERSION, contents)
}
