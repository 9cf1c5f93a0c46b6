//! The node's end of the control socket, which only its own user and root may use.

use std::{
    fs::{self, File, Permissions},
    io,
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use meshjoin_agent::store::{StateDir, StoreError};
use tokio::{
    net::{UnixListener, UnixStream},
    task::JoinSet,
};

use super::{Channel, Failure, Request};

/// Holds the largest request, which is a message in base64.
const REQUEST_LIMIT: usize = 2 * 1024 * 1024;
const MAX_CLIENTS: usize = 512;
const LONGEST_SOCKET_PATH: usize = 107;

pub trait Handler: Send + Sync + 'static {
    /// Sends the answer on `channel`. An error is sent for it.
    fn handle(
        &self,
        request: Request,
        channel: &mut Channel,
    ) -> impl Future<Output = Result<(), Failure>> + Send;
}

/// A path that fits a socket address, however deep the state directory is.
pub(super) struct SocketPath {
    pub path: PathBuf,
    _folder: Option<File>,
}

impl SocketPath {
    pub fn new(state_dir: &Path) -> io::Result<Self> {
        let path = StateDir::socket_in(state_dir);
        if path.as_os_str().len() <= LONGEST_SOCKET_PATH {
            return Ok(Self { path, _folder: None });
        }
        let folder = File::open(state_dir)?;
        let path = StateDir::socket_in(Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())));
        Ok(Self { path, _folder: Some(folder) })
    }
}

pub struct ControlSocket {
    listener: UnixListener,
    path: PathBuf,
    /// Keeps the lock until the socket is gone, so that it is never another node's that goes.
    _state: Arc<StateDir>,
}

impl ControlSocket {
    pub fn bind(state: Arc<StateDir>) -> Result<Self, StoreError> {
        let path = StateDir::socket_in(state.path());
        let bind = || {
            let _ = fs::remove_file(&path);
            let listener = UnixListener::bind(&SocketPath::new(state.path())?.path)?;
            fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener)
        };
        Ok(Self {
            listener: bind().map_err(StoreError::io("listen on", &path))?,
            path,
            _state: state,
        })
    }

    pub async fn serve(self, handler: Arc<impl Handler>, stopped: impl Future<Output = ()>) {
        let (mut clients, mut stopped) = (JoinSet::new(), std::pin::pin!(stopped));
        loop {
            tokio::select! {
                () = &mut stopped => return clients.shutdown().await,
                Some(_) = clients.join_next() => {}
                accepted = self.listener.accept(), if clients.len() < MAX_CLIENTS => match accepted {
                    Ok((stream, _)) if is_allowed(&stream) => drop(clients.spawn(answer(stream, handler.clone()))),
                    Ok(_) => {}
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                },
            }
        }
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The socket follows the umask for an instant before its mode is set. This check has no such gap.
fn is_allowed(stream: &UnixStream) -> bool {
    stream
        .peer_cred()
        .is_ok_and(|peer| peer.uid() == 0 || peer.uid() == nix::unistd::geteuid().as_raw())
}

async fn answer(stream: UnixStream, handler: Arc<impl Handler>) {
    let mut channel = Channel::new(stream, REQUEST_LIMIT);
    let outcome = match channel.recv().await {
        Ok(request) => handler.handle(request, &mut channel).await,
        Err(failure) => Err(failure),
    };
    if let Err(failure) = outcome {
        let _ = channel.write::<()>(Err(&failure)).await;
    }
}
