//! When a member asks for a new leaf. It goes by its parent's clock, which may not be its own.

use std::time::Duration;

use crate::{
    identity::{Identity, Time},
    trust::{Leaf, Statement},
};

/// Lets a hurried CA reach the other regions before the leaves that it signs.
const DISOWNED_DELAY: Duration = Duration::from_millis(500);

/// How long until `leaf` should be replaced. `age` is how long `issuer` has been known.
pub(super) fn due_in(
    leaf: Option<&Leaf>,
    identity: &Identity,
    issuer: &Statement,
    age: Duration,
    now: Time,
) -> Duration {
    match leaf {
        Some(leaf) if leaf.identity == *identity && !leaf.is_due(now) => {
            let scheduled = leaf.renew_at().since(now);
            if issuer.disowns(leaf) {
                scheduled.min(DISOWNED_DELAY.saturating_sub(age))
            } else {
                scheduled
            }
        }
        _ => Duration::ZERO,
    }
}
