//! When a member asks for a new leaf. It goes by its parent's clock, which may not be its own.

use std::time::Duration;

use crate::{
    identity::{Identity, Time},
    trust::Leaf,
};

/// Lets a hurried CA reach the other regions before the leaves that it signs.
const DISOWNED_DELAY: Duration = Duration::from_millis(500);

/// How long until `leaf` should be replaced. `disowned_for` is how long the parent is known to want that early.
pub(super) fn due_in(
    leaf: Option<&Leaf>,
    identity: &Identity,
    disowned_for: Option<Duration>,
    now: Time,
) -> Duration {
    match leaf {
        Some(leaf) if leaf.identity == *identity && !leaf.is_due(now) => {
            let scheduled = leaf.renew_at().since(now);
            disowned_for.map_or(scheduled, |age| scheduled.min(DISOWNED_DELAY.saturating_sub(age)))
        }
        _ => Duration::ZERO,
    }
}
