//! Trust, parents, letters and questions that one replica has and the others need.

use std::{collections::HashSet, iter, sync::Arc, time::Duration};

use meshjoin_agent::join::OwnRegion;
use meshjoin_proto::{
    control::federation::share_parents,
    identity::Label,
    ledger::{LedgerError, Statements},
};
use tokio::{sync::Notify, time::sleep};

use super::questions;
use crate::Controller;

/// Catches up after a notification that was lost.
const POLL: Duration = Duration::from_secs(1);

pub(super) struct Sharing {
    controller: Arc<Controller>,
    /// The ledger's, in which the next three hold.
    epoch: Option<u64>,
    last_letter: Option<u64>,
    last_statement: u64,
    /// The bundle's revision and removals when it was last written out.
    written: Option<(u64, u64)>,
    answering: HashSet<u64>,
}

impl Sharing {
    pub fn new(controller: Arc<Controller>) -> Self {
        Self {
            controller,
            epoch: None,
            last_letter: None,
            last_statement: 0,
            written: None,
            answering: HashSet::new(),
        }
    }

    pub async fn keep_up(&mut self, woken: &Notify) {
        let mut record = self.controller.context.state.watch();
        loop {
            // The ledger reports its own failures.
            let is_done = self.round().await.unwrap_or(true);
            if is_done {
                tokio::select! {
                    () = woken.notified() => {}
                    _ = record.changed() => {}
                    () = sleep(POLL) => {}
                }
            }
        }
    }

    /// Any transaction reloads what another replica has announced. Returns whether all is in step.
    pub async fn round(&mut self) -> Result<bool, LedgerError> {
        let record = self.controller.context.state.get();
        let Some(bundle) = &record.bundle else { return Ok(true) };
        let now_at = (bundle.revision(), bundle.removals());
        // A region that was dropped may have kept out another of its name.
        if self.written.is_some_and(|(_, removals)| removals != now_at.1) {
            (self.last_statement, self.written) = (0, None);
        }
        let changed = bundle
            .changed_since(self.written.map(|(revision, _)| revision))
            .filter(|it| it.statement.region != bundle.home().statement.region);
        let changed: Vec<(Label, Statements)> = changed
            .map(|held| {
                (
                    held.statement.region.clone(),
                    iter::once(&held.statement)
                        .chain(held.in_transit())
                        .map(|it| it.signed().clone())
                        .collect(),
                )
            })
            .collect();
        let (epoch, last_letter, last_statement, own) =
            (self.epoch, self.last_letter, self.last_statement, record.clone());
        let look = self.controller.ledger.run(move |txn| {
            if epoch.is_some_and(|it| it != txn.epoch()) {
                return Ok(None);
            }
            let unread = txn.statements_after(last_statement)?;
            if unread.is_empty() {
                changed
                    .iter()
                    .try_for_each(|(region, statements)| txn.put_statements(region, statements))?;
            }
            let questions = txn.open_questions()?;
            Ok(Some((
                txn.epoch(),
                txn.notify_letters_after(last_letter)?,
                unread,
                share_parents(txn, &own)?,
                questions,
            )))
        });
        let Some((epoch, last_letter, unread, parents, questions)) = look.await? else {
            // The ledger may have stepped back, so all is read and written again.
            (self.epoch, self.last_letter, self.last_statement, self.written) =
                (None, None, 0, None);
            return Ok(false);
        };

        (self.epoch, self.last_letter) = (Some(epoch), Some(last_letter));
        self.controller.context.state.apply([parents]).await;
        self.answering.retain(|id| questions.iter().any(|(open, ..)| open == id));
        for (id, region, question) in questions {
            if !self.controller.links.to(&region, &question).is_empty() && self.answering.insert(id)
            {
                self.controller.context.spawn(questions::answer_for_another(
                    self.controller.clone(),
                    id,
                    region,
                    question,
                ));
            }
        }
        let Some((last, _)) = unread.last() else {
            self.written = Some(now_at);
            return Ok(true);
        };
        self.last_statement = *last;
        self.controller.take_statements(unread.into_iter().flat_map(|(_, it)| it).collect()).await;
        Ok(false)
    }
}
