//! All that a node holds about one region.

use std::{iter, sync::Arc};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    identity::{KeyId, Label},
    trust::{Statement, TrustError, lineage, statement::order},
    wire::{Fingerprint, Introduction, Relation, SignedStatement, StatementBody},
};

const MAX_WITNESSES: usize = 8;

/// A region's newest statement, and any older ones that say something it has lost.
///
/// A controller restored from a backup can sign a newer statement that lacks a revocation. The
/// older one is then kept as a witness: its revocations still count, and it spreads until it
/// reaches that controller, whose next statement makes it redundant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub statement: Statement,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    witnesses: Vec<Statement>,
    /// The bundle's revision when this last changed.
    #[serde(skip)]
    pub(super) changed_at: u64,
}

impl Held {
    pub(super) fn new(statement: Statement, changed_at: u64) -> Self {
        Self { statement, witnesses: Vec::new(), changed_at }
    }

    pub fn statements(&self) -> impl Iterator<Item = &Statement> {
        iter::once(&self.statement).chain(&self.witnesses)
    }

    pub fn has_revoked(&self, key: KeyId) -> bool {
        self.statements().any(|it| it.revoked.contains(&key))
    }

    /// The regions that it vouches for and has not withdrawn.
    pub fn introductions(&self) -> impl Iterator<Item = (&Label, &Introduction)> {
        let older = self.witnesses.iter().flat_map(|it| lasting_introductions(it));
        let all = self.statement.introductions.iter().chain(older);
        all.filter(|(_, introduction)| !self.has_revoked(introduction.root))
    }

    pub fn fingerprint(&self) -> Fingerprint {
        let hash = self.statements().fold(Sha256::new(), |hash, it| hash.chain_update(it.digest()));
        let hash = hash.finalize();
        Fingerprint(std::array::from_fn(|i| hash[i]))
    }

    /// Whether `body` has a revocation or an introduction that this lacks.
    fn learns_from(&self, body: &StatementBody) -> bool {
        let knows = |(name, new): (&Label, &Introduction)| {
            let same =
                |it: &Statement| it.introductions.get(name).is_some_and(|old| old.root == new.root);
            self.has_revoked(new.root) || self.statements().any(same)
        };
        !body.revoked.iter().all(|key| self.has_revoked(*key))
            || !lasting_introductions(body).all(knows)
    }

    /// Takes what is new in a statement with this region's name and root. Returns whether any was.
    pub(super) fn update(&mut self, offered: &Arc<SignedStatement>) -> Result<bool, TrustError> {
        let (body, held) = (&offered.body, &self.statement);
        let is_fork = !lineage::agree(&body.lineage, &held.lineage);
        let is_newer = order(body) > order(held);
        // An older CA may be in a thief's hands, so only the newest is heard.
        let is_witness = body.lineage.len() == held.lineage.len()
            && self.witnesses.len() < MAX_WITNESSES
            && self.learns_from(body);
        if !(is_fork || is_newer || is_witness) {
            return Ok(false);
        }
        let statement = Statement::verify(offered.clone(), &held.lineage)?;
        if is_fork {
            return Err(TrustError::Fork);
        }
        if is_newer {
            let before = std::mem::replace(self, Self::new(statement, self.changed_at));
            for older in before.statements() {
                if self.witnesses.len() < MAX_WITNESSES && self.learns_from(older) {
                    self.witnesses.push(older.clone());
                }
            }
        } else {
            self.witnesses.push(statement);
        }
        Ok(true)
    }
}

/// A region may leave its parent. Any other introduction ends only by revocation of its root.
pub(in crate::trust) fn lasting_introductions(
    body: &StatementBody,
) -> impl Iterator<Item = (&Label, &Introduction)> {
    body.introductions.iter().filter(|(_, it)| it.relation != Relation::Parent)
}
