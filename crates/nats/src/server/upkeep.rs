//! Makes and retires queues as members come and go, and returns letters that will never be read.

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use meshjoin_proto::{
    identity::KeyId,
    mail::{
        MAX_AGE,
        routing::{self, EXPIRED, RECIPIENT_GONE, RECIPIENT_REVOKED, REGION_GONE},
    },
    wire::{MAX_MESSAGE_LEN, MailError},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    disk,
    member_index::MemberIndex,
    store::{MailStore, Queues},
};
use crate::layout::Queue;

const SWEEP: Duration = Duration::from_secs(60);
/// A burst of changes gets one sweep.
const SWEEP_PAUSE: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(1);
const RETURNED_PER_PASS: usize = 100;
const MEASURE_EVERY: Duration = Duration::from_secs(1);

impl MailStore {
    /// Takes over the queues that the server has. Returns those that are to be retired.
    pub async fn resume(&self, index: &MemberIndex) -> Result<Queues, MailError> {
        let (mut kept, mut retiring) = (Queues::new(), Queues::new());
        for (queue, owner) in self.streams.list().await? {
            if self.is_wanted(&queue, owner, index) {
                self.streams.ensure(&queue, owner).await?;
                kept.insert(queue, owner);
            } else {
                retiring.insert(queue, owner);
            }
        }
        self.queues.send_replace(kept);
        Ok(retiring)
    }

    /// An inbox goes by its owner's key, so that whoever gets the name later does not get its mail.
    /// An owner that the ledger has lost may return for as long as that mail lasts.
    fn is_wanted(&self, queue: &Queue, owner: Option<KeyId>, index: &MemberIndex) -> bool {
        let authority = self.ledger.view().authority.clone();
        let has_lost =
            authority.loss().is_some_and(|it| self.ledger.now().distance(it.at) < MAX_AGE);
        match queue {
            Queue::Inbox(name) => owner.is_some_and(|owner| match index.owners.get(name) {
                Some(present) => *present == owner,
                None => has_lost && !self.is_revoked(owner),
            }),
            Queue::Outbox(region) => self.knows_region(region) || authority.catch_up().is_some(),
        }
    }

    pub(crate) async fn keep_queues(
        &self,
        mut index: watch::Receiver<Arc<MemberIndex>>,
        mut retiring: Queues,
    ) {
        let mut record = self.context.state.watch();
        loop {
            let present = index.borrow_and_update().clone();
            let fault = self.arrange(&present, &mut retiring).await.err();
            let problem = fault.as_ref().filter(|_| !self.streams.connection.is_lost());
            let problem = problem.map(|it| format!("cannot make or remove an inbox: {it}"));
            self.context.problems.set("NATS inboxes", problem);
            match fault {
                Some(_) => sleep(RETRY).await,
                None if !retiring.is_empty() => {}
                None => tokio::select! {
                    _ = index.changed() => {}
                    _ = record.changed() => {}
                },
            }
        }
    }

    async fn arrange(&self, index: &MemberIndex, retiring: &mut Queues) -> Result<(), MailError> {
        let open = self.queues.borrow().clone();
        for (queue, owner) in open.iter().filter(|(queue, it)| !self.is_wanted(queue, **it, index))
        {
            self.close(queue).await;
            retiring.insert(queue.clone(), *owner);
        }
        self.open_inboxes(index, retiring).await?;
        if retiring.is_empty() {
            return Ok(());
        }
        // A deletion whose answer was lost may have happened.
        let existing = self.streams.list().await?;
        retiring.retain(|queue, _| existing.contains_key(queue));
        for (queue, owner) in retiring.clone() {
            if self.retire(&queue, owner, retiring).await? {
                retiring.remove(&queue);
            }
        }
        self.open_inboxes(index, retiring).await
    }

    async fn open_inboxes(&self, index: &MemberIndex, retiring: &Queues) -> Result<(), MailError> {
        for (name, key) in &index.owners {
            let queue = Queue::Inbox(name.clone());
            if self.owner(name).is_none() && !retiring.contains_key(&queue) {
                self.open(&queue, Some(*key)).await?;
            }
        }
        Ok(())
    }

    /// Returns some of its letters, so that new members get their inboxes in between. Returns
    /// whether it is done.
    async fn retire(
        &self,
        queue: &Queue,
        owner: Option<KeyId>,
        retiring: &Queues,
    ) -> Result<bool, MailError> {
        let why = match queue {
            Queue::Inbox(_) if owner.is_some_and(|it| self.is_revoked(it)) => RECIPIENT_REVOKED,
            Queue::Inbox(_) => RECIPIENT_GONE,
            Queue::Outbox(region) if self.knows_region(region) => {
                return self.open(queue, None).await.map(|()| true);
            }
            Queue::Outbox(_) => REGION_GONE,
        };
        for _ in 0..RETURNED_PER_PASS {
            let Some((seq, letter)) = self.streams.oldest(queue).await? else {
                return self.delete_if_closed(queue).await.map(|()| true);
            };
            if let Some(letter) = letter {
                // A sender that has gone too must not wait for its successor's inbox.
                match retiring.contains_key(&Queue::toward(&letter.from, &self.home.region)) {
                    true => self.record_loss(&letter, why).await?,
                    false => self.bounce(&letter, why).await?,
                }
            }
            self.streams.discard(queue, seq).await?;
        }
        Ok(false)
    }

    pub(crate) async fn keep_sweeping(&self) {
        let mut record = self.context.state.watch();
        loop {
            sleep(SWEEP_PAUSE).await;
            record.mark_unchanged();
            let queues: Vec<_> = self.queues.borrow().keys().cloned().collect();
            for queue in queues {
                if let Err(error) = self.return_expired(&queue).await {
                    tracing::debug!("could not sweep {}: {error}", queue.stream());
                }
            }
            let _ = timeout(SWEEP, record.changed()).await;
        }
    }

    /// A stream's own age limit would drop them without a word.
    async fn return_expired(&self, queue: &Queue) -> Result<(), MailError> {
        while let Some((seq, letter)) = self.streams.oldest(queue).await? {
            match letter {
                Some(letter) if Duration::from_millis(letter.age_ms) < MAX_AGE => break,
                Some(letter) => self.bounce(&letter, EXPIRED).await?,
                None => {}
            }
            self.streams.discard(queue, seq).await?;
        }
        Ok(())
    }

    pub(crate) async fn keep_measuring_room(&self, folder: &Path) {
        loop {
            sleep(MEASURE_EVERY).await;
            self.measure_room(folder).await;
        }
    }

    pub(crate) async fn measure_room(&self, folder: &Path) {
        let space = disk::space_under(folder).await;
        if space.as_ref().is_some_and(disk::is_full) {
            self.streams.condemn("its disk was full");
        }
        let room = space.map_or(u64::MAX, |it| it.room(0));
        self.room.store(room, Ordering::Relaxed);
        let problem = (room < MAX_MESSAGE_LEN as u64).then(|| routing::nearly_full(&self.home));
        self.context.problems.set("room for messages", problem);
    }
}
