//! gRPC by hand, with the specifications' field numbers.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use h2::{RecvStream, SendStream, client::SendRequest};
use hyper::Request;
use prost::encoding::{decode_key, decode_varint};
use tokio::net::UnixStream;

use super::{Host, in_time};

pub const INVALID_ARGUMENT: u8 = 3;
pub const PERMISSION_DENIED: u8 = 7;
pub const RESOURCE_EXHAUSTED: u8 = 8;
pub const UNIMPLEMENTED: u8 = 12;
pub const UNAVAILABLE: u8 = 14;

/// Of a message whose fields are all text, bytes or messages.
pub fn all(mut message: &[u8], tag: u32) -> Vec<Vec<u8>> {
    let mut found = Vec::new();
    while !message.is_empty() {
        let ((number, _), len) =
            (decode_key(&mut message).unwrap(), decode_varint(&mut message).unwrap());
        let value = message.copy_to_bytes(len as usize);
        found.extend((number == tag).then(|| value.to_vec()));
    }
    found
}

/// The first field at each step of this path.
pub fn get(message: &[u8], path: &[u32]) -> Vec<u8> {
    path.iter().fold(message.into(), |message, tag| {
        all(&message, *tag).into_iter().next().unwrap_or_default()
    })
}

pub fn text(message: &[u8], path: &[u32]) -> String {
    String::from_utf8(get(message, path)).unwrap()
}

pub fn map(message: &[u8], tag: u32) -> BTreeMap<String, Vec<u8>> {
    all(message, tag).iter().map(|it| (text(it, &[1]), get(it, &[2]))).collect()
}

pub fn message(fields: &[(u32, &str)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    fields.iter().for_each(|(tag, value)| {
        prost::encoding::string::encode(*tag, &value.to_string(), &mut bytes)
    });
    bytes
}

#[derive(Clone)]
pub struct Client(SendRequest<Bytes>);

impl Client {
    pub async fn to(host: &Host) -> Self {
        Self::with_window(host, 65_535).await.unwrap()
    }

    /// `None` if the node hangs up.
    pub async fn with_window(host: &Host, window: u32) -> Option<Self> {
        let stream = UnixStream::connect(host.workload_socket()).await.unwrap();
        let (sender, mut connection) =
            h2::client::Builder::new().initial_window_size(window).handshake(stream).await.ok()?;
        let mut pings = connection.ping_pong().unwrap();
        tokio::spawn(connection);
        in_time(pings.ping(h2::Ping::opaque())).await.ok().map(|_| Self(sender))
    }

    pub async fn open(&self, path: &str, mark: Option<&str>) -> Call {
        let mut head = Request::post(format!("http://localhost{path}"))
            .header("content-type", "application/grpc");
        if let Some(mark) = mark {
            head = head.header("workload.spiffe.io", mark);
        }
        let (response, requests) = self
            .0
            .clone()
            .ready()
            .await
            .unwrap()
            .send_request(head.body(()).unwrap(), false)
            .unwrap();
        Call {
            requests,
            replies: in_time(response).await.unwrap().into_body(),
            pending: Vec::new(),
        }
    }

    pub async fn call(&self, method: &str, fields: &[(u32, &str)]) -> Call {
        let mut call = self.open(&format!("/SpiffeWorkloadAPI/{method}"), Some("true")).await;
        call.send(fields);
        let _ = call.requests.send_data(Bytes::new(), true);
        call
    }

    pub async fn ask(&self, method: &str, fields: &[(u32, &str)]) -> Result<Vec<u8>, u8> {
        self.call(method, fields).await.next().await
    }

    /// Of the default identity.
    pub async fn token(&self, audience: &str) -> Result<String, u8> {
        self.ask("FetchJWTSVID", &[(1, audience)]).await.map(|it| text(&it, &[1, 2]))
    }

    pub async fn secrets(&self, names: &[&str]) -> Call {
        let mut call =
            self.open("/envoy.service.secret.v3.SecretDiscoveryService/StreamSecrets", None).await;
        call.send(&Vec::from_iter(names.iter().map(|it| (3, *it))));
        call
    }
}

pub struct Call {
    pub requests: SendStream<Bytes>,
    replies: RecvStream,
    pending: Vec<u8>,
}

impl Call {
    pub fn send(&mut self, fields: &[(u32, &str)]) {
        let body = message(fields);
        let _ = self.requests.send_data(
            [&[0][..], &(body.len() as u32).to_be_bytes(), &body].concat().into(),
            false,
        );
    }

    /// A message, or the status with which the call ends.
    pub async fn next(&mut self) -> Result<Vec<u8>, u8> {
        loop {
            let len = self.pending.get(1..5).map(|mut it| it.get_u32() as usize);
            if let Some(len) = len.filter(|len| self.pending.len() >= 5 + len) {
                return Ok(self.pending.drain(..5 + len).skip(5).collect());
            }
            let Some(Ok(bytes)) = in_time(self.replies.data()).await else {
                let trailers = self.replies.trailers().await.unwrap().unwrap();
                return Err(trailers["grpc-status"].to_str().unwrap().parse().unwrap());
            };
            let _ = self.replies.flow_control().release_capacity(bytes.len());
            self.pending.extend(bytes);
        }
    }

    pub async fn until(&mut self, holds: impl Fn(&[u8]) -> bool) -> Vec<u8> {
        loop {
            if let Some(found) = Some(self.next().await.unwrap()).filter(|it| holds(it)) {
                return found;
            }
        }
    }

    pub async fn end(mut self) -> u8 {
        loop {
            if let Err(status) = self.next().await {
                return status;
            }
        }
    }
}
