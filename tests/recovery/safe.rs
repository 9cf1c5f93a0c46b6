//! The copies of a controller that an operator keeps, or a thief takes.

use std::{fs, path::PathBuf, process::Command};

use crate::common::{Host, Output, Site, raw, until};

/// A path that nothing has yet.
fn unused(site: &Site, kind: &str) -> PathBuf {
    (1..).map(|number| site.path(format!("{kind}-{number}"))).find(|it| !it.exists()).unwrap()
}

/// A backup and its key file.
pub struct Backup {
    pub file: String,
    pub key: String,
}

impl Backup {
    /// With a new key file, and not yet written.
    pub fn new(site: &Site) -> Self {
        let key = unused(site, "key").display().to_string();
        fs::write(&key, meshjoin::Secret::generate().expose_token().as_bytes()).unwrap();
        Self { file: format!("{key}.backup"), key }
    }

    #[track_caller]
    pub fn of(site: &Site, controller: &Host) -> Self {
        let backup = Self::new(site);
        backup.write(controller, &[]).ok();
        backup
    }

    /// A second one, under the same key file.
    #[track_caller]
    pub fn later(&self, controller: &Host) -> Self {
        let backup = Self { file: format!("{}.later", self.file), key: self.key.clone() };
        backup.write(controller, &[]).ok();
        backup
    }

    pub fn write(&self, controller: &Host, flags: &[&str]) -> Output {
        controller.cli(&[&["backup", &self.file, "--key-file", &self.key], flags].concat())
    }

    pub fn restore(&self, host: &Host, flags: &[&str]) -> Output {
        host.cli(&[&["restore", &self.file, "--key-file", &self.key], flags].concat())
    }

    /// Kills the controller, and runs the restored one on a new machine at the same address.
    #[track_caller]
    pub fn replace(&self, site: &Site, mut lost: Host, flags: &[&str]) -> Host {
        lost.kill();
        // Restores rank by the second, and the lost controller may be one of this second.
        let second = raw::now().whole_seconds();
        until("the next second", || raw::now().whole_seconds() > second);
        let new = lost.twin(unused(site, "restored"));
        self.restore(&new, flags).ok();
        new.started()
    }
}

/// A copy of a controller's disk.
pub struct Snapshot(PathBuf);

impl Snapshot {
    /// The controller is stopped meanwhile.
    #[track_caller]
    pub fn of(site: &Site, controller: &mut Host) -> Self {
        let copy = unused(site, "snapshot");
        controller.stop();
        Output::of(Command::new("cp").arg("-a").arg(&controller.state_dir).arg(&copy), b"").ok();
        controller.start();
        Self(copy)
    }

    /// Kills the controller, and runs the copy in its place.
    #[track_caller]
    pub fn revert(self, mut controller: Host) -> Host {
        controller.kill();
        fs::remove_dir_all(&controller.state_dir).unwrap();
        fs::rename(self.0, &controller.state_dir).unwrap();
        controller.started()
    }

    /// Another machine with this disk and the controller's address, not yet started.
    pub fn beside(self, controller: &Host) -> Host {
        controller.twin(self.0)
    }
}
