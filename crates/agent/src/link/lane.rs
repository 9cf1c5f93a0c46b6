//! The broker's share of a link. Its messages go in pieces, behind everything else.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use meshjoin_proto::{
    identity::Blob,
    link::Neighbour,
    wire::{Frame, OutOfTurn},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::transport::{Connection, ConnectionError};

/// 1 MiB of messages, and their envelopes.
pub const MAX_MAIL_LEN: usize = (1024 + 256) * 1024;

const PIECE: usize = 16 * 1024;
/// How much is queued at a time, and so the most that a heartbeat waits behind.
const BURST: usize = 32 * 1024;
/// A broker's own windows keep well below these. A peer that does not is cut off.
const MAX_WAITING: usize = 1024;
const MAX_LEAVING: usize = 32;
const MAX_WAITING_BYTES: usize = 16 * 1024 * 1024;

pub trait Channels: Send + Sync {
    /// Serves a link's messages, until `lane.incoming` ends with the link.
    fn open(self: Arc<Self>, neighbour: Neighbour, lane: Lane);
}

pub struct Lane {
    pub incoming: mpsc::Receiver<Parcel>,
    pub outgoing: mpsc::Sender<Bytes>,
}

/// A whole message from the other end. It counts against that end's limit until dropped.
pub struct Parcel {
    pub bytes: Bytes,
    _room: OwnedSemaphorePermit,
}

/// The link's end of a [`Lane`].
pub(super) struct LaneEnd {
    incoming: mpsc::Sender<Parcel>,
    outgoing: mpsc::Receiver<Bytes>,
    room: Arc<Semaphore>,
    arriving: BytesMut,
    leaving: Option<Bytes>,
}

impl LaneEnd {
    pub fn open() -> (Self, Lane) {
        let ((to_broker, incoming), (outgoing, from_broker)) =
            (mpsc::channel(MAX_WAITING), mpsc::channel(MAX_LEAVING));
        let room = Arc::new(Semaphore::new(MAX_WAITING_BYTES));
        (
            Self {
                incoming: to_broker,
                outgoing: from_broker,
                room,
                arriving: BytesMut::new(),
                leaving: None,
            },
            Lane { incoming, outgoing },
        )
    }

    /// Never waits, so that the frames behind this one are read at once.
    pub fn receive(&mut self, piece: Blob, is_last: bool) -> Result<(), OutOfTurn> {
        if self.arriving.len() + piece.len() > MAX_MAIL_LEN {
            return Err(OutOfTurn);
        }
        let bytes = if is_last && self.arriving.is_empty() {
            piece.0
        } else {
            self.arriving.extend_from_slice(&piece);
            if !is_last {
                return Ok(());
            }
            std::mem::take(&mut self.arriving).freeze()
        };
        let room = self.room.clone().try_acquire_many_owned(bytes.len() as u32);
        let parcel = Parcel { bytes, _room: room.map_err(|_| OutOfTurn)? };
        self.incoming.try_send(parcel).map_err(|_| OutOfTurn)
    }

    /// Waits until there is something to send. An error means that the broker has hung up.
    pub async fn has_mail(&mut self) -> Result<(), OutOfTurn> {
        if self.leaving.is_none() {
            self.leaving = Some(self.outgoing.recv().await.ok_or(OutOfTurn)?);
        }
        Ok(())
    }

    pub(crate) fn send_burst(
        &mut self,
        connection: &mut Connection,
    ) -> Result<(), ConnectionError> {
        let mut queued = 0;
        while queued < BURST
            && let Some(mut rest) = self.leaving.take().or_else(|| self.outgoing.try_recv().ok())
        {
            let piece = rest.split_to(rest.len().min(PIECE));
            queued += piece.len().max(64);
            connection.queue(&Frame::Mail { piece: Blob(piece), is_last: rest.is_empty() })?;
            self.leaving = Some(rest).filter(|rest| !rest.is_empty());
        }
        Ok(())
    }
}
