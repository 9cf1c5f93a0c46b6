//! Frames over one TLS connection whose peer has proved a key.

use std::{
    future::poll_fn,
    io,
    net::SocketAddr,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use futures_util::{SinkExt, StreamExt};
use meshjoin_proto::{
    gate::EXPORTER_LABEL,
    identity::Blob,
    trust::presented_key,
    wire::{
        self, ALPN, MEMBER_FRAME_LIMIT, OutOfTurn, Peer, STRANGER_FRAME_LIMIT, Wire, WireError,
    },
};
use socket2::SockRef;
use tokio::{io::AsyncWriteExt, time::timeout};
use tokio_rustls::TlsStream;
use tokio_util::codec::{Encoder, Framed};

use super::{
    FrameCodec,
    meter::{Meter, Metered},
};

/// Most links carry only heartbeats, and a controller has thousands of them.
const IDLE_BUFFER: usize = 256;
/// Room for a revocation, which goes to every link at once.
const USUAL_FRAME: usize = 2048;
/// A peer that has read none of this many frames is not reading.
const MAX_UNSENT_FRAMES: usize = 4096;
/// Keeps the kernel from queueing so much mail that a heartbeat waits behind it.
const MAX_UNSENT_IN_KERNEL: u32 = 64 * 1024;
const GOODBYE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    #[error("the other side closed the connection")]
    Closed,
    #[error("the other side has stopped reading")]
    NotReading,
    #[error(transparent)]
    OutOfTurn(#[from] OutOfTurn),
    #[error("the other side went silent")]
    Silent,
    #[error("{0}")]
    Wire(WireError),
}

impl From<WireError> for ConnectionError {
    fn from(error: WireError) -> Self {
        match error {
            WireError::Io(error) if error.kind() == io::ErrorKind::UnexpectedEof => Self::Closed,
            other => Self::Wire(other),
        }
    }
}

#[derive(Debug)]
pub struct Connection {
    framed: Box<Framed<TlsStream<Metered>, FrameCodec>>,
    unsent_frames: usize,
    /// Whether a frame has been larger than an idle link's buffers.
    has_grown: bool,
    /// Its IP address is unspecified if a proxy resolved the name.
    pub address: SocketAddr,
    pub peer: Peer,
}

impl Connection {
    pub(super) fn new(
        stream: TlsStream<Metered>,
        address: SocketAddr,
    ) -> Result<Self, rustls::Error> {
        let exporter = match &stream {
            TlsStream::Client(it) => {
                it.get_ref().1.export_keying_material([0; 32], EXPORTER_LABEL, None)
            }
            TlsStream::Server(it) => {
                it.get_ref().1.export_keying_material([0; 32], EXPORTER_LABEL, None)
            }
        }?;
        let tls = stream.get_ref().1;
        let peer_chain: Vec<Blob> =
            tls.peer_certificates().unwrap_or_default().iter().map(|der| der[..].into()).collect();
        let peer_key = peer_chain.first().and_then(|der| presented_key(der).ok());
        let peer_key = peer_key.ok_or(rustls::Error::NoCertificatesPresented)?;
        if tls.alpn_protocol() != Some(ALPN) {
            return Err(rustls::Error::NoApplicationProtocol);
        }
        let framed = Box::new(Framed::with_capacity(
            stream,
            FrameCodec { limit: STRANGER_FRAME_LIMIT },
            IDLE_BUFFER,
        ));
        Ok(Self {
            framed,
            unsent_frames: 0,
            has_grown: true,
            address,
            peer: Peer { key: peer_key, chain: peer_chain, exporter },
        })
    }

    fn socket(&self) -> &Metered {
        self.framed.get_ref().get_ref().0
    }

    pub fn meter(&self) -> &Meter {
        &self.socket().meter
    }

    /// A connection starts with the limit for strangers.
    pub fn set_frame_limit(&mut self, limit: usize) {
        self.framed.codec_mut().limit = limit;
    }

    /// For a connection that is about to carry mail.
    pub(crate) fn limit_kernel_queue(&self) {
        let _ = SockRef::from(&self.socket().tcp).set_tcp_notsent_lowat(MAX_UNSENT_IN_KERNEL);
    }

    /// Adds a frame to be written during the next [`Self::pump`] or [`Self::recv`].
    pub fn queue<T: Wire>(&mut self, message: &T) -> Result<(), ConnectionError> {
        self.unsent_frames += 1;
        if self.unsent_frames > MAX_UNSENT_FRAMES {
            return Err(ConnectionError::NotReading);
        }
        let (buffer, mut frame) = (self.framed.write_buffer_mut(), Vec::with_capacity(USUAL_FRAME));
        message.write(&mut frame);
        FrameCodec { limit: MEMBER_FRAME_LIMIT }.encode(&frame, buffer)?;
        self.has_grown |= buffer.len() > IDLE_BUFFER;
        Ok(())
    }

    /// The bytes that are queued.
    pub fn unsent_len(&self) -> usize {
        self.framed.write_buffer().len()
    }

    pub fn is_drained(&self) -> bool {
        self.unsent_frames == 0
    }

    /// Writes as much of what is queued as the socket takes without waiting.
    pub(crate) async fn try_flush(&mut self) -> Result<(), ConnectionError> {
        poll_fn(|cx| match self.poll_drain(cx) {
            Poll::Pending => Poll::Ready(Ok(())),
            drained => drained,
        })
        .await
    }

    /// Ready when the last queued frame has just gone.
    fn poll_drain(&mut self, cx: &mut Context) -> Poll<Result<(), ConnectionError>> {
        if self.is_drained() {
            return Poll::Pending;
        }
        let flushed = ready!(self.framed.poll_flush_unpin(cx));
        self.unsent_frames = 0;
        Poll::Ready(Ok(flushed?))
    }

    /// Writes and reads at once, so that two ends that both have much to say cannot block each
    /// other. Returns a frame, or `None` when the last queued one has gone. Cancelling loses nothing.
    pub async fn pump(&mut self) -> Result<Option<Bytes>, ConnectionError> {
        poll_fn(|cx| {
            if self.poll_drain(cx)?.is_ready() {
                return Poll::Ready(Ok(None));
            }
            let frame =
                ready!(self.framed.poll_next_unpin(cx)).ok_or(ConnectionError::Closed)??;
            self.has_grown |= frame.len() > IDLE_BUFFER / 2;
            Poll::Ready(Ok(Some(frame)))
        })
        .await
    }

    pub async fn recv<T: Wire>(&mut self) -> Result<T, ConnectionError> {
        loop {
            if let Some(frame) = self.pump().await? {
                return Ok(wire::decode(&frame)?);
            }
        }
    }

    pub async fn ask<Q: Wire, A: Wire>(&mut self, question: &Q) -> Result<A, ConnectionError> {
        self.queue(question)?;
        self.recv().await
    }

    /// Gives back the memory that large frames took.
    pub fn trim(&mut self) {
        if !self.is_drained() || !std::mem::take(&mut self.has_grown) {
            return;
        }
        let trim = |buffer: &mut BytesMut| {
            if buffer.is_empty() {
                *buffer = BytesMut::with_capacity(IDLE_BUFFER);
            }
        };
        trim(self.framed.read_buffer_mut());
        trim(self.framed.write_buffer_mut());
        self.peer.chain = Vec::new();
    }

    /// Sends what is queued and closes, without waiting long for a peer that has gone.
    pub async fn close(mut self) {
        let goodbye = async {
            self.framed.flush().await?;
            self.framed.get_mut().shutdown().await?;
            // Closing with unread input resets the connection, which could destroy the last frame.
            while self.framed.next().await.transpose()?.is_some() {}
            Ok::<(), WireError>(())
        };
        let _ = timeout(GOODBYE, goodbye).await;
    }
}
