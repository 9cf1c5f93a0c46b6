//! The clocks of a running node.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use meshjoin_proto::identity::{Now, Time};

/// Where a node reads the time of day.
#[derive(Clone)]
pub struct Clock {
    read: Arc<dyn Fn() -> SystemTime + Send + Sync>,
    uptime: Arc<dyn Fn() -> Duration + Send + Sync>,
}

impl Clock {
    /// Reads the time of day with `read`.
    pub fn new(read: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        let start = Instant::now();
        Self { read: Arc::new(read), uptime: Arc::new(move || start.elapsed()) }
    }

    /// Also replaces the steady time by which a jump is told from time that has passed. Messages
    /// and names expire only by the latter.
    pub fn with_uptime(self, uptime: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        Self { uptime: Arc::new(uptime), ..self }
    }

    /// The time of day.
    pub fn now(&self) -> Time {
        (self.read)().into()
    }

    /// Both clocks, as the state machines take them.
    pub fn read(&self) -> Now {
        Now { instant: steady_now(), time: self.now() }
    }

    /// The steady time since some start.
    pub fn uptime(&self) -> Duration {
        (self.uptime)()
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Clock")
    }
}

/// By the runtime's clock, which a test can pause.
pub fn steady_now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// A time that has come is not worth a turn of the timer, which takes up to a millisecond.
pub(crate) async fn until(time: Option<Instant>) {
    match time {
        Some(time) if time <= steady_now() => tokio::task::yield_now().await,
        Some(time) => tokio::time::sleep_until(time.into()).await,
        None => std::future::pending().await,
    }
}
