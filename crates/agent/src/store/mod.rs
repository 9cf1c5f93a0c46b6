//! What a node keeps: its state directory, and the files for other programs.

mod certs;
mod contents;
mod coverage;
mod delivery;
mod files;
#[cfg(feature = "pkcs12")]
mod pkcs12;
mod places;
mod services;
mod state_dir;
mod users;

use std::{
    io,
    path::{Path, PathBuf},
};

pub use certs::{CertsDir, Stamp};
pub use contents::{CertsFormat, to_pem};
pub use delivery::{Delivered, Delivery};
pub use files::{folder_of, read_versioned, sync_folder, write_private, write_versioned};
pub use places::real_path;
pub use services::{ServiceConfig, Services};
pub use state_dir::StateDir;
pub use users::{file_owner, user_id};

/// Why a file or folder of the node cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The system refused.
    #[error("cannot {action} {path}: {source}; {}", advice(.source))]
    Io {
        /// What was tried, as a verb.
        action: &'static str,
        /// With what.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// Another process has this state directory.
    #[error("another meshjoin is using {0}; stop it first, or give this one its own --state-dir")]
    Locked(PathBuf),
    /// A file of the node has gone.
    #[error(
        "{0} is missing; put it back from a backup, or run `meshjoin reset --yes` to start over as a new node"
    )]
    Missing(PathBuf),
    /// A file of the node cannot be read.
    #[error(
        "{path} is damaged ({fault}); put it back from a backup, or run `meshjoin reset --yes` to start over as a new node"
    )]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        fault: String,
    },
    /// A later meshjoin wrote the file.
    #[error("{path} has format {found}, and this meshjoin reads up to {known}; upgrade meshjoin")]
    Newer {
        /// The file.
        path: PathBuf,
        /// Its format.
        found: u64,
        /// The newest that this version reads.
        known: u64,
    },
    /// `certs_dir` holds this file of somebody else's.
    #[error(
        "{0} belongs to another program or node, and would be overwritten; move it away, or choose another folder"
    )]
    Foreign(PathBuf),
    /// Other users can write to this folder.
    #[error("other users can write to {0}, and could swap this node's files; use a folder inside it, which meshjoin makes private: set state_dir (MESHJOIN_STATE_DIR) to {own}", own = .0.join("meshjoin").display())]
    Shared(PathBuf),
}

impl StoreError {
    /// For `map_err`.
    pub fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.into(), source }
    }

    /// Makes [`Self::Damaged`].
    pub fn damaged(path: &Path, fault: impl ToString) -> Self {
        Self::Damaged { path: path.into(), fault: fault.to_string() }
    }
}

fn advice(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some disk space",
        io::ErrorKind::PermissionDenied => "run as its owner, or fix its permissions",
        io::ErrorKind::FileTooLarge => "check that it is the right file",
        io::ErrorKind::ReadOnlyFilesystem => {
            "mount a writable volume there, or choose another path"
        }
        io::ErrorKind::AddrInUse => "choose another path",
        _ => "check the path and its disk",
    }
}

/// Runs file or database work off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    // Boxed, so that the binary has tokio's task code once for each result type, and not for each caller.
    let work: Box<dyn FnOnce() -> T + Send> = Box::new(work);
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Only a runtime that is shutting down cancels it, and that drops this future next.
        Err(Err(_)) => std::future::pending().await,
    }
}
