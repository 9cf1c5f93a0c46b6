//! How long a joiner waits for an answer. On a slow path a statement takes minutes.

use std::time::Duration;

use meshjoin_proto::{
    identity::{HostPort, Text, Time},
    join::JoinError,
    wire::{Frame, Response},
};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::transport::{Connection, ConnectionError};

pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// Bytes a second. Nothing comes back while a statement goes up, and buffers on the way hide how
/// far it has got, so it is given the time that this rate needs.
const SLOWEST_UPLOAD: usize = 4 * 1024;
/// The shortest heartbeat. The parent's own is known only from its verdict.
const SIGN_OF_LIFE: Duration = Duration::from_millis(100);

pub(super) fn no_reply(address: &HostPort, fault: ConnectionError) -> JoinError {
    JoinError::NoReply { address: address.clone(), fault: Text::new(fault) }
}

/// Waits for a peer that has proved nothing yet, and so gets no more time by sending.
pub(super) async fn briefly<T>(
    address: &HostPort,
    answer: impl Future<Output = Result<T, ConnectionError>>,
) -> Result<T, JoinError> {
    let answer = timeout(ANSWER_TIMEOUT, answer).await.unwrap_or(Err(ConnectionError::Silent));
    answer.map_err(|fault| no_reply(address, fault))
}

/// Waits for a proved parent's verdict on a request that was queued with `uploaded` bytes of
/// statement.
pub(super) async fn verdict(
    connection: &mut Connection,
    uploaded: usize,
    transfers: &TaskTracker,
) -> Result<Response, ConnectionError> {
    let (meter, upload) =
        (connection.meter().clone(), Duration::from_secs((uploaded / SLOWEST_UPLOAD) as u64));
    let (mut heard, mut _transfer) = (meter.read(), (!upload.is_zero()).then(|| transfers.token()));
    let mut receive = std::pin::pin!(async {
        loop {
            if let Ok(response) = timeout(SIGN_OF_LIFE, connection.recv()).await {
                return response;
            }
            // The parent's end is a link from the verdict's first byte, and counts heartbeats.
            // A pong asks for no reply, which would only wait behind the verdict.
            if std::mem::replace(&mut heard, meter.read()) != heard {
                _transfer = Some(transfers.token());
                connection.queue(&Frame::Pong { clock: Time::default(), links: 0 })?;
            }
        }
    });
    if !upload.is_zero()
        && let Ok(response) = timeout(upload, &mut receive).await
    {
        return response;
    }
    meter.while_arriving(ANSWER_TIMEOUT, receive).await.unwrap_or(Err(ConnectionError::Silent))
}
