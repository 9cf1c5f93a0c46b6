//! What the controller says to members.
//!
//! The server pauses a connection that publishes to a client which does not read. So a connection
//! here serves one member at a time, and another is opened when none comes free.

use std::{sync::Arc, time::Duration};

use meshjoin_agent::Context;
use meshjoin_proto::wire::MailError;
use tokio::{
    sync::{Mutex, mpsc},
    time::timeout,
};

use crate::connection::{Connection, Endpoint};

const MAX_IDLE: usize = 8;
/// A connection that is away for longer is taken for paused.
const PATIENCE: Duration = Duration::from_millis(50);

/// A subject and a body.
pub(super) type Reply = (String, Vec<u8>);

pub(super) struct Replies {
    context: Arc<Context>,
    server: Endpoint,
    returned: mpsc::Sender<Connection>,
    idle: Mutex<mpsc::Receiver<Connection>>,
}

impl Replies {
    pub async fn open(context: Arc<Context>, server: Endpoint) -> Result<Self, MailError> {
        let (returned, idle) = mpsc::channel(MAX_IDLE);
        let _ = returned.try_send(Connection::open(&context, &server, None).await?);
        Ok(Self { context, server, returned, idle: Mutex::new(idle) })
    }

    /// Returns once the server has passed them on, or they are lost and will be asked for again.
    pub async fn send(&self, replies: Vec<Reply>) {
        let connection = self.free_connection().await;
        for (subject, body) in replies {
            let _ = connection.publish(&subject, "", &body).await;
        }
        if connection.flush().await.is_ok() {
            let _ = self.returned.try_send(connection);
        }
    }

    /// Callers take turns, so that a crowd of them opens no crowd of connections.
    async fn free_connection(&self) -> Connection {
        let mut idle = self.idle.lock().await;
        loop {
            match timeout(PATIENCE, idle.recv()).await {
                Ok(Some(connection)) if !connection.is_lost() => return connection,
                Ok(_) => {}
                Err(_) => match Connection::open(&self.context, &self.server, None).await {
                    Ok(connection) => return connection,
                    Err(cause) => tracing::debug!("replies are waiting: {cause}"),
                },
            }
        }
    }
}
