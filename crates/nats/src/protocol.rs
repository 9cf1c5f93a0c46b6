//! The part of the NATS client protocol that the broker speaks.
//!
//! The server passes a publisher's headers on unchecked, so they are never a reason to fail here.

use std::{io, time::Duration};

use bytes::Bytes;
use meshjoin_agent::link::MAX_MAIL_LEN;
use meshjoin_proto::wire::MAX_MESSAGE_LEN;
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt},
    time::timeout,
};

/// What a member's server accepts: a message and its headers.
pub(crate) const MAX_PAYLOAD: usize = MAX_MESSAGE_LEN + 16 * 1024;
const MAX_LINE: u64 = 64 * 1024;
/// Any part of a message counts as life, however long the whole takes.
const SILENCE_LIMIT: Duration = Duration::from_secs(45);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Delivery {
    pub subject: String,
    pub reply: Option<String>,
    pub head: String,
    pub body: Bytes,
}

impl Delivery {
    /// The code in a message that the server wrote itself, such as 503 for "no responders".
    pub fn status(&self) -> Option<u16> {
        self.head.lines().next()?.split(' ').nth(1)?.parse().ok()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| *key == name).map(|(_, value)| value.trim())
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Heard {
    Message { subscription: u64, delivery: Delivery },
    Ping,
    Pong,
    Error(String),
    Other,
}

pub(crate) async fn read(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Heard> {
    let mut line = Vec::new();
    timeout(SILENCE_LIMIT, (&mut *from).take(MAX_LINE).read_until(b'\n', &mut line)).await??;
    let line = line.strip_suffix(b"\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    let line = String::from_utf8_lossy(line);
    let words: Vec<_> = line.split(' ').filter(|it| !it.is_empty()).collect();
    let (subject, subscription, reply, head_len, len) = match words.as_slice() {
        ["MSG", subject, id, reply @ .., len] => (subject, id, reply, &"0", len),
        ["HMSG", subject, id, reply @ .., head_len, len] => (subject, id, reply, head_len, len),
        ["PING"] => return Ok(Heard::Ping),
        ["PONG"] => return Ok(Heard::Pong),
        ["-ERR", text @ ..] => return Ok(Heard::Error(text.join(" "))),
        _ => return Ok(Heard::Other),
    };
    let number = |word: &str| word.parse::<usize>().map_err(io::Error::other);
    let (head_len, len) = (number(head_len)?, number(len)?);
    // The server adds headers of its own to a message of the greatest size.
    if head_len > len || len > 2 * MAX_MAIL_LEN {
        return Err(io::Error::other("the server announced a message of an impossible size"));
    }
    let mut bytes = vec![0; len + 2];
    for part in bytes.chunks_mut(16 * 1024) {
        timeout(SILENCE_LIMIT, from.read_exact(part)).await??;
    }
    let delivery = Delivery {
        subject: subject.to_string(),
        reply: reply.first().map(|it| it.to_string()),
        head: String::from_utf8_lossy(&bytes[..head_len]).into_owned(),
        body: Bytes::from(bytes).slice(head_len..len),
    };
    Ok(Heard::Message { subscription: number(subscription)? as u64, delivery })
}

/// `reply` is empty if none is wanted. No header may hold a line end.
pub(crate) fn publish(
    subject: &str,
    reply: &str,
    headers: &[(&str, String)],
    body: &[u8],
) -> Bytes {
    let start = if headers.is_empty() {
        format!("PUB {subject} {reply} {}\r\n", body.len())
    } else {
        let fields: String =
            headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!("NATS/1.0\r\n{fields}\r\n");
        format!("HPUB {subject} {reply} {} {}\r\n{head}", head.len(), head.len() + body.len())
    };
    [start.as_bytes(), body, b"\r\n"].concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_malformed_header_leaves_the_stream_readable() {
        let mut bytes = &b"HMSG a.\xff 7 r 3 5\r\n\xff\r\xfehi\r\nPING\r\n"[..];
        let Heard::Message { subscription: 7, delivery } = read(&mut bytes).await.unwrap() else {
            panic!("not a message");
        };
        assert_eq!((&delivery.body[..], delivery.status()), (&b"hi"[..], None));
        assert_eq!(read(&mut bytes).await.unwrap(), Heard::Ping);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_message_is_not_silence() {
        use tokio::io::{AsyncWriteExt, BufReader, duplex};

        let (near, mut far) = duplex(1024);
        let (mut near, message) = (BufReader::new(near), publish("a", "1", &[], &[0; 1_000_000]));
        let trickle = async {
            far.write_all(b"MSG").await.unwrap();
            for part in message[3..].chunks(8000) {
                far.write_all(part).await.unwrap();
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::join!(async { read(&mut near).await.unwrap() }, trickle);
        assert_eq!(read(&mut near).await.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }

    #[tokio::test]
    async fn impossible_sizes_are_errors() {
        for line in ["HMSG a 1 9 2\r\nhi\r\n", "MSG a 1 99999999999\r\n", "MSG a 1 -1\r\n"] {
            assert!(read(&mut line.as_bytes()).await.is_err(), "{line}");
        }
    }
}
