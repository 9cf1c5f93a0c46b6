//! What both ends of a link do alike: keep trust in step, and notice silence.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{MISSED_LIMIT, TrustSync};
use crate::{
    identity::{Blob, KeyId, Label, Now},
    state::NodeState,
    wire::{
        Answer, FIRST_CRITICAL_KIND, Fingerprint, Frame, OutOfTurn, Question, Refusal, Relation,
        SignedStatement,
    },
};

/// Bytes a second. Less is no slow path, but a peer that wants to be waited for.
const TRICKLE: u128 = 1024;

/// Anyone on the path can forge bytes, but at this rate they soon fill a TLS record, which then fails.
pub fn is_more_than_a_trickle(bytes: u64, time: Duration) -> bool {
    u128::from(bytes) > TRICKLE * time.as_millis() / 1000
}

/// One end of a link.
pub trait Link {
    /// What only this end asks of its driver.
    type Task;

    fn receive(&mut self, frame: Frame, view: &LinkView) -> Result<(), LinkEnd>;

    /// Does what is due, and returns when to be called again at the latest.
    fn poll(&mut self, view: &LinkView) -> Result<Instant, LinkEnd>;

    fn take_actions(&mut self) -> Vec<Action<Self::Task>>;

    fn neighbour(&self) -> Neighbour;
}

/// What a link may look at.
pub struct LinkView<'a> {
    pub state: &'a NodeState,
    pub now: Now,
    /// How many bytes the connection has received.
    pub received: u64,
    /// Whether every frame so far has been sent.
    pub is_drained: bool,
    /// How many members are linked to this node.
    pub links: u32,
}

#[derive(Debug, PartialEq)]
pub enum Action<Task> {
    Send(Frame),
    /// Have the node take these, and a controller's ledger those about its own region.
    Merge(Vec<Arc<SignedStatement>>),
    /// For the broker.
    Mail {
        piece: Blob,
        is_last: bool,
    },
    Task(Task),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LinkEnd {
    #[error("this side has ended it")]
    Left,
    /// By the parent, whichever end this is.
    #[error("{0}")]
    Dismissed(Refusal),
    /// By a peer that had dialled this global.
    #[error("that peer has withdrawn this global")]
    DismissedByPeer,
    /// This global has dropped the peer that it dialled, and tells it so.
    #[error("the peer is withdrawn")]
    Withdrawn,
    /// The other side's key may be in other hands now.
    #[error("its region has had a restore or a hurried rotation, so the link is made anew")]
    Outdated,
    #[error("the other side went silent")]
    Silent,
    #[error(transparent)]
    OutOfTurn(#[from] OutOfTurn),
    #[error(
        "the other side said something that only a later meshjoin can act on safely; upgrade this node"
    )]
    NeedsUpgrade,
}

/// Who is at the other end of a link, by its verified key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Neighbour {
    /// An agent of this controller.
    Agent {
        name: Label,
        id: KeyId,
    },
    /// The controller of this agent.
    Controller,
    Region {
        name: Label,
        relation: Relation,
    },
}

pub(super) struct Session<Task> {
    pub actions: Vec<Action<Task>>,
    pub heartbeat: Duration,
    pub next_beat: Instant,
    /// Whether the neighbour has answered with all the trust that this side lacked.
    pub is_in_step: bool,
    sync: TrustSync,
    /// What the neighbour says that it holds. The answer can be large, so it waits until the
    /// neighbour has read all else.
    unanswered: Option<Vec<(Label, Fingerprint)>>,
    /// The statements that the driver is merging, and whether they were an answer.
    merging: Option<(Vec<Arc<SignedStatement>>, bool)>,
    missed: u32,
    /// The bytes that had arrived when `missed` was last set.
    heard: u64,
}

impl<Task> Session<Task> {
    pub fn new(sync: TrustSync, heartbeat: Duration, next_beat: Instant, received: u64) -> Self {
        Self {
            actions: Vec::new(),
            heartbeat,
            next_beat,
            is_in_step: false,
            sync,
            unanswered: None,
            merging: None,
            missed: 0,
            heard: received,
        }
    }

    pub fn send(&mut self, frame: Frame) {
        self.actions.push(Action::Send(frame));
    }

    pub fn ask(&mut self, task: Task) {
        self.actions.push(Action::Task(task));
    }

    /// Returns a frame that is for one end alone to handle.
    pub fn receive(&mut self, frame: Frame, view: &LinkView) -> Result<Option<Frame>, LinkEnd> {
        self.set_missed(0, view);
        match frame {
            Frame::Mail { piece, is_last } => self.actions.push(Action::Mail { piece, is_last }),
            Frame::Holds(holds) => self.unanswered = Some(holds),
            Frame::Trust { mut statements, is_answer, differences } => {
                statements.extend(self.sync.apply(view.state.bundle.as_ref(), &differences)?);
                self.actions
                    .extend((!statements.is_empty()).then(|| Action::Merge(statements.clone())));
                self.merging = Some((statements, is_answer));
            }
            Frame::Ask { id, question: Question::Unknown(_) } => {
                self.send(Frame::Answer { id, answer: Answer::Unsupported })
            }
            Frame::Unknown(kind) if kind >= FIRST_CRITICAL_KIND => {
                return Err(LinkEnd::NeedsUpgrade);
            }
            Frame::Unknown(_) => {}
            frame => return Ok(Some(frame)),
        }
        Ok(None)
    }

    /// Sends the trust that is due. Returns whether the neighbour has just sent news unasked.
    pub(crate) fn keep_in_step(&mut self, view: &LinkView) -> bool {
        let merged = self.merging.take();
        if let Some((statements, is_answer)) = &merged {
            self.is_in_step |= is_answer;
            self.offer_trust(view.state, statements, *is_answer);
        }
        if view.is_drained {
            if let Some(holds) = self.unanswered.take() {
                self.sync.heard_holds(holds);
            }
            self.offer_trust(view.state, &[], false);
        }
        merged.is_some_and(|(_, is_answer)| !is_answer)
    }

    pub(crate) fn offer_trust(
        &mut self,
        state: &NodeState,
        received: &[Arc<SignedStatement>],
        was_answered: bool,
    ) {
        let frames =
            state.bundle.iter().flat_map(|bundle| self.sync.frames(bundle, received, was_answered));
        self.actions.extend(frames.map(Action::Send));
    }

    /// If a heartbeat is due, returns how many in a row have now passed in silence. Counting
    /// beats, not time, forgives a process that was paused.
    pub fn beat(&mut self, view: &LinkView) -> Result<Option<u32>, LinkEnd> {
        if view.now.instant < self.next_beat {
            return Ok(None);
        }
        // Part of a frame is as good as a whole one, if it comes fast enough.
        if is_more_than_a_trickle(
            view.received.saturating_sub(self.heard),
            self.heartbeat * self.missed.max(1),
        ) {
            self.set_missed(0, view);
        }
        self.missed += 1;
        self.next_beat = view.now.instant + self.heartbeat;
        if self.missed > MISSED_LIMIT { Err(LinkEnd::Silent) } else { Ok(Some(self.missed)) }
    }

    pub(crate) fn set_missed(&mut self, count: u32, view: &LinkView) {
        (self.missed, self.heard) = (count, view.received);
    }
}
