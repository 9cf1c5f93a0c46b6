//! The connection, the timer and the mail lane under one end of a link.

use std::{pin::Pin, sync::Arc, time::Duration};

use meshjoin_proto::{
    link::{Action, Link, LinkEnd, LinkView},
    state::{NodeState, StateChange},
    wire::Frame,
};
use tokio::{
    sync::watch,
    time::{Sleep, sleep},
};

use super::{Channels, lane::LaneEnd, or_never};
use crate::{
    Clock, StateHandle,
    join::OwnRegion,
    transport::{Connection, ConnectionError},
};

#[derive(Debug, thiserror::Error)]
pub enum SessionEnd {
    #[error(transparent)]
    Link(#[from] LinkEnd),
    #[error(transparent)]
    Connection(#[from] ConnectionError),
}

pub struct Session {
    pub connection: Connection,

    state: StateHandle,
    changes: watch::Receiver<Arc<NodeState>>,
    clock: Clock,
    region: Option<Arc<dyn OwnRegion>>,
    channels: Option<Arc<dyn Channels>>,
    /// Opened on first use for an agent, since most send no messages.
    lane: Option<Box<LaneEnd>>,
    timer: Pin<Box<Sleep>>,
}

impl Session {
    pub fn new(
        connection: Connection,
        state: StateHandle,
        clock: Clock,
        region: Option<Arc<dyn OwnRegion>>,
        channels: Option<Arc<dyn Channels>>,
    ) -> Self {
        let (changes, timer) = (state.watch(), Box::pin(sleep(Duration::ZERO)));
        Self { connection, state, changes, clock, region, channels, lane: None, timer }
    }

    /// Closes the broker's lane.
    pub fn into_connection(self) -> Connection {
        self.connection
    }

    pub fn with_view<T>(&self, look: impl FnOnce(&LinkView) -> T) -> T {
        let (received, is_drained) = (self.connection.meter().read(), self.connection.is_drained());
        look(&LinkView {
            state: &self.state.get(),
            now: self.clock.read(),
            received,
            is_drained,
            links: self.region.as_ref().map_or(0, |it| it.link_count()),
        })
    }

    pub fn open_lane(&mut self, link: &impl Link) {
        if let Some(channels) = self.channels.take() {
            let (end, lane) = LaneEnd::open();
            self.connection.limit_kernel_queue();
            channels.open(link.neighbour(), lane);
            self.lane = Some(Box::new(end));
        }
    }

    /// Carries out what is due. Once it returns no task, [`Self::wait`].
    pub async fn run<L: Link>(&mut self, link: &mut L) -> Result<Vec<L::Task>, SessionEnd> {
        let tasks = self.carry_out(link).await?;
        if !tasks.is_empty() {
            return Ok(tasks);
        }
        // A link holds trust back while frames are unsent. Writing here spares it a second poll.
        self.connection.try_flush().await?;
        let was_drained = self.connection.is_drained();
        let deadline = self.with_view(|view| link.poll(view))?.into();
        if self.timer.deadline() != deadline {
            self.timer.as_mut().reset(deadline);
        }
        let tasks = self.carry_out(link).await?;
        // Otherwise `wait` must see the last frame go, and have the link polled again.
        if was_drained && tasks.is_empty() {
            self.connection.try_flush().await?;
        }
        Ok(tasks)
    }

    async fn carry_out<L: Link>(&mut self, link: &mut L) -> Result<Vec<L::Task>, ConnectionError> {
        let mut tasks = Vec::new();
        for action in link.take_actions() {
            match action {
                Action::Send(frame) => self.connection.queue(&frame)?,
                Action::Merge(statements) => match &self.region {
                    Some(region) => region.take_statements(statements).await,
                    None => {
                        _ = Box::pin(
                            self.state
                                .apply([StateChange::Statements(statements, self.clock.now())]),
                        )
                        .await
                    }
                },
                Action::Mail { piece, is_last } => {
                    self.open_lane(link);
                    // With no broker here, the other side keeps its letters.
                    self.lane.as_mut().map(|lane| lane.receive(piece, is_last)).transpose()?;
                }
                Action::Task(task) => tasks.push(task),
            }
        }
        Ok(tasks)
    }

    /// Sends what is queued until there is something new for [`Self::run`]. Cancelling loses nothing.
    pub async fn wait(&mut self, link: &mut impl Link) -> Result<(), SessionEnd> {
        if let Some(lane) = self.lane.as_mut().filter(|_| self.connection.is_drained()) {
            lane.send_burst(&mut self.connection)?;
        }
        let lane = self.lane.as_mut().filter(|_| self.connection.is_drained());
        let bytes = tokio::select! {
            biased;
            () = &mut self.timer => {
                self.connection.trim();
                None
            }
            _ = self.changes.changed() => None,
            mail = or_never(lane.map(|lane| lane.has_mail())) => mail.map(|()| None).map_err(LinkEnd::from)?,
            bytes = self.connection.pump() => bytes?,
        };
        let Some(bytes) = bytes else { return Ok(()) };
        let frame = Frame::from_bytes(&bytes).map_err(ConnectionError::from)?;
        if matches!(frame, Frame::Ping { .. }) {
            self.connection.trim();
        }
        Ok(self.with_view(|view| link.receive(frame, view))?)
    }
}
