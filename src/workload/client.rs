//! A client of the socket, for `meshjoin fetch`.

use std::{io, path::Path};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{HeaderMap, Request, client::conn::http2, header::CONTENT_TYPE};
use hyper_util::rt::{TokioExecutor, TokioIo};
use meshjoin_proto::identity::Text;
use percent_encoding::percent_decode;
use prost::Message;
use tokio::{net::UnixStream, time::timeout};

use super::{
    api::WORKLOAD_API,
    grpc::{GRPC, PREFIX_LEN, SECURITY_HEADER, STALL, announced, prefix},
};

const MAX_REPLY: usize = 16 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("{0}; {advice}", advice = advice(.0))]
    Socket(#[from] io::Error),
    #[error("{0}")]
    Refused(Text),
}

fn advice(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::PermissionDenied => "let this user pass through every folder above it",
        _ => "check that the node runs, and that `meshjoin status` shows this socket",
    }
}

fn refusal(fields: &HeaderMap) -> Option<FetchError> {
    let why = percent_decode(fields.get("grpc-message")?.as_bytes()).decode_utf8_lossy();
    Some(FetchError::Refused(Text::new(why)))
}

/// The first message of a call.
pub async fn fetch<T: Message + Default>(
    socket: &Path,
    method: &str,
    request: impl Message,
) -> Result<T, FetchError> {
    let call = async {
        let stream = TokioIo::new(UnixStream::connect(socket).await?);
        let (mut sender, connection) =
            http2::handshake(TokioExecutor::new(), stream).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        let body =
            Bytes::from([&prefix(request.encoded_len())[..], &request.encode_to_vec()].concat());
        let head = Request::post(format!("http://localhost{WORKLOAD_API}{method}"))
            .header(CONTENT_TYPE, GRPC)
            .header("te", "trailers");
        let request =
            head.header(SECURITY_HEADER, "true").body(Full::new(body)).map_err(io::Error::other)?;
        let (mut response, mut bytes) =
            (sender.send_request(request).await.map_err(io::Error::other)?, Vec::new());
        refusal(response.headers()).map_or(Ok(()), Err)?;
        while let Some(frame) = response.frame().await.filter(|_| bytes.len() < MAX_REPLY) {
            let frame = frame.map_err(io::Error::other)?;
            frame.trailers_ref().and_then(refusal).map_or(Ok(()), Err)?;
            bytes.extend(frame.into_data().into_iter().flatten());
            if let Some(message) = announced(&bytes).and_then(|len| bytes[PREFIX_LEN..].get(..len))
            {
                return Ok(T::decode(message).map_err(io::Error::other)?);
            }
        }
        Err(io::Error::other("it gave no answer").into())
    };
    timeout(STALL, call).await.map_err(io::Error::from)?
}
