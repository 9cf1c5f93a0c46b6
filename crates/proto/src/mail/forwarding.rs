//! Letters between two controllers.
//!
//! Each side forwards one batch at a time from the head of a queue, and removes it only once the
//! other has stored it. That keeps the order, and only the last batch can ever be repeated.

use super::{
    BATCH_BYTES, BATCH_LETTERS, MailTxn, REGION_QUEUE, repeats::Source, routing::ForwardRules,
};
use crate::{
    identity::Label,
    ledger::{LedgerError, Stored},
    trust::Bundle,
    wire::{Letter, MailError, Relation},
};

/// The way to one neighbouring region.
#[derive(Clone)]
pub struct Bridge {
    pub name: Label,
    pub relation: Relation,
}

impl Bridge {
    /// The head of the next queue that goes this way. Queues take turns, starting after `after`.
    pub fn next_batch(&self, mail: &mut MailTxn, after: &str) -> Result<Vec<Stored>, LedgerError> {
        let mut queues = vec![format!("{REGION_QUEUE}{}", self.name)];
        if self.relation != Relation::Child {
            let mut cursor = REGION_QUEUE.to_owned();
            queues.clear();
            while let Some(queue) = mail.txn.next_queue(&cursor)? {
                cursor = queue.to_string();
                queues.push(cursor.clone());
            }
        }
        if self.relation == Relation::Peer && !queues.is_empty() {
            let routes = mail.state.bundle.as_ref().map(Bundle::routes).unwrap_or_default();
            let route = |queue: &str| routes.get(&queue.strip_prefix(REGION_QUEUE)?.parse().ok()?);
            queues.retain(|queue| route(queue).is_some_and(|route| route.via == self.name));
        }
        match queues.iter().find(|queue| queue.as_str() > after).or(queues.first()) {
            Some(queue) => mail.txn.letters(queue, 0, BATCH_LETTERS, BATCH_BYTES, mail.now),
            None => Ok(Vec::new()),
        }
    }

    pub fn receive(
        &self,
        mail: &mut MailTxn,
        letters: &[Letter],
    ) -> Result<Vec<Option<MailError>>, LedgerError> {
        let Some(source) = Source::of(mail.state.bundle.as_ref(), &self.name, letters) else {
            return Ok(Vec::new());
        };
        let arrived = |it: &Letter| Letter { hops: it.hops.saturating_add(1), ..it.clone() };
        let letters: Vec<_> = letters.iter().map(arrived).collect();
        let keys: Vec<_> = letters.iter().map(|it| mail.key_of(it)).collect();
        // The ledger's list of ids is bounded, and this neighbour may have been away for days.
        let mut last = source.load(mail.txn)?;
        last.begin(&keys);
        let (home, mut outcomes) = (mail.home.clone(), Vec::new());
        let rules = ForwardRules::of(mail.state.bundle.as_ref(), &home, &self.name);
        for (letter, key) in letters.iter().zip(keys) {
            let outcome = match rules.answer(letter, &key, &last, &outcomes) {
                Some(outcome) => outcome,
                None => mail.take(letter)?,
            };
            last.note(key, &outcome);
            outcomes.push(outcome.err());
        }
        // A batch that only waits comes again and again, and is worth no write.
        if outcomes.iter().any(|it| !matches!(it, Some(MailError::Unavailable(_)))) {
            source.save(mail.txn, &last)?;
        }
        Ok(outcomes)
    }

    /// Drops what the neighbour has stored, and returns to its sender what that has refused.
    pub fn settle(
        mail: &mut MailTxn,
        batch: &[Stored],
        outcomes: &[Option<MailError>],
    ) -> Result<(), LedgerError> {
        batch.iter().zip(outcomes).try_for_each(|(stored, outcome)| match outcome {
            None => mail.txn.remove_letter(stored.queue.as_str(), stored.slot()).map(drop),
            Some(MailError::Unavailable(_)) => Ok(()),
            Some(refusal) => mail.bounce(stored, refusal),
        })
    }
}
