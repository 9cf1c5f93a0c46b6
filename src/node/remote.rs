//! Gets a command to this node's controller: over the link, unless it is one itself.

use std::time::Duration;

use meshjoin_proto::{
    control::commands::{Command, Needs},
    identity::{Blob, Label, Text},
    wire::{Answer, MailError, MessageId, Question},
};
use serde::Serialize;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{Error, Inner, Obstacle};
use crate::admin::{Failure, State};

/// How long a command waits for a link before its first try.
const LINK_PATIENCE: Duration = Duration::from_secs(5);
/// How long it is tried again, once an answer has been lost.
const RETRY_PATIENCE: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_millis(100);

/// What a command has to say.
pub(super) enum Report {
    /// A list of `Member` as on the wire. It can be long, so only the command that asked decodes it.
    Members(Blob),
    Other(Value),
}

impl Report {
    pub fn of(value: impl Serialize) -> Self {
        Self::Other(serde_json::to_value(value).unwrap_or_default())
    }
}

pub(super) fn too_new(who: &Label) -> Text {
    Text::new(format_args!(
        "{who} runs a version of meshjoin that does not know this command; upgrade the older of the two"
    ))
}

impl Inner {
    pub(super) async fn command(
        &self,
        command: Command,
        region: Option<Label>,
    ) -> Result<Report, Failure> {
        // It is unique for this node, which is all that it has to be.
        let id = MessageId::new(self.context.clock.now()).0;
        #[cfg(feature = "controller")]
        if self.config.role().is_controller() {
            return Ok(self.dispatch(self.operator()?, id, command, region).await?);
        }
        let is_change = command.needs() == Needs::Admin;
        let (home, answer) = self
            .ask_controller(
                Question::Command { id, command: command.to_json(), region, relayed: None },
                is_change,
            )
            .await?;
        match answer {
            Answer::Done(list) if matches!(command, Command::Members { .. }) => {
                Ok(Report::Members(list))
            }
            Answer::Done(json) if let Ok(value) = serde_json::from_slice(&json) => {
                Ok(Report::Other(value))
            }
            Answer::Refused(why) | Answer::TryLater(why) => Err(Failure::new(1, why)),
            _ => Err(Failure::new(1, too_new(&home))),
        }
    }

    /// Asks again while answers are lost. The command's id makes that safe.
    async fn ask_controller(
        &self,
        question: Question,
        is_change: bool,
    ) -> Result<(Label, Answer), Error> {
        let (mut deadline, mut was_lost) = (Instant::now() + LINK_PATIENCE, None);
        self.running()?.uplinks.hurry();
        while Instant::now() < deadline && self.state() != State::Revoked {
            let linked = self.context.parents.borrow().keys().next().cloned();
            let Some(home) = linked else {
                sleep(PAUSE / 5).await;
                continue;
            };
            match self.context.ask_parent(&home, question.clone()).await {
                // A controller that has just started cannot yet say whether it has done this.
                Some(Answer::TryLater(_)) if was_lost.is_some() && is_change => {}
                Some(answer) => return Ok((home, answer)),
                None if was_lost.is_some() => {}
                None => (deadline, was_lost) = (Instant::now() + RETRY_PATIENCE, Some(home)),
            }
            sleep(PAUSE).await;
        }
        Err(match (was_lost, self.state()) {
            (_, State::Revoked) => MailError::Revoked.into(),
            (Some(home), _) if is_change => Obstacle::Unconfirmed(home).into(),
            _ if self.context.state.get().operator().is_none() => Error::NotController,
            _ => Obstacle::NoLink(
                self.failures()
                    .first()
                    .map_or_else(|| Text::new("it does not answer; check that it runs"), Text::new),
            )
            .into(),
        })
    }
}
