//! Where a service's folder really is, and who could put another in its place. All of it blocks.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::unistd::geteuid;

const MAX_LINKS: u8 = 16;

/// Without links, as far as it exists.
pub fn real_path(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let real = |part: &Path| Some(part.canonicalize().ok()?.join(path.strip_prefix(part).ok()?));
    path.ancestors().find_map(real).unwrap_or_else(|| path.clone())
}

/// A part of this absolute path that another user can change. With a link there, that user could
/// have a node that is root replace or remove files anywhere.
pub(super) fn weak_spot(path: &Path) -> Option<PathBuf> {
    follow(path, true, MAX_LINKS)
}

fn follow(path: &Path, is_end: bool, links: u8) -> Option<PathBuf> {
    path.ancestors().enumerate().find_map(|(up, part)| {
        let (found, is_end) = (part.symlink_metadata().ok()?, is_end && up == 0);
        // In a sticky folder, others can add names and not replace them.
        let is_open = found.mode() & 0o022 != 0 && (is_end || found.mode() & 0o1000 == 0);
        match fs::read_link(part) {
            _ if ![0, geteuid().as_raw()].contains(&found.uid()) || links == 0 => Some(part.into()),
            Ok(target) => follow(&part.with_file_name(target), is_end, links - 1),
            Err(_) => is_open.then(|| part.into()),
        }
    })
}
