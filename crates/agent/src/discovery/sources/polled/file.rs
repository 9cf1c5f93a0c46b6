//! The `roster_file` setting.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use nix::fcntl::OFlag;

use super::{
    poller::Fetch,
    roster::{MAX_BYTES, Memo, Roster},
};
use crate::{discovery::SourceError, store};

pub struct RosterFile {
    path: PathBuf,
    memo: Arc<Memo>,
}

impl RosterFile {
    pub fn new(path: &Path) -> Self {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        Self { path, memo: Arc::default() }
    }
}

impl Fetch for RosterFile {
    const NAME: &str = "file";

    fn setting(&self) -> String {
        self.path.display().to_string()
    }

    fn interval(&self) -> Duration {
        Duration::from_secs(2)
    }

    async fn fetch(&mut self) -> Result<Arc<Roster>, SourceError> {
        let (path, memo) = (self.path.clone(), self.memo.clone());
        store::blocking(move || {
            let shown = path.display();
            let bytes = read(&path)
                .map_err(|error| format!("cannot read {shown}: {error}; check roster_file"))?;
            Ok(memo.parse(&bytes).map_err(|error| format!("{shown}: {error}"))?)
        })
        .await
    }
}

/// Reads one byte past the limit at most, which is enough for the parser to refuse it.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a named pipe would otherwise wait for a writer, and hold up shutdown.
    let file = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
