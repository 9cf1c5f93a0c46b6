//! The socket's file, which every local user may connect to.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::{
        fs::{FileTypeExt, MetadataExt, PermissionsExt},
        net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
};

use meshjoin_agent::store::StoreError;

/// It goes when this is dropped, unless it is another's by then.
pub struct SocketFile {
    pub path: PathBuf,
    pub inode: u64,
}

/// Also returns the inode. It blocks.
pub fn bind(path: &Path) -> Result<(UnixListener, u64), StoreError> {
    let bind = || {
        make_folder(path.parent().unwrap_or(path))?;
        match path.symlink_metadata() {
            Ok(it) if !it.file_type().is_socket() => {
                return Err(io::Error::new(io::ErrorKind::AddrInUse, "it is not a socket"));
            }
            Ok(_) if UnixStream::connect(path).is_ok() => {
                return Err(io::Error::new(io::ErrorKind::AddrInUse, "another program serves it"));
            }
            Ok(_) => fs::remove_file(path)?,
            Err(_) => {}
        }
        let listener = UnixListener::bind(path)?;
        listener.set_nonblocking(true)?;
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
        Ok((listener, path.metadata()?.ino()))
    };
    bind().map_err(StoreError::io("listen on", path))
}

/// Open to all, whatever the umask is.
fn make_folder(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.exists()) else { return Ok(()) };
    make_folder(parent)?;
    fs::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.path.symlink_metadata().is_ok_and(|it| it.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
