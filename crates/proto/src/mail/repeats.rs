//! Which letters are repeats, and what a repeat is answered. These rules hold for both brokers.

use serde::{Deserialize, Serialize};

use super::routing::knows_region;
use crate::{
    identity::{Blob, FullName, Label},
    ledger::{LedgerError, Txn, repeat_key},
    trust::Bundle,
    wire::{Letter, MailError, MessageId, MessageKind},
};

/// The most letters that either broker sends in one batch.
pub const MAX_BATCH: usize = 256;

/// What a letter has in common with its repeats.
pub struct RepeatKey<'a> {
    letter: &'a Letter,
    id: MessageId,
    /// So that nobody can suppress another's message.
    sender: &'a FullName,
    hops: u8,
}

impl<'a> RepeatKey<'a> {
    pub fn of(letter: &'a Letter, home: &Label) -> Self {
        let (id, sender, hops) = match letter.kind {
            // In transit the hops count, or a letter that came round again would vanish.
            _ if letter.to.region != *home => (letter.id, &letter.from, letter.hops),
            // One notice for each message, whoever writes it.
            MessageKind::Undelivered(about) => (about, &letter.to, u8::MAX),
            _ => (letter.id, &letter.from, 0),
        };
        Self { letter, id, sender, hops }
    }

    pub(crate) fn in_ledger(&self) -> Blob {
        repeat_key(self.id, self.sender, self.hops)
    }

    /// NATS clients choose their ids, and may use one for several recipients. So the recipient
    /// counts too, and a notice goes by its own id, which stands for the id and the recipient.
    pub fn in_stream(&self) -> String {
        format!("{}/{}/{}/{}", self.sender, self.letter.to, self.letter.id, self.hops)
    }
}

/// The outcomes that a neighbour may not have heard. It sends those letters again, and each gets
/// the same answer: one that was refused would otherwise land behind later ones.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LastBatch(Vec<(Blob, Result<(), MailError>)>);

impl LastBatch {
    /// Forgets what the neighbour has settled, which is all before the first letter that it
    /// repeats. The rest stays, since a batch can come again in parts.
    pub fn begin(&mut self, keys: &[Blob]) {
        let settled = self.0.iter().take_while(|(key, _)| !keys.contains(key)).count();
        self.0.drain(..settled);
        self.0.truncate(MAX_BATCH);
    }

    pub(crate) fn outcome_of(&self, key: &Blob) -> Option<Result<(), MailError>> {
        self.0.iter().find(|(seen, _)| seen == key).map(|(_, outcome)| outcome.clone())
    }

    /// A delay is no outcome.
    pub fn note(&mut self, key: Blob, outcome: &Result<(), MailError>) {
        if !matches!(outcome, Err(MailError::Unavailable(_))) && self.outcome_of(&key).is_none() {
            self.0.push((key, outcome.clone()));
        }
    }
}

/// A neighbour's queue for one region. Each has its own last batch, since they take turns.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    neighbour: Label,
    /// `None` for all that are unknown, which a neighbour could invent without end.
    region: Option<Label>,
}

impl Source {
    /// `None` for an empty batch.
    pub fn of(bundle: Option<&Bundle>, neighbour: &Label, batch: &[Letter]) -> Option<Self> {
        let region = Some(batch.first()?.to.region.clone()).filter(|it| knows_region(bundle, it));
        Some(Self { neighbour: neighbour.clone(), region })
    }

    fn document(&self, region: Option<&Label>) -> String {
        let tail = region.map(|it| format!(" for {it}")).unwrap_or_default();
        format!("last batch from {}{tail}", self.neighbour)
    }

    pub fn load(&self, txn: &mut Txn) -> Result<LastBatch, LedgerError> {
        match txn.document(&self.document(self.region.as_ref()))? {
            Some(last) => Ok(last),
            // Version 1 kept one for all regions.
            None => Ok(txn.document(&self.document(None))?.unwrap_or_default()),
        }
    }

    pub fn save(&self, txn: &mut Txn, last: &LastBatch) -> Result<(), LedgerError> {
        txn.put_document(&self.document(self.region.as_ref()), last)
    }
}
