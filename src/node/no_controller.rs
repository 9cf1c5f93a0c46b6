//! What `controller.rs` gives the rest of the node, in a build that is only an agent.

use meshjoin_proto::identity::Tier;

use super::{Inner, status::ControllerReport};
use crate::admin::ParentStatus;

impl Inner {
    pub(super) fn linked_controllers(&self) -> Vec<(Tier, ParentStatus)> {
        Vec::new()
    }

    pub(super) fn controller_report(&self) -> Option<ControllerReport> {
        None
    }

    pub(super) async fn close_ledger(&self) {}
}
