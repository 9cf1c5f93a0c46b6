//! A command's end of the control socket.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use tokio::{
    net::UnixStream,
    time::{Instant, sleep, timeout},
};

use super::{Channel, Failure, Line, Request, socket::SocketPath};

/// A script may run a command right after it has started the node.
const START_GRACE: Duration = Duration::from_secs(2);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Client {
    state_dir: PathBuf,
    /// What to do if no node is there, where that is not to start one.
    advice: Option<String>,
    patience: Duration,
}

impl Client {
    pub fn new(state_dir: &Path, advice: Option<String>) -> Self {
        Self { state_dir: state_dir.into(), advice, patience: ANSWER_TIMEOUT }
    }

    /// How long [`Self::ask`] waits.
    pub fn patient_for(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Sends a request, unless no node is running.
    pub async fn try_open(&self, request: &Request) -> Result<Option<Channel>, Failure> {
        let connect = async { UnixStream::connect(&SocketPath::new(&self.state_dir)?.path).await };
        let mut channel = match connect.await {
            Ok(stream) => Channel::new(stream, usize::MAX),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
            {
                return Ok(None);
            }
            Err(error) => {
                let place = self.state_dir.display();
                return Err(Failure::new(
                    1,
                    format!(
                        "cannot reach the node in {place}: {error}; use sudo, or run this as the node's user"
                    ),
                ));
            }
        };
        channel.send(request).await?;
        Ok(Some(channel))
    }

    pub fn open<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Channel, Failure>> {
        Box::pin(async {
            self.open_if_started(request).await?.ok_or_else(|| Failure::new(1, self.not_running()))
        })
    }

    /// Like [`Self::try_open`], but it waits for a node that is just starting.
    pub async fn open_if_started(&self, request: &Request) -> Result<Option<Channel>, Failure> {
        let deadline = Instant::now() + START_GRACE;
        while Instant::now() < deadline {
            if let Some(channel) = self.try_open(request).await? {
                return Ok(Some(channel));
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(None)
    }

    pub async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Failure> {
        self.ask_for_line(request).await?.read()
    }

    pub async fn ask_for_line(&self, request: &Request) -> Result<Line, Failure> {
        Self::answer_within(self.patience, &mut self.open(request).await?).await
    }

    pub async fn answer<T: DeserializeOwned>(channel: &mut Channel) -> Result<T, Failure> {
        Self::answer_within(ANSWER_TIMEOUT, channel).await?.read()
    }

    async fn answer_within(patience: Duration, channel: &mut Channel) -> Result<Line, Failure> {
        let silent = |_| {
            Failure::new(1, format!("the node has not answered for {patience:?}; check its log"))
        };
        timeout(patience, channel.recv_line()).await.map_err(silent)?
    }

    pub fn not_running(&self) -> String {
        let advice = self
            .advice
            .as_deref()
            .unwrap_or("start it with `meshjoin run`, or pass its --state-dir");
        format!("no node is running in {}; {advice}", self.state_dir.display())
    }
}
