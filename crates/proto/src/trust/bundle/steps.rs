//! The differences between a region's last statements, so that a neighbour is sent only what changed.

use std::sync::Arc;

use fast_rsync::{Signature, SignatureOptions};

use super::Held;
use crate::{
    identity::Blob,
    trust::{Statement, bundle::VecDeque, statement::MAX_BYTES},
    wire::{self, Difference, Fingerprint, SignedStatement},
};

const MAX_STEPS: usize = 64;
const BLOCKS: SignatureOptions = SignatureOptions { block_size: 128, crypto_hash_size: 8 };

#[derive(Clone, Debug, PartialEq)]
struct Step {
    base: Fingerprint,
    delta: Blob,
    /// The bundle's revision that it led to.
    revision: u64,
}

/// Oldest first, and together smaller than the statement.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Steps {
    steps: Arc<VecDeque<Step>>,
    /// The revision at which the first step's base came.
    since: u64,
}

impl Steps {
    pub fn starting_at(revision: u64) -> Self {
        Self { since: revision, ..Self::default() }
    }

    pub fn add(&mut self, old: &Statement, new: &Statement, revision: u64) {
        let (signature, mut delta) =
            (Signature::calculate(&wire::encode(old.signed()), BLOCKS), Vec::new());
        if fast_rsync::diff(&signature.index(), &wire::encode(new.signed()), &mut delta).is_err() {
            return *self = Self::starting_at(revision);
        }
        let steps = Arc::make_mut(&mut self.steps);
        steps.push_back(Step { base: old.fingerprint(), delta: delta.into(), revision });
        while steps.len() > MAX_STEPS
            || steps.iter().map(|it| it.delta.len()).sum::<usize>() > new.size()
        {
            self.since = steps.pop_front().map_or(revision, |it| it.revision);
        }
    }
}

impl Held {
    fn difference_at(&self, first: usize) -> Difference {
        let steps = &self.steps.steps;
        Difference {
            region: self.statement.region.clone(),
            base: steps[first].base,
            result: self.statement.fingerprint(),
            steps: steps.range(first..).map(|it| it.delta.clone()).collect(),
        }
    }

    /// For a neighbour that has said what it holds.
    pub fn difference_from(&self, base: Fingerprint) -> Option<Difference> {
        self.steps.steps.iter().rposition(|it| it.base == base).map(|at| self.difference_at(at))
    }

    /// For a neighbour that was sent all up to this revision of the bundle.
    pub fn difference_since(&self, revision: u64) -> Option<Difference> {
        let first = self.steps.steps.iter().position(|it| it.revision > revision);
        first.filter(|_| self.steps.since <= revision).map(|at| self.difference_at(at))
    }

    /// The unchecked statement that a neighbour means, if it went by the one that is held.
    pub fn apply(&self, difference: &Difference) -> Option<Arc<SignedStatement>> {
        if difference.base != self.statement.fingerprint() || difference.steps.len() > MAX_STEPS {
            return None;
        }
        let mut bytes = wire::encode(self.statement.signed());
        for delta in &difference.steps {
            // A block may be copied twice, but a few bytes must not fill the memory.
            let (limit, mut next) =
                ((2 * bytes.len() + delta.len()).min(MAX_BYTES + 1024), Vec::new());
            fast_rsync::apply_limited(&bytes, delta, &mut next, limit).ok()?;
            bytes = next;
        }
        wire::decode(&bytes).ok()
    }
}
