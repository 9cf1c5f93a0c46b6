//! The one owner of a node's state. Every other part reads snapshots, and asks it for changes.
//!
//! A change takes effect in memory at once, so that a full disk cannot delay a revocation.
//! Whoever needs it on disk waits for [`StateHandle::saved`].

use std::sync::Arc;

use meshjoin_proto::{
    state::{Merged, NodeState, StateChange},
    trust::Statement,
};
use tokio::sync::{mpsc, oneshot, watch};

use crate::Problems;

const MAX_WAITING: usize = 32;

type Request = (Vec<StateChange>, oneshot::Sender<Vec<Statement>>);

type Apply = fn(&mut NodeState, StateChange) -> Merged;

#[derive(Clone, Debug)]
pub struct StateHandle {
    /// The node's own changes, such as a revocation. They go before any of `offers`.
    requests: mpsc::Sender<Request>,
    /// What neighbours have sent, which takes a while to check.
    offers: mpsc::Sender<Request>,
    current: watch::Sender<Arc<NodeState>>,
    /// Counts the changes that belong in files.
    pub(crate) revision: watch::Sender<u64>,
    /// How many of those are there.
    pub(crate) saved: watch::Sender<u64>,
}

impl StateHandle {
    /// The owner runs until the last handle is dropped.
    pub(crate) fn start(state: NodeState, problems: &Arc<Problems>) -> Self {
        Self::start_with(state, problems, NodeState::apply)
    }

    fn start_with(state: NodeState, problems: &Arc<Problems>, apply: Apply) -> Self {
        let ((requests, own), (offers, offered)) =
            (mpsc::channel(MAX_WAITING), mpsc::channel(MAX_WAITING));
        let (current, revision) = (watch::Sender::new(state.into()), watch::Sender::new(1));
        let owner = Owner {
            current: current.clone(),
            revision: revision.clone(),
            problems: problems.clone(),
            apply,
        };
        tokio::spawn(problems.clone().essential(owner.run(own, offered)));
        Self { requests, offers, current, revision, saved: watch::Sender::new(0) }
    }

    pub fn get(&self) -> Arc<NodeState> {
        self.current.borrow().clone()
    }

    /// It is not woken for pins, of which a crowd brings thousands.
    pub fn watch(&self) -> watch::Receiver<Arc<NodeState>> {
        self.current.subscribe()
    }

    /// Returns once every reader sees the changes, with any statements that are for the ledger.
    pub async fn apply(&self, changes: impl IntoIterator<Item = StateChange>) -> Vec<Statement> {
        let (changes, (reply, answer)) = (Vec::from_iter(changes), oneshot::channel());
        if changes.is_empty() {
            return Vec::new();
        }
        let queue =
            if changes.iter().any(StateChange::is_costly) { &self.offers } else { &self.requests };
        let _ = queue.send((changes, reply)).await;
        answer.await.unwrap_or_default()
    }

    /// [`Self::apply`] of the ledger's changes, for its thread.
    pub fn apply_blocking(&self, changes: Vec<StateChange>) {
        let (reply, answer) = oneshot::channel();
        if !changes.is_empty() && self.requests.blocking_send((changes, reply)).is_ok() {
            let _ = answer.blocking_recv();
        }
    }

    /// Has the files checked again.
    pub fn recheck_files(&self) {
        self.revision.send_modify(|revision| *revision += 1);
    }

    /// Waits until every change so far is in the state directory and the certificate files.
    pub async fn saved(&self) {
        let wanted = *self.revision.borrow();
        let _ = self.saved.subscribe().wait_for(|saved| *saved >= wanted).await;
    }
}

struct Owner {
    current: watch::Sender<Arc<NodeState>>,
    revision: watch::Sender<u64>,
    problems: Arc<Problems>,
    apply: Apply,
}

impl Owner {
    async fn run(self, mut own: mpsc::Receiver<Request>, mut offered: mpsc::Receiver<Request>) {
        loop {
            tokio::select! {
                biased;
                Some(request) = own.recv() => self.serve(request, false).await,
                // An offer whose link has ended is made again on the next.
                Some(offer) = offered.recv() => if !offer.1.is_closed() {
                    self.serve(offer, true).await;
                },
                else => return,
            }
        }
    }

    async fn serve(&self, (changes, reply): Request, is_costly: bool) {
        let before = self.current.borrow().clone();
        let has_pins = changes.iter().any(|it| matches!(it, StateChange::Pins(_)));
        let (mut state, apply) = (NodeState::clone(&before), self.apply);
        let work = move || {
            (changes.into_iter().map(|it| apply(&mut state, it)).collect::<Vec<_>>(), state)
        };
        let done = if is_costly { tokio::task::spawn_blocking(work).await } else { Ok(work()) };
        // It works on a copy, so no peer's statement can end the node.
        let (outcomes, state) = match done {
            Ok(done) => done,
            Err(error) if error.is_panic() => return self.problems.report("checking a neighbour's statement crashed, so it was not taken; this is a bug, please report it"),
            Err(_) => return,
        };
        let is_stored_anew = !Arc::ptr_eq(state.stored(), before.stored());
        let must_wake = is_stored_anew || !Arc::ptr_eq(state.replicas(), before.replicas());
        self.current.send_if_modified(|current| {
            *current = state.into();
            // Under the lock, so that whoever sees the change can wait for it to be saved.
            if is_stored_anew || has_pins {
                self.revision.send_modify(|revision| *revision += 1);
            }
            must_wake
        });
        for (region, fault) in outcomes.iter().flat_map(|it| &it.refused) {
            self.problems.report(format!("a statement about the region {region} was refused: {fault}; if this goes on, check that region's controller"));
        }
        let _ = reply.send(outcomes.into_iter().flat_map(|it| it.own).collect());
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use parking_lot::Mutex;

    use super::*;

    fn offer() -> [StateChange; 1] {
        [StateChange::Statements(Vec::new(), Default::default())]
    }

    fn new_node() -> NodeState {
        NodeState::new(
            Default::default(),
            meshjoin_proto::identity::PrivateKey::generate().unwrap(),
        )
    }

    #[tokio::test]
    async fn its_own_changes_go_before_offers_and_an_abandoned_offer_is_skipped() {
        static WERE_OFFERS: Mutex<Vec<bool>> = Mutex::new(Vec::new());
        let state = StateHandle::start_with(new_node(), &Arc::default(), |_, change| {
            WERE_OFFERS.lock().push(change.is_costly());
            Merged::default()
        });
        // On one thread, all four are queued before the owner first runs.
        assert!(state.apply(offer()).now_or_never().is_none());
        tokio::join!(
            state.apply(offer()),
            state.apply(offer()),
            state.apply([StateChange::Confirmed])
        );
        assert_eq!(*WERE_OFFERS.lock(), [false, true, true]);
    }

    #[tokio::test]
    async fn a_crash_in_checking_an_offer_does_not_end_the_node() {
        let problems = Arc::default();
        let state = StateHandle::start_with(new_node(), &problems, |state, change| {
            assert!(!change.is_costly());
            state.apply(change)
        });
        state.apply(offer()).await;
        state.apply([StateChange::Pins(Vec::new())]).await;
        assert_eq!((*state.revision.borrow(), problems.failure().get()), (2, None));
        assert!(problems.list()[0].contains("was not taken"));
    }
}
