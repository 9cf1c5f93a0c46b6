//! `meshjoin recv`

use std::{
    ffi::OsString,
    io::stdout,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use meshjoin_agent::store::blocking;
use meshjoin_proto::{identity::escape_unprintable, wire::MessageKind};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{FileType, fdatasync, fstat},
    io::ioctl_fionread,
};
use serde_json::json;
use tokio::{runtime::Builder, time::timeout_at};
use tokio_util::sync::CancellationToken;

use super::{Environment, Outcome, handler::Handler, output, process};
use crate::{
    admin::{Channel, Client, Failure, Offer, Reading, Received, Request},
    config::duration,
};

const LONGEST_PAUSE_NS: rustix::event::Nsecs = 100_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// Exit after this many messages
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Take no further message after this long; with --count, that is a failure
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// Run this for each message, with the body on standard input, and acknowledge only on exit 0;
    /// it takes the rest of the line
    #[arg(long, value_name = "PROGRAM", num_args = 1.., allow_hyphen_values = true)]
    exec: Vec<OsString>,
}

pub fn run(environment: &Environment, args: &Args) -> Outcome {
    let work = async |client: Client| {
        let deadline = args.timeout.map(|timeout| Instant::now() + timeout);
        let mut channel = client.open(&Request::Recv).await?;
        let read = read(&mut channel, args, environment.json, deadline).await;
        // Whatever ended the reading, the acknowledgements so far are stored before the exit.
        let closed = close(&mut channel).await;
        let count = read?;
        if !closed? {
            output::note(
                "warning: this node has no link to its controller, where messages may be waiting; see `meshjoin status`",
            );
        }
        match args.count {
            Some(wanted) if count < wanted => {
                Err(Failure::new(1, format!("only {count} of {wanted} messages came in time")))
            }
            _ => Ok(()),
        }
    };
    match args.exec.is_empty() {
        true => environment.with_lasting_node(work),
        false => process::block_on_with(Builder::new_current_thread(), work(environment.client())),
    }
}

/// Returns how many messages were taken.
async fn read(
    channel: &mut Channel,
    args: &Args,
    as_json: bool,
    deadline: Option<Instant>,
) -> Result<u64, Failure> {
    let stopping = CancellationToken::new();
    let (handler, mut count) = (Handler::new(&args.exec, &stopping), 0);
    if handler.is_some() {
        let (signal, stop) = (process::stop_signal()?, stopping.clone());
        tokio::spawn(signal.map(move |()| stop.cancel()));
    }
    while Some(count) != args.count
        && let Some(Offer::Message(message)) =
            stopping.run_until_cancelled(next(channel, deadline)).await.unwrap_or(Ok(None))?
    {
        // A notice comes from a controller, and must not pass for that controller's own message.
        if let Some(handler) = handler.as_ref().filter(|_| message.kind == MessageKind::Ordinary) {
            if let Err(failure) = handler.run(&message).await {
                if !stopping.is_cancelled() {
                    let _ = channel.send(&Reading::Failed(failure.message.clone())).await;
                }
                return Err(failure);
            }
        } else {
            print(as_json, &message)?;
            let taken = stopping.run_until_cancelled(blocking(move || wait_until_taken(deadline)));
            if !taken.await.unwrap_or(Ok(false))? {
                break;
            }
        }
        channel.send(&Reading::Taken).await?;
        count += u64::from(handler.is_none() || message.kind == MessageKind::Ordinary);
    }
    Ok(count)
}

async fn next(channel: &mut Channel, deadline: Option<Instant>) -> Result<Option<Offer>, Failure> {
    match deadline {
        Some(deadline) if Instant::now() >= deadline => Ok(None),
        Some(deadline) => timeout_at(deadline.into(), channel.recv()).await.ok().transpose(),
        None => channel.recv().await.map(Some),
    }
}

/// Returns whether the node reaches its broker.
async fn close(channel: &mut Channel) -> Result<bool, Failure> {
    // A node that has refused has hung up, and its reason is still to be read.
    let _ = channel.send(&Reading::Enough).await;
    loop {
        // One more message may have been on its way. It stays in the inbox.
        if let Offer::End { reaches_broker } = channel.recv().await? {
            return Ok(reaches_broker);
        }
    }
}

/// A line is not safe merely for having been written: a pipe's reader may never take it, and a
/// file may lose it with the power. Returns false if the time ran out first.
fn wait_until_taken(deadline: Option<Instant>) -> Result<bool, Failure> {
    let failed = |error| Failure::new(1, format!("cannot write the output: {error}"));
    match FileType::from_raw_mode(fstat(stdout()).map_err(failed)?.st_mode) {
        FileType::Fifo => {}
        FileType::RegularFile => return fdatasync(stdout()).map(|()| true).map_err(failed),
        _ => return Ok(true),
    }
    // No event says that a pipe is empty. Only its reader's end wakes the poll.
    let (out, mut pause, mut is_closed) =
        (stdout(), Timespec { tv_sec: 0, tv_nsec: 20_000 }, false);
    while ioctl_fionread(&out).map_err(failed)? > 0 {
        if is_closed {
            return Err(Failure::new(1, ""));
        }
        if pause.tv_nsec == LONGEST_PAUSE_NS && deadline.is_some_and(|it| Instant::now() >= it) {
            return Ok(false);
        }
        is_closed = poll(&mut [PollFd::new(&out, PollFlags::empty())], Some(&pause)) == Ok(1);
        pause.tv_nsec = (pause.tv_nsec * 2).min(LONGEST_PAUSE_NS);
    }
    Ok(true)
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
        MessageKind::Undelivered(about) => {
            (line["notice"], line["about"]) = ("undelivered".into(), json!(about))
        }
        MessageKind::Quota => line["notice"] = "storage".into(),
        _ => {}
    }
    output::say_json(&line)
}

/// A sender must not be able to drive the terminal, or to write a line in another's name.
fn one_line(text: &str) -> String {
    escape_unprintable(text.strip_suffix('\n').unwrap_or(text))
}
