//! The one owner of a node's state. Every other part reads snapshots, and asks it for changes.
//!
//! A change takes effect in memory at once, so that a full disk cannot delay a revocation.
//! Whoever needs it on disk waits for [`StateHandle::saved`].

use std::sync::Arc;

use meshjoin_proto::{
    state::{NodeState, StateChange, StoredState},
    trust::Statement,
};
use tokio::sync::{mpsc, oneshot, watch};

use crate::{Problems, store::blocking};

const MAX_WAITING: usize = 32;

type Request = (Vec<StateChange>, oneshot::Sender<Vec<Statement>>);

#[derive(Clone, Debug)]
pub struct StateHandle {
    requests: mpsc::Sender<Request>,
    current: watch::Sender<Arc<NodeState>>,
    /// Counts the changes that belong in files.
    pub(crate) revision: watch::Sender<u64>,
    /// How many of those are there.
    pub(crate) saved: watch::Sender<u64>,
}

impl StateHandle {
    /// The owner runs until the last handle is dropped.
    pub(crate) fn start(stored: StoredState, problems: &Arc<Problems>) -> Self {
        let (requests, queue) = mpsc::channel(MAX_WAITING);
        let (current, revision) =
            (watch::Sender::new(NodeState::new(stored).into()), watch::Sender::new(1));
        tokio::spawn(problems.clone().essential(own(
            queue,
            current.clone(),
            revision.clone(),
            problems.clone(),
        )));
        Self { requests, current, revision, saved: watch::Sender::new(0) }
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
        let _ = self.requests.send((changes, reply)).await;
        answer.await.unwrap_or_default()
    }

    /// [`Self::apply`], for a thread that is not the runtime's.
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

async fn own(
    mut queue: mpsc::Receiver<Request>,
    current: watch::Sender<Arc<NodeState>>,
    revision: watch::Sender<u64>,
    problems: Arc<Problems>,
) {
    while let Some((changes, reply)) = queue.recv().await {
        let (before, is_costly) =
            (current.borrow().clone(), changes.iter().any(StateChange::is_costly));
        let has_pins = changes.iter().any(|it| matches!(it, StateChange::Pins(_)));
        let mut state = NodeState::clone(&before);
        let apply = move || {
            (changes.into_iter().map(|change| state.apply(change)).collect::<Vec<_>>(), state)
        };
        let (outcomes, state) = if is_costly { blocking(apply).await } else { apply() };
        let is_stored_anew = !Arc::ptr_eq(state.stored(), before.stored());
        let must_wake = is_stored_anew || !Arc::ptr_eq(state.replicas(), before.replicas());
        current.send_if_modified(|current| {
            *current = state.into();
            must_wake
        });
        if is_stored_anew || has_pins {
            revision.send_modify(|revision| *revision += 1);
        }
        for (region, fault) in outcomes.iter().flat_map(|it| &it.refused) {
            problems.report(format!("a statement about the region {region} was refused: {fault}; if this goes on, check that region's controller"));
        }
        let _ = reply.send(outcomes.into_iter().flat_map(|it| it.own).collect());
    }
}
