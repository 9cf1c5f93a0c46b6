//! `meshjoin recv`

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::{Environment, Outcome, output, process};
use crate::{
    admin::{Channel, Failure, Reading, Received, Request},
    config::duration,
    wire::MessageKind,
};

#[derive(clap::Args)]
pub struct Args {
    /// Exit after this many messages
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Exit after this long; with --count, that is a failure
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
}

pub fn run(environment: &Environment, args: &Args) -> Outcome {
    process::block_on(async {
        let deadline = args.timeout.map(|timeout| Instant::now() + timeout);
        let mut channel = environment.client().open(&Request::Recv).await?;
        let mut count = 0;
        while Some(count) != args.count
            && let Some(message) = next(&mut channel, deadline).await?
        {
            print(environment.json, &message)?;
            channel.send(&Reading::Written).await?;
            count += 1;
        }
        channel.send(&Reading::Enough).await?;
        // One more may have been on its way. It stays in the inbox.
        while channel.recv::<Option<Received>>().await?.is_some() {}
        match args.count {
            Some(wanted) if count < wanted => {
                Err(Failure::new(1, format!("only {count} of {wanted} messages came in time")))
            }
            _ => Ok(()),
        }
    })
}

async fn next(
    channel: &mut Channel,
    deadline: Option<Instant>,
) -> Result<Option<Received>, Failure> {
    match deadline {
        Some(deadline) if Instant::now() >= deadline => Ok(None),
        Some(deadline) => timeout_at(deadline, channel.recv()).await.unwrap_or(Ok(None)),
        None => channel.recv().await,
    }
}

fn print(as_json: bool, Received { id, from, kind, body }: &Received) -> Outcome {
    let text = str::from_utf8(body).ok();
    if !as_json {
        let label = if *kind == MessageKind::Ordinary { "" } else { " (notice)" };
        let text = text.map_or_else(
            || format!("({} bytes, in base64) {}", body.len(), data_encoding::BASE64.encode(body)),
            one_line,
        );
        return output::say(format_args!("{from}{label}: {text}"));
    }
    let mut line = json!({ "id": id, "from": from });
    match text {
        Some(text) => line["text"] = text.into(),
        None => line["base64"] = json!(body),
    }
    match kind {
        MessageKind::Ordinary => {}
        MessageKind::Undelivered(about) => {
            (line["notice"], line["about"]) = ("undelivered".into(), json!(about))
        }
        MessageKind::Quota => line["notice"] = "storage".into(),
    }
    output::say_json(&line)
}

/// A sender must not be able to drive the terminal, or to write a line in another's name.
fn one_line(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.strip_suffix('\n').unwrap_or(text).chars().map(escape).collect()
}
