//! Reading the files that a URL names. Every function here blocks.

use std::{
    fmt::Display,
    fs::File,
    io,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

use meshjoin_agent::input;
use zeroize::Zeroizing;

use super::fault::Fault;

/// Several times a bundle of all public CAs.
const MAX_LEN: u64 = 1024 * 1024;

pub(super) struct NamedFile<'a> {
    /// The key of the URL that names it.
    pub key: &'static str,
    pub path: &'a Path,
}

impl NamedFile<'_> {
    pub fn read(&self) -> Result<Zeroizing<Vec<u8>>, Fault> {
        self.read_unless_mode(0)
    }

    pub fn read_secret(&self) -> Result<Zeroizing<Vec<u8>>, Fault> {
        self.read_unless_mode(0o007)
    }

    fn read_unless_mode(&self, forbidden: u32) -> Result<Zeroizing<Vec<u8>>, Fault> {
        let failed = |error: io::Error| {
            self.fault(format!("cannot be read: {error}; check its path and owner"))
        };
        // Opening a pipe would wait for a writer.
        let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(self.path);
        let file = file.map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        if !metadata.is_file() || metadata.len() > MAX_LEN {
            return Err(self.fault("is not a regular file of at most 1 MiB; check its path"));
        } else if metadata.permissions().mode() & forbidden != 0 {
            return Err(self.fault("is open to every user; run `chmod o=` on it"));
        }
        let bytes = input::read(file, MAX_LEN).map_err(failed)?;
        Ok(Zeroizing::new(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into()))
    }

    pub fn fault(&self, what: impl Display) -> Fault {
        Fault::refusal(format!("the {} {} {what}", self.key, self.path.display()))
    }
}
