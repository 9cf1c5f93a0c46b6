//! Notices when the CA that a neighbour has shown no longer speaks for its region.

use super::LinkEnd;
use crate::{
    identity::{Label, PublicKey},
    state::NodeState,
    trust::Held,
};

pub(super) struct SignerWatch {
    region: Label,
    signer: PublicKey,
    /// What was known at first, which the signer has passed. The statement may be older than it.
    fresh_start: Option<PublicKey>,
    last_restore: u64,
}

impl SignerWatch {
    pub fn new(region: Label, signer: PublicKey, state: &NodeState) -> Self {
        let held = state.last_known(&region);
        let (fresh_start, last_restore) =
            (held.map(|it| it.statement.fresh_start()), held.map_or(0, Held::last_restore));
        Self { region, signer, fresh_start, last_restore }
    }

    /// For a signer that was checked earlier. The node may have heard of another restore meanwhile.
    pub fn checked_after(self, last_restore: u64) -> Self {
        Self { last_restore, ..self }
    }

    pub fn check(&self, state: &NodeState) -> Result<(), LinkEnd> {
        let Some(held) = state.held(&self.region) else { return Ok(()) };
        let is_replaced = Some(held.statement.fresh_start()) != self.fresh_start
            && !held.statement.is_since_fresh_start(self.signer);
        let is_outranked = held.outranked_by.is_some() && held.last_restore() > self.last_restore;
        if is_replaced || is_outranked { Err(LinkEnd::Outdated) } else { Ok(()) }
    }
}
