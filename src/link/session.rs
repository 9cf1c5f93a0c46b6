//! What both ends of a link do alike: keep trust in step, carry mail, and notice silence.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;

use super::{Context, MISSED_LIMIT, Neighbour, TrustSync, downlink::or_never, lane::LaneEnd};
use crate::{
    enroll::parent::merge_statements,
    store::Record,
    transport::{Connection, ConnectionError},
    wire::{self, Answer, FIRST_CRITICAL_KIND, Frame, Question, SignedStatement},
};

pub(super) struct Session {
    pub connection: Connection,
    pub context: Arc<Context>,
    neighbour: Neighbour,
    record: watch::Receiver<Arc<Record>>,
    sync: TrustSync,
    /// Opened on first use for an agent, since most send no messages.
    lane: Option<Box<LaneEnd>>,
    /// What the neighbour says that it holds. The answer can be large, so it waits until the
    /// neighbour has read all else.
    unanswered: Option<Vec<(crate::identity::Label, wire::Fingerprint)>>,
    missed: u32,
    /// The bytes that had arrived when `missed` was last set.
    heard: u64,
    /// Whether the neighbour has answered with all the trust that this side lacked.
    pub is_in_step: bool,
}

impl Session {
    pub fn new(
        context: Arc<Context>,
        connection: Connection,
        neighbour: Neighbour,
        sync: TrustSync,
    ) -> Self {
        let mut record = context.holdings.watch();
        record.mark_changed();
        let mut session = Self {
            heard: connection.meter().read(),
            connection,
            context,
            neighbour,
            record,
            sync,
            lane: None,
            unanswered: None,
            missed: 0,
            is_in_step: false,
        };
        if !matches!(session.neighbour, Neighbour::Agent { .. }) {
            session.open_lane();
        }
        session
    }

    /// Closes the broker's lane.
    pub fn into_connection(self) -> Connection {
        self.connection
    }

    fn open_lane(&mut self) {
        if let (None, Some(channels)) = (&self.lane, self.context.channels.get()) {
            let (end, lane) = LaneEnd::open();
            self.connection.limit_kernel_queue();
            channels.clone().open(self.neighbour.clone(), lane);
            self.lane = Some(Box::new(end));
        }
    }

    /// Call it once a heartbeat. Counting beats, not time, forgives a process that was paused.
    /// Returns whether the next beat is the last.
    pub fn beat(&mut self, heartbeat: Duration) -> Result<bool, ConnectionError> {
        // Part of a frame is as good as a whole one, if it comes fast enough.
        if self.connection.meter().has_flowed(self.heard, heartbeat * self.missed.max(1)) {
            self.set_missed(0);
        }
        self.missed += 1;
        self.connection.trim();
        if self.missed > MISSED_LIMIT {
            Err(ConnectionError::Silent)
        } else {
            Ok(self.missed == MISSED_LIMIT)
        }
    }

    /// Whether anything arrived before the beat that was just counted.
    pub fn has_heard(&self) -> bool {
        self.missed == 1
    }

    fn set_missed(&mut self, count: u32) {
        (self.missed, self.heard) = (count, self.connection.meter().read());
    }

    /// For a caller whose next call of [`Self::beat`] comes this many heartbeats from now.
    pub fn skip_beats(&mut self, count: u32) {
        self.set_missed(count);
        self.connection.trim();
    }

    /// Leaves the neighbour one more beat to show that it is still there.
    pub fn doubt(&mut self) {
        self.set_missed(MISSED_LIMIT);
    }

    /// The next frame that is not mail, or `None` when the node's record has changed.
    /// Cancelling loses nothing.
    pub async fn turn(&mut self) -> Result<Option<Frame>, ConnectionError> {
        loop {
            if self.connection.is_drained() {
                if let Some(holds) = self.unanswered.take() {
                    self.sync.heard_holds(holds);
                }
                self.offer_trust(&[], false)?;
                if let Some(lane) = &mut self.lane {
                    lane.send_burst(&mut self.connection)?;
                }
            }
            let lane = self.lane.as_mut().filter(|_| self.connection.is_drained());
            let mail = or_never(lane.map(|lane| lane.has_mail()));
            let bytes = tokio::select! {
                biased;
                _ = self.record.changed() => return Ok(None),
                mail = mail => mail.map(|()| None)?,
                bytes = self.connection.pump() => bytes?,
            };
            let Some(bytes) = bytes else { continue };
            self.set_missed(0);
            match wire::decode(&bytes)? {
                Frame::Mail { piece, is_last } => {
                    self.open_lane();
                    // With no built-in broker here, the other side keeps its letters.
                    self.lane.as_mut().map(|lane| lane.receive(piece, is_last)).transpose()?;
                }
                Frame::Holds(holds) => self.unanswered = Some(holds),
                Frame::Unknown(kind) if kind < FIRST_CRITICAL_KIND => {}
                Frame::Ask { id, question: Question::Unknown(_) } => {
                    self.connection.queue(&Frame::Answer { id, answer: Answer::Unsupported })?
                }
                frame => return Ok(Some(frame)),
            }
        }
    }

    pub async fn take_trust(
        &mut self,
        statements: Vec<Arc<SignedStatement>>,
        is_answer: bool,
    ) -> Result<(), ConnectionError> {
        match &self.context.registrar {
            _ if statements.is_empty() => {}
            Some(registrar) => Box::pin(registrar.take_statements(statements.clone())).await,
            None => drop(merge_statements(
                &self.context.holdings,
                &self.context.notices,
                statements.clone(),
            )),
        }
        self.is_in_step |= is_answer;
        self.offer_trust(&statements, is_answer)
    }

    pub fn offer_trust(
        &mut self,
        received: &[Arc<SignedStatement>],
        was_answered: bool,
    ) -> Result<(), ConnectionError> {
        let record = self.context.holdings.record();
        let frames = record
            .bundle
            .iter()
            .flat_map(|bundle| self.sync.frames(bundle, received, was_answered));
        frames.into_iter().try_for_each(|frame| self.connection.queue(&frame))
    }
}
