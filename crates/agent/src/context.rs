//! What every part of a running node is given.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures_util::FutureExt;
use meshjoin_proto::{
    identity::{FullName, Label, LocalUser, PrivateKey, Text, Tier, Time},
    link::ParentLink,
    state::{NodeState, StoredState},
    wire::{Answer, Question},
};
use parking_lot::Mutex;
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Clock, Journal, StateHandle,
    link::questions::Ask,
    problems::Problems,
    store::{blocking, file_owner, user_id},
};

const EVENT_BUFFER: usize = 1024;

/// Something that happened to a node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A parent has admitted this node, for the first time or again.
    Linked {
        /// The controller that it is linked to.
        parent: FullName,
    },
    /// The link to a parent has ended, and the node searches again.
    LinkLost {
        /// The controller that it was linked to.
        parent: FullName,
    },
    /// This node has a new certificate.
    Renewed {
        /// When that expires.
        not_after: Time,
    },
    /// A region in the bundle came, went, changed its CAs or revoked a key.
    TrustChanged,
    /// This node's parent has revoked it.
    Revoked,
    /// A member has linked to this controller.
    MemberOnline {
        /// An agent's name, or a region's.
        name: Label,
        /// The tier that it joined on.
        tier: Tier,
    },
    /// A member's link to this controller has ended.
    MemberOffline {
        /// An agent's name, or a region's.
        name: Label,
        /// The tier that it joined on.
        tier: Tier,
    },
}

pub struct Context {
    pub state: StateHandle,
    /// The links that this node has dialled, by the region at the other end. Each writes its own.
    pub parents: watch::Sender<BTreeMap<Label, ParentLink>>,
    /// How to ask the other end of each.
    pub askers: Mutex<BTreeMap<Label, mpsc::Sender<Ask>>>,
    /// The services whose keys stay in memory.
    pub without_files: BTreeSet<Label>,
    pub problems: Arc<Problems>,
    /// What the parent is told of them. A node that only joins tells it nothing.
    pub reported: watch::Sender<Option<Vec<Text>>>,
    pub journal: Journal,
    pub clock: Clock,
    pub events: broadcast::Sender<Event>,
    pub stopping: CancellationToken,
    pub tasks: TaskTracker,
}

impl Context {
    /// Starts the owner of the node's state on the present runtime.
    pub fn new(key: PrivateKey, stored: StoredState, clock: Clock) -> Self {
        let (parents, askers, problems, stopping, tasks) = Default::default();
        let (state, events) = (
            StateHandle::start(NodeState::new(stored, key), &problems),
            broadcast::Sender::new(EVENT_BUFFER),
        );
        Self {
            state,
            parents,
            askers,
            without_files: BTreeSet::new(),
            reported: watch::Sender::new(None),
            journal: Journal::default(),
            problems,
            clock,
            events,
            stopping,
            tasks,
        }
    }

    /// Asks a parent that this node has dialled. `None` if there is no link, or that ends first.
    pub async fn ask_parent(&self, region: &Label, question: Question) -> Option<Answer> {
        let (asker, (reply, answer)) =
            (self.askers.lock().get(region)?.clone(), oneshot::channel());
        asker.send((question, reply)).await.ok()?;
        answer.await.ok()
    }

    /// Why this node could not give that service to this user.
    pub async fn check_user(&self, service: &Label, user: LocalUser) -> Option<Text> {
        let check = if self.without_files.contains(service) { user_id } else { file_owner };
        blocking(move || check(&user).err().map(Text::new)).await
    }

    pub fn emit(&self, event: Event) {
        let _ = self.events.send(event);
    }

    /// Runs a part that the node cannot do without, and that notices by itself when the node stops.
    pub fn spawn_to_its_end<T: 'static>(&self, part: impl Future<Output = T> + Send + 'static) {
        self.tasks.spawn(self.problems.clone().essential(part).boxed());
    }

    /// Runs a task that is dropped when the node stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        // Boxed, or each task would have its own copy of the runtime's code.
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(task.boxed()));
    }

    /// The same for a part that the node cannot do without. The task of a single link is none, so
    /// that no peer can end the node.
    pub fn spawn_essential(&self, part: impl Future<Output = ()> + Send + 'static) {
        self.spawn(self.problems.clone().essential(part));
    }
}
