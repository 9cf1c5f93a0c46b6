//! `meshjoin send`

use std::{ffi::OsString, io::Read, os::unix::ffi::OsStringExt, time::Duration};

use meshjoin_proto::{
    identity::{FullName, Target},
    wire::{MAX_MESSAGE_LEN, MailError, MessageId},
};
use serde_json::json;

use super::{Environment, Outcome, output, process};
use crate::{
    admin::{Failure, Request},
    config::duration,
};

#[derive(clap::Args)]
pub struct Args {
    /// `web1` in this region, or `web1.east` anywhere
    #[arg(value_name = "NAME")]
    to: Target,
    /// The message; by default standard input
    text: Option<OsString>,
    /// How long to wait while this node's own controller is away
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration)]
    timeout: Duration,
}

pub fn run(environment: &Environment, Args { to, text, timeout }: Args) -> Outcome {
    let body = text.map_or_else(read_input, |text| Ok(text.into_vec()))?;
    if body.len() > MAX_MESSAGE_LEN {
        return Err(Failure::new(2, MailError::TooLarge));
    }
    let request = Request::Send { to, body: body.into(), timeout };
    let (id, to): (MessageId, FullName) =
        process::block_on(async { environment.client().open(&request).await?.recv().await })?;
    if environment.json { output::say_json(&json!({ "id": id, "to": to })) } else { Ok(()) }
}

fn read_input() -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    let read = std::io::stdin().take(MAX_MESSAGE_LEN as u64 + 1).read_to_end(&mut body);
    read.map(|_| body)
        .map_err(|error| Failure::new(1, format!("cannot read standard input: {error}")))
}
