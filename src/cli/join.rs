//! `meshjoin join`

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use meshjoin_agent::store::{StateDir, StoreError};
use tokio::time::{Instant, sleep};

use super::{
    Environment, Outcome, environment::NodeConfig, guard, log::LogSettings, output, process,
};
use crate::{
    Error, JoinReport,
    admin::{Failure, Request},
    config::{Config, duration},
    node::settle,
};
use meshjoin_proto::{identity::KeyId, join::JoinErrorKind};

const TICK: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// How long to search, or to wait for approval
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    timeout: Duration,
}

pub fn run(environment: &Environment, args: &Args) -> Outcome {
    let NodeConfig { config, lost_secret } = environment.node_config()?;
    LogSettings::of(environment)?.install("error");
    lost_secret
        .inspect(|fault| output::note(format_args!("warning: {fault}; a member needs none")));
    process::become_owner(&config)?;
    // It draws only on a terminal.
    let line = ProgressBar::new_spinner().with_message("looking for a parent");
    line.set_style(
        ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner()),
    );
    let report = process::block_on(join(environment, config, args.timeout, &line));
    line.finish_and_clear();
    let report = report.map_err(|failure| environment.with_advice(failure))?;
    for problem in &report.status.problems {
        output::note(format_args!("warning: {problem}"));
    }
    environment.report(&report, describe)
}

async fn join(
    environment: &Environment,
    config: Config,
    timeout: Duration,
    line: &ProgressBar,
) -> Result<JoinReport, Failure> {
    let deadline = Instant::now() + timeout;
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let locked = match guard::node(config.clone()).one_shot().start().await {
            Ok(node) => {
                let report = showing(line, || node.status().problems.pop(), node.join(left)).await;
                let id = node.status().id;
                node.shutdown().await;
                let mut report = report.map_err(|error| with_id(error, id))?;
                report.status.running = false;
                return Ok(report);
            }
            Err(locked @ Error::Store(StoreError::Locked(_))) => locked,
            Err(error) => return Err(error.into()),
        };
        // Whoever holds the directory does the work. If it is another `join`, it may end first.
        let record = StateDir::peek(&config.state_dir)?.unwrap_or_default().confirmed();
        settle(config.clone(), &record)?;
        if let Ok(Some(mut channel)) =
            environment.client().try_open(&Request::Join { timeout: left }).await
        {
            let answer = tokio::time::timeout(left + Duration::from_secs(40), channel.try_recv());
            if let Ok(Some(report)) = showing(line, || None, answer).await {
                return report;
            }
        }
        if left.is_zero() {
            return Err(locked.into());
        }
        sleep(TICK / 2).await;
    }
}

/// `approve` shows the id, for the operator to compare.
fn with_id(error: Error, id: Option<KeyId>) -> Failure {
    let is_pending = matches!(&error, Error::Join(it) if it.kind() == JoinErrorKind::Pending);
    let mut failure = Failure::from(error);
    if let Some(id) = id.filter(|_| is_pending) {
        failure.message += &format!(". This node's id is {id}");
    }
    failure
}

/// Keeps the live line moving, with the latest reason why the search goes on.
async fn showing<T>(
    line: &ProgressBar,
    reason: impl Fn() -> Option<String>,
    work: impl Future<Output = T>,
) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(TICK, &mut work).await {
            Ok(value) => return value,
            Err(_) => reason().into_iter().for_each(|reason| line.set_message(reason)),
        }
        line.tick();
    }
}

fn describe(report: &JoinReport) -> String {
    let status = &report.status;
    let mut text = format!(
        "{}.{}",
        output::or_dash(status.name.as_ref()),
        output::or_dash(status.region.as_ref())
    );
    match &status.parent {
        Some(parent) => {
            text +=
                &format!(" is joined to {}.{} at {}", parent.name, parent.region, parent.address)
        }
        None => text += " has no parent to join",
    }
    let mut rows = vec![["changed".into(), if report.changed { "yes" } else { "no" }.into()]];
    rows.extend(
        status
            .certificate
            .as_ref()
            .map(|it| ["certificate".into(), super::status::describe_certificate(it)]),
    );
    rows.push(["files".into(), status.certs_dir.display().to_string()]);
    format!("{text}\n{}", output::columns(&rows))
}
