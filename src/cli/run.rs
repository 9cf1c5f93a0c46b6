//! `meshjoin run`

use std::{path::Path, time::Duration};

use meshjoin_agent::store::{StoreError, blocking};
use meshjoin_proto::identity::Secret;
use tokio::{
    runtime::Builder,
    time::{Instant, sleep},
};

use super::{
    Environment, Outcome,
    environment::NodeConfig,
    guard,
    log::{self, LogSettings},
    process,
};
use crate::{
    Error, Node, Role,
    admin::State,
    config::{Config, read_secret},
};

/// A node that is stopping, or a `join`, may still hold the state directory.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
const LOOK: Duration = Duration::from_secs(2);

pub fn run(environment: &Environment) -> Outcome {
    let NodeConfig { mut config, mut lost_secret } = environment.node_config()?;
    let secret_file = environment.join_secret_file()?;
    LogSettings::of(environment)?.install("warn,meshjoin=info");
    process::raise_open_file_limit();
    process::become_owner(&config)?;
    let role = config.role.or_else(|| environment.remembered().role).unwrap_or(Role::Agent);
    let has_cores = std::thread::available_parallelism().is_ok_and(|count| count.get() > 1);
    let runtime = match role.is_controller() && has_cores {
        true => Builder::new_multi_thread(),
        false => Builder::new_current_thread(),
    };
    let outcome = process::block_on_with(runtime, async {
        let mut stopped = std::pin::pin!(process::stop_signal()?);
        process::survive_hangups()?;
        loop {
            let node = tokio::select! {
                node = start(&config) => node?,
                () = &mut stopped => return Ok(()),
            };
            match lost_secret.take() {
                // These two go on using it: to admit peers, and to join another region.
                Some(fault) if role == Role::Global || config.roam => {
                    node.problems().set("secret file", Some(fault))
                }
                Some(fault) => tracing::info!("{fault}; a member needs none"),
                None => {}
            }
            // Ready means running: a parent that is away must not hold up the machine's boot.
            process::notify("READY=1");
            let next = tokio::select! {
                () = &mut stopped => Ok(None),
                fault = node.failed() => Err(fault),
                never = report_dropped_lines(&node) => never,
                Some(new) = new_secret(&node, secret_file.as_deref(), config.secrets.agent.as_ref()) => Ok(Some(new)),
            };
            let Ok(Some(new)) = next else {
                process::notify("STOPPING=1");
                tracing::info!("stopping");
                node.shutdown().await;
                return Ok(next.map(drop)?);
            };
            tracing::info!("starting again with the new secret");
            node.shutdown().await;
            config.secrets.agent = Some(new);
        }
    });
    outcome.map_err(|failure| environment.with_advice(failure))
}

async fn start(config: &Config) -> Result<Node, Error> {
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match guard::node(config.clone()).start().await {
            Err(Error::Store(StoreError::Locked(_))) if Instant::now() < deadline => {
                sleep(Duration::from_millis(50)).await
            }
            started => return started,
        }
    }
}

/// An agent that has yet to join reads its file again, which mends a token that was wrong or spent.
/// Any other node has links, readers or programs that a new start would cut off.
async fn new_secret(node: &Node, file: Option<&Path>, old: Option<&Secret>) -> Option<Secret> {
    let file = file.filter(|_| node.status().role == Role::Agent)?;
    loop {
        sleep(LOOK).await;
        let file = file.to_owned();
        let new = blocking(move || read_secret(&file)).await.ok();
        let status = node.status();
        status.certificate.is_none().then_some(())?;
        let is_new =
            |new: &Secret| !old.is_some_and(|old| old.key.same_as(&new.key) && old.pin == new.pin);
        if status.state == State::Searching && new.as_ref().is_some_and(is_new) {
            return new;
        }
    }
}

async fn report_dropped_lines<T>(node: &Node) -> T {
    loop {
        sleep(LOOK).await;
        let problem = "log lines are being dropped; check the program that reads standard error";
        node.problems().set("log", log::is_dropping().then_some(problem));
    }
}
