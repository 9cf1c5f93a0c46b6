//! Keeps a costly reading for a moment, so that no number of clients can load the ledger.

use std::{sync::Arc, time::Duration};

use meshjoin_agent::Context;
use tokio::{
    sync::{Mutex, oneshot},
    time::sleep,
};

const SHORTEST_STAY: Duration = Duration::from_secs(2);
/// A longer list costs more to read, so it is read less often.
const STAY_PER_MEMBER: Duration = Duration::from_micros(200);

pub trait Reading: Send + Sync + 'static {
    /// How many members had to be read for it.
    fn members(&self) -> usize;
}

pub struct Cache<T>(Arc<Mutex<Option<Arc<T>>>>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Reading> Cache<T> {
    /// The reading that is kept, or else a new one. `None` if the node is stopping.
    pub async fn get(
        &self,
        context: &Context,
        read: impl Future<Output = T> + Send + 'static,
    ) -> Option<Arc<T>> {
        let mut slot = self.0.clone().lock_owned().await;
        if let Some(kept) = &*slot {
            return Some(kept.clone());
        }
        let (shared, (reply, answer)) = (self.0.clone(), oneshot::channel());
        // In a task of its own, so that a client that hangs up cannot make it start over.
        context.spawn(async move {
            let reading = slot.insert(Arc::new(read.await)).clone();
            drop(slot);
            let members = reading.members().try_into().unwrap_or(u32::MAX);
            let _ = reply.send(reading);
            sleep(SHORTEST_STAY + STAY_PER_MEMBER * members).await;
            *shared.lock().await = None;
        });
        answer.await.ok()
    }
}
