//! Wakes the tasks that wait for mail in a queue of the ledger.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Default)]
pub struct QueueNotifier(Mutex<HashMap<String, watch::Sender<()>>>);

impl QueueNotifier {
    /// Listen before looking, and no change is missed.
    pub fn listen(&self, name: &str) -> watch::Receiver<()> {
        let mut queues = self.0.lock();
        if queues.len() == queues.capacity() {
            queues.retain(|_, queue| !queue.is_closed());
            let room = queues.len();
            queues.reserve(room);
        }
        queues.entry(name.into()).or_default().subscribe()
    }

    pub fn notify(&self, name: &str) {
        if let Some(queue) = self.0.lock().get(name) {
            queue.send_replace(());
        }
    }
}
