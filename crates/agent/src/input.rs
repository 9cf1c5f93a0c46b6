//! Reading with a limit, since any path may lead to an endless file.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use bytesize::ByteSize;
use zeroize::Zeroizing;

/// The whole file, or an error of the kind `FileTooLarge` if it has more than `limit` bytes.
pub fn read_file(path: &Path, limit: u64) -> io::Result<Zeroizing<Vec<u8>>> {
    let file = File::open(path)?;
    if file.metadata()?.len() > limit { Err(too_large(limit)) } else { read(file, limit) }
}

pub fn read(source: impl Read, limit: u64) -> io::Result<Zeroizing<Vec<u8>>> {
    // Room for any secret, which growing would leave copies of.
    let mut bytes = Zeroizing::new(Vec::with_capacity(16 * 1024));
    let len = source.take(limit + 1).read_to_end(&mut bytes)?;
    if len as u64 > limit { Err(too_large(limit)) } else { Ok(bytes) }
}

pub fn text(bytes: &[u8]) -> io::Result<&str> {
    str::from_utf8(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

fn too_large(limit: u64) -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, format!("it is larger than {}", ByteSize(limit)))
}
