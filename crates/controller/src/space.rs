//! The free space on a disk that holds mail.

use std::{io, path::Path};

use nix::{sys::statvfs::statvfs, unistd::geteuid};

const MIB: u64 = 1024 * 1024;
/// Mail leaves a quarter of the disk, within these bounds, for joins and for the broker itself.
const RESERVE: (u64, u64) = (8 * MIB, 128 * MIB);

pub struct Space {
    /// 0 if the file system does not say.
    pub size: u64,
    /// What this user can still write.
    pub writable: u64,
    available: u64,
}

impl Space {
    /// It blocks.
    pub fn under(path: &Path) -> io::Result<Self> {
        let disk = statvfs(path)?;
        let bytes = |blocks| u64::saturating_mul(blocks, disk.fragment_size() as _);
        let available = bytes(disk.blocks_available() as _);
        let writable = if geteuid().is_root() { bytes(disk.blocks_free() as _) } else { available };
        Ok(Self { size: bytes(disk.blocks() as _), writable, available })
    }

    /// How much more mail fits. `spare` is what its store has taken from the disk and does not use.
    pub fn room(&self, spare: i64) -> u64 {
        let reserve = (self.size / 4).clamp(RESERVE.0, RESERVE.1);
        self.available.saturating_add_signed(spare).saturating_sub(reserve)
    }
}
