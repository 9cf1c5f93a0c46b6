//! The program of `recv --exec`.

use std::{ffi::OsString, process::Stdio};

use meshjoin_agent::hook::command_without;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

use super::Outcome;
use crate::{
    admin::{Failure, Received},
    config::secret_variables,
};

pub struct Handler<'a> {
    program: &'a OsString,
    arguments: &'a [OsString],
    stopping: &'a CancellationToken,
}

impl<'a> Handler<'a> {
    pub fn new(command: &'a [OsString], stopping: &'a CancellationToken) -> Option<Self> {
        command.split_first().map(|(program, arguments)| Self { program, arguments, stopping })
    }

    /// Messages keep their order, so one that fails is not passed over.
    pub async fn run(&self, Received { id, from, body, .. }: &Received) -> Outcome {
        let failed = |fault: String| {
            let program = self.program.display();
            Failure::new(
                1,
                format!(
                    "{program} {fault}; the message {id} from {from} stays in the inbox, first in line"
                ),
            )
        };
        let mut command = command_without(&secret_variables(), self.program);
        command.args(self.arguments).stdin(Stdio::piped()).process_group(0);
        command.env("MESHJOIN_FROM", from.to_string()).env("MESHJOIN_MESSAGE_ID", id.to_string());
        let mut child =
            command.spawn().map_err(|error| failed(format!("cannot be started: {error}")))?;
        let (input, id) = (child.stdin.take(), child.id());
        let feed = async move {
            // It need not read the body, and its exit code says whether it is content.
            if let Some(mut input) = input {
                let _ = input.write_all(body).await;
            }
        };
        // Left running, it could still be at this message when the next reader gets it.
        let pass_on_stop = async {
            self.stopping.cancelled().await;
            id.map(|id| killpg(Pid::from_raw(id as i32), Signal::SIGTERM))
        };
        let attend = async {
            tokio::join!(feed, pass_on_stop);
            std::future::pending().await
        };
        match tokio::select! { status = child.wait() => status, never = attend => never } {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(failed(format!("failed with {status}"))),
            Err(error) => Err(failed(format!("could not be waited for: {error}"))),
        }
    }
}
