//! `meshjoin send`

use std::{ffi::OsString, io::Read, os::unix::ffi::OsStringExt, time::Duration};

use meshjoin_proto::{
    identity::{Blob, FullName, Labels, Target},
    wire::{MAX_MESSAGE_LEN, MailError, MessageId},
};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Environment, Outcome, label, output};
use crate::{
    admin::{Failure, GroupSent, Regions, Request},
    config::duration,
};

#[derive(clap::Args)]
#[command(override_usage = "meshjoin send [OPTIONS] <NAME|--all|--label <KEY=VALUE>> [TEXT]")]
pub struct Args {
    /// `web1` in this region, or `web1.east` anywhere
    #[arg(value_name = "NAME", required_unless_present_any = ["all", "label"])]
    to: Option<OsString>,
    /// The message; by default standard input
    #[arg(conflicts_with_all = ["all", "label"])]
    text: Option<OsString>,
    /// In the place of NAME: every agent of the region
    #[arg(long, group = "group")]
    all: bool,
    /// In the place of NAME: each agent that has this label; repeat it for several
    #[arg(long, value_name = "KEY=VALUE", group = "group")]
    label: Vec<Labels>,
    /// Send to that group in the global's own region and in each of its regions
    #[arg(long, requires = "group", conflicts_with = super::args::IN_REGION)]
    all_regions: bool,
    /// How long to wait while this node's own controller is away
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration)]
    timeout: Duration,
}

pub fn run(
    environment: &Environment,
    Args { to, text, all, label, all_regions, timeout }: Args,
) -> Outcome {
    if all || !label.is_empty() {
        let (labels, is_piped, body) = (label::joined(&label)?, to.is_none(), body(to)?);
        if is_piped && body.is_empty() {
            return Err(Failure::new(
                2,
                "standard input is empty, so nothing was sent; to send an empty message, give '' as TEXT",
            ));
        }
        let (len, regions) = (
            body.len(),
            if all_regions { Regions::All } else { Regions::One(environment.region.clone()) },
        );
        return report_group(
            environment,
            &send(environment, &Request::SendToGroup { labels, regions, body, timeout })?,
            len,
        );
    }
    let to: Target = to
        .unwrap_or_default()
        .to_string_lossy()
        .parse()
        .map_err(|error| Failure::new(2, format!("invalid value for NAME: {error}")))?;
    let to = Target { region: environment.region_of([&to])?, ..to };
    let (id, to): (MessageId, FullName) =
        send(environment, &Request::Send { to, body: body(text)?, timeout })?;
    if environment.json { output::say_json(&json!({ "id": id, "to": to })) } else { Ok(()) }
}

fn send<T: DeserializeOwned>(environment: &Environment, request: &Request) -> Result<T, Failure> {
    environment.with_node(async |client| client.open(request).await?.recv().await)
}

fn report_group(environment: &Environment, report: &GroupSent, len: usize) -> Outcome {
    const NAMED: usize = 8;
    let GroupSent { sent, failed, unconfirmed, failed_regions } = report;
    let names = sent
        .iter()
        .take(NAMED)
        .map(|it| format!(" {}", it.to))
        .chain((sent.len() > NAMED).then(|| " ...".into()));
    let (stored, all, names) =
        (sent.len(), sent.len() + failed.len() + unconfirmed.len(), String::from_iter(names));
    environment.report(report, |_| format!("Stored {len} bytes for {stored} of {all}:{names}\n`meshjoin outbox` shows who has not read them."))?;
    let unasked = failed_regions.iter().map(|it| format!("\nall of {}: {}", it.region, it.error));
    let refused = failed.iter().map(|it| format!("\n{}: {}", it.to, it.error));
    let unsure = unconfirmed.iter().map(|to| {
        format!(
            "\n{to}: the controller did not answer in time, so its copy may or may not be stored"
        )
    });
    let lines: String = unasked.chain(refused).chain(unsure).collect();
    let code = if unconfirmed.is_empty() { 1 } else { 3 };
    if lines.is_empty() {
        Ok(())
    } else {
        Err(Failure::new(code, format!("no copy is confirmed for these:{lines}")))
    }
}

fn body(text: Option<OsString>) -> Result<Blob, Failure> {
    let body = text.map_or_else(read_input, |text| Ok(text.into_vec()))?;
    if body.len() > MAX_MESSAGE_LEN {
        Err(Failure::new(2, MailError::TooLarge))
    } else {
        Ok(body.into())
    }
}

fn read_input() -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    let read = std::io::stdin().take(MAX_MESSAGE_LEN as u64 + 1).read_to_end(&mut body);
    read.map(|_| body)
        .map_err(|error| Failure::new(1, format!("cannot read standard input: {error}")))
}
