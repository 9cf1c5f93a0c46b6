//! The free space under the streams, which need not be on the ledger's disk.

use std::path::Path;

use meshjoin_agent::store::blocking;
use meshjoin_controller::Space;

const MIB: u64 = 1024 * 1024;

/// `None` if the file system does not say, so that only a failed write shows it full.
pub(super) async fn space_under(folder: &Path) -> Option<Space> {
    let folder = folder.to_owned();
    blocking(move || Space::under(&folder)).await.ok().filter(|it| it.size > 0)
}

/// Whether the server's own small writes may fail, which it does not always report.
pub(super) fn is_full(space: &Space) -> bool {
    space.writable < MIB / 4
}

/// A server that starts rewrites files, and may drop a stream for which that fails.
pub(super) async fn is_too_full_to_start(folder: &Path) -> bool {
    space_under(folder).await.is_some_and(|it| it.writable < 2 * MIB)
}
