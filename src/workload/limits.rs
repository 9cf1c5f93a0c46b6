//! What one local user may take of the node.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use super::grpc::{Code, Status};

/// Envoy lists all its extensions in a request.
pub const MAX_MESSAGE: usize = 256 * 1024;
/// Of connections, and of streams.
pub const MAX_OPEN: usize = 1024;
/// The same for all users without a service together, since one person can have many user ids.
pub const MAX_OPEN_TO_STRANGERS: usize = 64;
/// For the requests that are still arriving.
const ROOM: usize = 4 * 1024 * 1024;

/// A token bucket.
struct Rate {
    per_second: f64,
    burst: f64,
    left: Mutex<(f64, Instant)>,
}

impl Rate {
    fn new(per_second: f64, burst: f64) -> Self {
        Self { per_second, burst, left: Mutex::new((burst, Instant::now())) }
    }

    fn take(&self, count: usize, what: &str) -> Result<(), Status> {
        let (mut left, now) = (self.left.lock(), Instant::now());
        *left = (self.burst.min(left.0 + (now - left.1).as_secs_f64() * self.per_second), now);
        if left.0 < count as f64 {
            return Err(Code::Unavailable.because(format_args!(
                "this user makes more than {} {what} a second; try again later",
                self.per_second
            )));
        }
        left.0 -= count as f64;
        Ok(())
    }
}

pub struct Budget {
    connections: Arc<Semaphore>,
    streams: Arc<Semaphore>,
    room: Arc<Semaphore>,
    dials: Rate,
    requests: Rate,
    refusals: Rate,
    signatures: Rate,
    /// One question to the controller at a time.
    pub asking: tokio::sync::Mutex<()>,
}

impl Budget {
    pub fn new(connections: usize, streams: usize) -> Self {
        let [connections, streams, room] =
            [connections, streams, ROOM].map(|it| Arc::new(Semaphore::new(it)));
        let [dials, requests, refusals] = [(); 3].map(|()| Rate::new(1000.0, 2000.0));
        Self {
            connections,
            streams,
            room,
            dials,
            requests,
            refusals,
            signatures: Rate::new(20.0, 128.0),
            asking: Default::default(),
        }
    }

    pub fn take_connection(&self) -> Option<OwnedSemaphorePermit> {
        self.dials
            .take(1, "connections")
            .ok()
            .and_then(|()| self.connections.clone().try_acquire_owned().ok())
    }

    pub fn take_stream(&self) -> Result<OwnedSemaphorePermit, Status> {
        self.take_request(0)?;
        self.streams.clone().try_acquire_owned().map_err(|_| {
            Code::Unavailable.because("this user has too many streams open; close some")
        })
    }

    pub fn take_room(&self, len: usize) -> Result<OwnedSemaphorePermit, Status> {
        self.room.clone().try_acquire_many_owned(len as u32).map_err(|_| {
            Code::Unavailable.because("this user has 4 MiB of unfinished requests; try again later")
        })
    }

    /// A long one counts as several.
    pub fn take_request(&self, len: usize) -> Result<(), Status> {
        self.requests.take(1 + len / 4096, "requests")
    }

    /// Whether one more refusal is worth sending. Otherwise the connection is closed.
    pub fn take_refusal(&self) -> bool {
        self.refusals.take(1, "").is_ok()
    }

    pub fn take_signature(&self) -> Result<(), Status> {
        self.signatures.take(1, "requests for new tokens")
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_followed_by_the_steady_rate() {
        let budget = Budget::new(1, 1);
        let granted = |take: fn(&Budget) -> Result<(), Status>| {
            (0..5000).filter(|_| take(&budget).is_ok()).count()
        };
        assert_eq!(
            [granted(|it| it.take_request(0)), granted(Budget::take_signature)],
            [2000, 128]
        );
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!([granted(|it| it.take_request(0)), granted(Budget::take_signature)], [1000, 20]);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(granted(|it| it.take_request(MAX_MESSAGE)), 15);
    }
}
