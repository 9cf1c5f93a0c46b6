//! One gRPC call on an HTTP/2 stream: its messages, and how it ends.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    HeaderMap, Response,
    body::{Body, Frame, Incoming},
    header::{CONTENT_TYPE, HeaderValue},
};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use prost::Message;
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc},
    time::timeout,
};

use super::limits::{Budget, MAX_MESSAGE};

pub const GRPC: HeaderValue = HeaderValue::from_static("application/grpc");
pub const SECURITY_HEADER: &str = "workload.spiffe.io";
pub const PREFIX_LEN: usize = 5;
/// What a reader that has stalled holds is a few of these, and never a whole message.
const CHUNK: usize = 8 * 1024;
pub const STALL: Duration = Duration::from_secs(10);
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code {
    Ok = 0,
    InvalidArgument = 3,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Unavailable = 14,
}

#[derive(Debug, PartialEq)]
pub struct Status(pub Code, pub String);

impl Code {
    pub fn because(self, why: impl ToString) -> Status {
        Status(self, why.to_string())
    }
}

/// What precedes a message of this length.
pub fn prefix(len: usize) -> [u8; PREFIX_LEN] {
    let [a, b, c, d] = (len as u32).to_be_bytes();
    [0, a, b, c, d]
}

/// The length of the message that these bytes start with, once they have that.
pub fn announced(bytes: &[u8]) -> Option<usize> {
    bytes.get(1..PREFIX_LEN).map(|mut it| it.get_u32() as usize)
}

pub struct Requests {
    body: Incoming,
    pending: BytesMut,
    budget: Arc<Budget>,
    /// For the message that is arriving.
    room: Option<OwnedSemaphorePermit>,
    has_begun: bool,
}

impl Requests {
    pub fn new(body: Incoming, budget: Arc<Budget>) -> Self {
        Self { body, pending: BytesMut::new(), budget, room: None, has_begun: false }
    }

    /// `None` at the end of the stream. Nothing is lost if this is dropped halfway.
    pub async fn next<T: Message + Default>(&mut self) -> Result<Option<T>, Status> {
        loop {
            match announced(&self.pending) {
                Some(_) if self.pending[0] != 0 => {
                    return Err(Code::Unimplemented.because("send the request uncompressed"));
                }
                Some(len) if len > MAX_MESSAGE => {
                    return Err(Code::ResourceExhausted.because("a request may have 256 KiB"));
                }
                Some(len) if self.pending.len() >= PREFIX_LEN + len => {
                    // A copy, so that an open stream does not keep the room of its longest request.
                    let rest = BytesMut::from(&self.pending[PREFIX_LEN + len..]);
                    let (whole, _room) =
                        (std::mem::replace(&mut self.pending, rest), self.room.take());
                    // A short first one was counted with its stream.
                    if std::mem::replace(&mut self.has_begun, true) || len >= 4096 {
                        self.budget.take_request(len)?;
                    }
                    return T::decode(&whole[PREFIX_LEN..][..len])
                        .map(Some)
                        .map_err(|it| Code::InvalidArgument.because(it));
                }
                Some(len) if self.room.is_none() => self.room = Some(self.budget.take_room(len)?),
                _ => {}
            }
            match self.body.frame().await {
                Some(Ok(frame)) => self.pending.extend(frame.into_data().ok()),
                _ => return Ok(None),
            }
        }
    }

    pub async fn first<T: Message + Default>(&mut self) -> Result<T, Status> {
        let first = timeout(STALL, self.next()).await.unwrap_or(Ok(None))?;
        first.ok_or_else(|| Code::InvalidArgument.because("the call has no request"))
    }
}

/// The stream counts against its user for as long as any of its bytes are unsent.
struct Chunk {
    bytes: Vec<u8>,
    _place: Place,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub type Place = Option<Arc<OwnedSemaphorePermit>>;

pub struct Replies {
    sender: mpsc::Sender<Result<Bytes, Status>>,
    place: Place,
}

impl Replies {
    pub fn open(
        place: Place,
    ) -> (Self, Response<impl Body<Data = Bytes, Error = Infallible> + use<>>) {
        let ((sender, mut receiver), held) =
            (mpsc::channel::<Result<Bytes, Status>>(1), place.clone());
        let frames = stream::poll_fn(move |cx| {
            let _ = &held;
            receiver.poll_recv(cx).map(|it| Some(Ok(it?.map_or_else(trailers, Frame::data))))
        });
        let mut response = Response::new(StreamBody::new(frames));
        response.headers_mut().insert(CONTENT_TYPE, GRPC);
        (Self { sender, place }, response)
    }

    /// One message. Protocol buffers merge when they are joined, so streams share its parts.
    pub async fn send(&self, parts: &[Bytes]) -> Result<(), Status> {
        let head = prefix(parts.iter().map(Bytes::len).sum());
        let all = async {
            let mut bytes = head.to_vec();
            for piece in parts.iter().flat_map(|it| it.chunks(CHUNK)) {
                if bytes.len() + piece.len() > CHUNK {
                    self.send_chunk(std::mem::take(&mut bytes)).await?;
                }
                bytes.extend_from_slice(piece);
            }
            self.send_chunk(bytes).await
        };
        timeout(STALL, Box::pin(all))
            .await
            .ok()
            .flatten()
            .ok_or_else(|| Code::Unavailable.because("the stream was not read for 10s"))
    }

    async fn send_chunk(&self, bytes: Vec<u8>) -> Option<()> {
        self.sender
            .send(Ok(Bytes::from_owner(Chunk { bytes, _place: self.place.clone() })))
            .await
            .ok()
    }

    /// Until the caller has gone.
    pub async fn closed(&self) {
        self.sender.closed().await
    }

    pub async fn end(self, status: Status) {
        let _ = self.sender.send(Err(status)).await;
    }
}

fn trailers(Status(code, why): Status) -> Frame<Bytes> {
    let mut fields = HeaderMap::new();
    fields.insert("grpc-status", (code as u16).into());
    if let Ok(why) = utf8_percent_encode(&why, ESCAPED).to_string().try_into() {
        fields.insert("grpc-message", why);
    }
    Frame::trailers(fields)
}
