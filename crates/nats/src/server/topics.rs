//! Publish and subscribe within a region.
//!
//! nats-server does not pass a message that one account imported on to a third. So the controller
//! repeats each, on a connection of its own: a flood of them then holds up no mail.

use std::{convert::Infallible, sync::Arc, time::Duration};

use meshjoin_agent::Context;
use meshjoin_proto::wire::MailError;
use tokio::time::sleep;

use crate::connection::{Connection, Endpoint};

/// A member's `pub.<topic>` comes in as `said.<member>.<topic>`, and goes out as
/// `sub.<member>.<topic>`.
pub(super) const SAID: &str = "said.>";
pub(super) const HEARD: &str = "sub.>";

/// The server hangs up on a line that is too long.
const MAX_SUBJECT_LEN: usize = 1024;
const MAX_WAITING: usize = 32;
const REDIAL: Duration = Duration::from_millis(100);

pub(super) async fn keep_repeating(context: Arc<Context>, server: Endpoint) {
    loop {
        let Err(cause) = repeat(&context, &server).await;
        tracing::debug!("topics are interrupted: {cause}");
        sleep(REDIAL).await;
    }
}

async fn repeat(context: &Context, server: &Endpoint) -> Result<Infallible, MailError> {
    let connection = Connection::open(context, server, None).await?;
    let mut said = connection.subscribe(SAID, MAX_WAITING).await?;
    loop {
        let message = said.next().await?;
        // Without its headers, since a malformed one would make many clients hang up.
        if let Some(topic) = message.subject.strip_prefix("said.")
            && topic.len() <= MAX_SUBJECT_LEN
        {
            connection.publish(&format!("sub.{topic}"), "", &message.body).await?;
        }
    }
}
