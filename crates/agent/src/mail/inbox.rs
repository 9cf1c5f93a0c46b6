//! Reading a node's messages.

use std::sync::Arc;

use meshjoin_proto::wire::MailError;
use tokio::sync::OwnedMutexGuard;

use super::{Mailer, Message, Reader};

/// The one open reader of a node's inbox.
///
/// Messages from one sender come in order. One that is not acknowledged comes again to the next
/// reader.
pub struct Inbox {
    pub(super) mailer: Arc<Mailer>,
    pub(super) reader: Option<Box<dyn Reader>>,
    pub(super) _turn: OwnedMutexGuard<()>,
}

impl Inbox {
    /// Waits for the next message, through any loss of the link. Cancelling it loses nothing.
    pub async fn recv(&mut self) -> Result<Message, MailError> {
        let Self { mailer, reader, .. } = self;
        mailer
            .while_member(async {
                let reader = match reader {
                    Some(reader) => reader,
                    None => reader.insert(mailer.broker().await?.reader()),
                };
                reader.next().await
            })
            .await
    }

    /// Says that the message has been dealt with, so that the broker drops it.
    pub fn ack(&mut self, message: &Message) {
        if let Some(reader) = &mut self.reader {
            reader.acknowledge(message);
        }
    }

    /// Waits until the broker has stored every acknowledgement. Without it, a message may come
    /// again if this process ends at once.
    pub async fn flush(&mut self) -> Result<(), MailError> {
        let Some(reader) = &mut self.reader else { return Ok(()) };
        self.mailer
            .while_member(async {
                reader.flush().await;
                Ok(())
            })
            .await
    }
}
