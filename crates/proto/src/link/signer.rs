//! Notices when the CA that a neighbour has shown no longer speaks for its region.

use super::LinkEnd;
use crate::{
    identity::{Label, PublicKey},
    state::NodeState,
    trust::Held,
};

#[derive(Clone)]
pub(crate) struct SignerWatch {
    region: Label,
    signer: PublicKey,
    /// What was known at its check, which the signer has passed. The statement may be older than it.
    fresh_start: Option<PublicKey>,
    last_restore: u64,
}

impl SignerWatch {
    /// For a signer that has just passed its check against `known`, and comes of the restore with this number.
    pub fn new(region: Label, signer: PublicKey, restore: u64, known: Option<&Held>) -> Self {
        let last_restore = known.map_or(0, Held::last_restore).max(restore);
        Self {
            region,
            signer,
            fresh_start: known.map(|it| it.statement.fresh_start()),
            last_restore,
        }
    }

    pub fn check(&self, state: &NodeState) -> Result<(), LinkEnd> {
        let Some(held) = state.held(&self.region) else { return Ok(()) };
        let is_replaced = Some(held.statement.fresh_start()) != self.fresh_start
            && !held.statement.is_since_fresh_start(self.signer);
        let is_outranked = held.outranked_by.is_some() && held.last_restore() > self.last_restore;
        if is_replaced || is_outranked { Err(LinkEnd::Outdated) } else { Ok(()) }
    }
}
