//! Spares a poll the parsing of bytes that have not changed.

use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::{Roster, RosterError, parse};

type Outcome = Result<Arc<Roster>, RosterError>;

#[derive(Default)]
pub struct Memo(Mutex<Option<([u8; 32], Outcome)>>);

impl Memo {
    /// Blocks for as long as parsing takes.
    pub fn parse(&self, bytes: &[u8]) -> Outcome {
        let digest = Sha256::digest(bytes).into();
        let mut last = self.0.lock();
        last.take_if(|(known, _)| *known != digest);
        last.get_or_insert_with(|| (digest, parse(bytes).map(Arc::new))).1.clone()
    }
}
