use std::{fs, net::SocketAddr, path::PathBuf};

use meshjoin::Sources;
use tempfile::TempDir;

use super::{Rig, broken_roster, roster_of, skip};
use crate::sources::running::POLL;

pub struct FileRig(TempDir);

impl FileRig {
    pub fn path(&self) -> PathBuf {
        self.0.path().join("roster.yml")
    }

    pub fn replace(&self, text: &str) {
        let draft = self.0.path().join("draft");
        fs::write(&draft, text).unwrap();
        fs::rename(draft, self.path()).unwrap();
    }
}

impl Rig for FileRig {
    const NAME: &str = "file";
    const FAULTS: &[&str] =
        &["line 1", "no `nodes` list", "No such file", "16 MiB", "kind of identity"];

    async fn start() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn settings(&self) -> Sources {
        Sources { roster_file: Some(self.path()), ..Sources::default() }
    }

    fn list(&self, addresses: &[SocketAddr]) {
        self.replace(&roster_of(addresses));
    }

    fn fail(&self, fault: &str) {
        match fault {
            "No such file" => fs::remove_file(self.path()).unwrap(),
            _ => self.replace(&broken_roster(fault)),
        }
    }

    async fn polled(&self) {
        skip(3 * POLL).await;
    }
}
