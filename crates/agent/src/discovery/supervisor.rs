//! Keeps a source running.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use meshjoin_proto::{Backoff, discovery::Candidate, identity::Text};
use tokio::time::{Instant, sleep};

use super::{Source, hub::Publisher};

const FIRST_RESTART: Duration = Duration::from_millis(500);
const LONGEST_RESTART: Duration = Duration::from_secs(60);

/// Runs the source, and runs it again whenever it fails or panics.
pub async fn supervise(mut source: Box<dyn Source>, publisher: Publisher<Candidate>) {
    let mut backoff = Backoff::new(FIRST_RESTART, LONGEST_RESTART);
    loop {
        let started = Instant::now();
        let run = AssertUnwindSafe(async { source.run(&publisher).await });
        let error = match run.catch_unwind().await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => Text::new(error),
            Err(_) => Text::new("it panicked"),
        };
        if publisher.fail(&error) {
            tracing::warn!(
                "discovery source {} failed and will be restarted: {error}",
                source.name()
            );
        }
        if started.elapsed() > LONGEST_RESTART {
            backoff.reset();
        }
        sleep(backoff.next_delay()).await;
    }
}
