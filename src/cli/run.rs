//! `meshjoin run`

use std::time::Duration;

use sd_notify::NotifyState;
use tokio::{
    runtime::Builder,
    time::{Instant, sleep},
};

use super::{
    Environment, Outcome,
    process::{self, LogSettings},
};
use crate::{
    Error, Node,
    config::Config,
    store::{StateDir, StoreError},
};

/// A node that is stopping, or a `join`, may still hold the state directory.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

pub fn run(environment: &Environment) -> Outcome {
    let config = environment.config()?;
    LogSettings::of(environment)?.install("warn,meshjoin=info");
    process::raise_open_file_limit();
    process::become_owner(&config)?;
    let role = config.role.or_else(|| StateDir::peek(&config.state_dir).ok().flatten()?.role);
    let has_cores = std::thread::available_parallelism().is_ok_and(|count| count.get() > 1);
    let runtime = match role {
        Some(role) if role.is_controller() && has_cores => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    process::block_on_with(runtime, async {
        let stopped = process::stop_signal()?;
        let node = start(config).await?;
        // Ready means running: a parent that is away must not hold up the machine's boot.
        let _ = sd_notify::notify(&[NotifyState::Ready]);
        stopped.await;
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
        tracing::info!("stopping");
        node.shutdown().await;
        Ok(())
    })
}

async fn start(config: Config) -> Result<Node, Error> {
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match Node::start(config.clone()).await {
            Err(Error::Store(StoreError::Locked(_))) if Instant::now() < deadline => {
                sleep(Duration::from_millis(50)).await
            }
            started => return started,
        }
    }
}
