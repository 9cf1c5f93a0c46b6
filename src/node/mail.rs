//! The commands that send and read messages.

use std::{sync::Arc, time::Duration};

use meshjoin_agent::mail::{Mailer, Message};
use meshjoin_proto::{
    identity::{Blob, FullName, Target},
    wire::MessageId,
};
use tokio::time::timeout;

use super::{Error, Inner, Obstacle};
use crate::admin::{Channel, Failure, Offer, Reading, Received, State};

/// The exit code for a controller that is away.
pub(super) const UNCONFIRMED: u8 = 3;
/// After this the node goes on telling the broker in the background.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

impl Inner {
    pub(super) fn mailer(&self) -> Result<&Arc<Mailer>, Error> {
        Ok(self.running()?.mailer.as_ref().ok_or(Obstacle::OnlyJoining)?)
    }

    pub(super) async fn send(
        &self,
        to: Target,
        body: Blob,
        patience: Duration,
    ) -> Result<(MessageId, FullName), Failure> {
        let away = |_| {
            Failure::new(
                UNCONFIRMED,
                "the controller did not confirm the message in time, so it may or may not be stored; see `meshjoin status`, or raise --timeout",
            )
        };
        Ok(timeout(patience, self.mailer()?.send(to, body.0)).await.map_err(away)??)
    }

    /// Hands over one message at a time, and acknowledges it once its reader has taken it.
    pub(super) async fn recv(&self, channel: &mut Channel) -> Result<(), Failure> {
        let mut inbox = tokio::select! {
            biased;
            inbox = self.mailer()?.inbox() => inbox?,
            _ = channel.recv::<Reading>() => {
                return Err(Failure::new(1, "the time ran out while another reader had this node's inbox open; close that one first"));
            }
        };
        loop {
            let message = tokio::select! {
                biased;
                _ = channel.recv::<Reading>() => break,
                message = inbox.recv() => message?,
            };
            let Message { id, from, kind, body, .. } = message.clone();
            // The command may have said "enough" and gone, which the next read shows.
            let _ =
                channel.send(&Offer::Message(Received { id, from, kind, body: Blob(body) })).await;
            match channel.recv().await {
                Ok(Reading::Taken) => {
                    self.context.problems.set("recv", None::<String>);
                    inbox.ack(&message);
                }
                Ok(Reading::Failed(why)) => {
                    self.context.problems.set(
                        "recv",
                        Some(format!(
                            "`recv --exec` is stuck at a message from {}: {why}",
                            message.from
                        )),
                    );
                    break;
                }
                Ok(Reading::Enough) | Err(_) => break,
            }
        }
        let _ = timeout(FLUSH_PATIENCE, inbox.flush()).await;
        drop(inbox);
        let reaches_broker = self.config.role().is_controller() || self.state() == State::Joined;
        channel.send(&Offer::End { reaches_broker }).await
    }
}
