//! Wakes the tasks that wait for a named thing to change in the ledger.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Default)]
pub struct Bells(Mutex<HashMap<String, watch::Sender<()>>>);

impl Bells {
    /// Listen before looking, and no change is missed.
    pub fn listen(&self, name: &str) -> watch::Receiver<()> {
        let mut bells = self.0.lock();
        if bells.len() == bells.capacity() {
            bells.retain(|_, bell| !bell.is_closed());
            let room = bells.len();
            bells.reserve(room);
        }
        bells.entry(name.into()).or_default().subscribe()
    }

    pub fn ring(&self, name: &str) {
        if let Some(bell) = self.0.lock().get(name) {
            bell.send_replace(());
        }
    }
}
