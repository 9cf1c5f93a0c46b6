//! What a server's supervisor and the users of that server tell each other.

use std::fmt::Display;

use meshjoin_proto::identity::Text;
use tokio::sync::{RwLock, watch};

#[derive(Default)]
pub(super) struct Control {
    /// Write-locked during a reload, which loses the JetStream calls that are under way.
    pub steady: RwLock<()>,
    /// Changes after each reload.
    pub reloads: watch::Sender<()>,
    /// Why the running server must be killed. It is cleared once that one has ended.
    pub fault: watch::Sender<Option<Text>>,
}

impl Control {
    /// After a failed write, a server's memory and its files disagree. By version it then hangs,
    /// refuses everything, or confirms messages and loses them. A new one reads the files afresh.
    pub(crate) fn condemn(&self, cause: impl Display) {
        self.fault.send_if_modified(|fault| {
            let is_first = fault.is_none();
            fault.get_or_insert_with(|| Text::new(cause));
            is_first
        });
    }
}
