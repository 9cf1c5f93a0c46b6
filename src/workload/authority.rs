//! Python's gRPC sends the socket's path, percent-encoded, as `:authority`, and the HTTP/2 library
//! resets such a stream. So each `%` there is replaced on the way in. Lengths stay, which keeps both
//! ends' header tables in step.

use std::{
    io,
    ops::Range,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, ReadBuf};

const PREFACE_LEN: usize = 24;
const HEAD_LEN: usize = 9;
const HEADERS: u8 = 1;
/// The library refuses a longer one.
const MAX_FRAME: usize = 16 * 1024;

pub struct Mended<R> {
    inner: R,
    /// The head of a frame or, if that has headers, all of it.
    held: Vec<u8>,
    filled: usize,
    /// Once it is whole, how much of it is handed on.
    given: Option<usize>,
    /// What follows it unread.
    passing: usize,
}

impl<R> Mended<R> {
    pub fn new(inner: R) -> Self {
        Self { inner, held: vec![0; HEAD_LEN], filled: 0, given: None, passing: PREFACE_LEN }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for Mended<R> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        loop {
            if let Some(given) = this.given {
                let end = this.held.len().min(given + out.remaining());
                out.put_slice(&this.held[given..end]);
                this.given = Some(end);
                if end == this.held.len() {
                    (this.held, this.filled, this.given) = (vec![0; HEAD_LEN], 0, None);
                }
                return Poll::Ready(Ok(()));
            }
            let mut part = ReadBuf::new(match this.passing {
                0 => &mut this.held[this.filled..],
                len => out.initialize_unfilled_to(len.min(out.remaining())),
            });
            ready!(Pin::new(&mut this.inner).poll_read(cx, &mut part))?;
            let count = part.filled().len();
            if this.passing > 0 || count == 0 {
                this.passing -= count;
                out.advance(count);
                return Poll::Ready(Ok(()));
            }
            this.filled += count;
            let len = u32::from_be_bytes([0, this.held[0], this.held[1], this.held[2]]) as usize;
            if this.filled < this.held.len() {
            } else if this.held[3] != HEADERS || len > MAX_FRAME {
                (this.given, this.passing) = (Some(0), len);
            } else if this.filled < HEAD_LEN + len {
                this.held.resize(HEAD_LEN + len, 0);
            } else {
                mend(&mut this.held);
                this.given = Some(0);
            }
        }
    }
}

/// Walks the fields of RFC 7541. What it cannot read is left for the library to refuse.
fn mend(frame: &mut [u8]) -> Option<()> {
    let (is_padded, has_priority) = (frame[4] & 0x08 != 0, frame[4] & 0x20 != 0);
    let mut at = HEAD_LEN + usize::from(is_padded) + 5 * usize::from(has_priority);
    loop {
        let index = match *frame.get(at)? {
            0x80.. => number(frame, &mut at, 7).map(|_| None),
            0x40.. => number(frame, &mut at, 6).map(Some),
            0x20.. => number(frame, &mut at, 5).map(|_| None),
            _ => number(frame, &mut at, 4).map(Some),
        };
        let Some(index) = index? else { continue };
        let is_authority =
            index == 1 || (index == 0 && frame[text(frame, &mut at)?] == *b":authority");
        let value = text(frame, &mut at)?;
        frame[value].iter_mut().filter(|it| is_authority && **it == b'%').for_each(|it| *it = b'-');
    }
}

fn number(frame: &[u8], at: &mut usize, bits: u8) -> Option<usize> {
    let mut next = || frame.get(*at).map(|it| usize::from(*it)).inspect(|_| *at += 1);
    let full = (1 << bits) - 1;
    let mut value = next()? & full;
    if value < full {
        return Some(value);
    }
    for shift in [0, 7, 14] {
        let byte = next()?;
        value += (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// Where it is. One in Huffman's code counts as empty.
fn text(frame: &[u8], at: &mut usize) -> Option<Range<usize>> {
    let (is_coded, len) = (*frame.get(*at)? >= 0x80, number(frame, at, 7)?);
    let range = *at..*at + len;
    *at = frame.get(range.clone()).map(|_| range.end)?;
    Some(if is_coded { 0..0 } else { range })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tokio::io::AsyncReadExt;

    use super::*;

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        [&[0, 0, payload.len() as u8, kind, 4, 0, 0, 0, 1], payload].concat()
    }

    fn read(bytes: &[u8], cut: usize) -> Vec<u8> {
        let (first, rest) = bytes.split_at(cut.min(bytes.len()));
        let (mut reader, mut all) = (Mended::new(first.chain(rest)), Vec::new());
        futures_util::FutureExt::now_or_never(reader.read_to_end(&mut all)).unwrap().unwrap();
        all
    }

    #[test]
    fn only_the_authority_changes_however_the_stream_is_cut() {
        let stream = |sign: &str| {
            let fields = format!("\x40\x01x\x01%\x40\x0a:authority\x05a{sign}2Fb\x41\x01{sign}");
            [
                vec![b'%'; PREFACE_LEN],
                frame(0, b"\x41\x01%"),
                frame(4, b""),
                frame(HEADERS, &[b"\x83", fields.as_bytes()].concat()),
            ]
            .concat()
        };
        (0..100).for_each(|cut| assert_eq!(read(&stream("%"), cut), stream("-")));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn any_headers_pass_with_their_length(payload in prop::collection::vec(any::<u8>(), 0..200), flags: u8, cut in 0..250usize) {
            let mut bytes = [vec![0; PREFACE_LEN], frame(HEADERS, &payload)].concat();
            bytes[PREFACE_LEN + 4] = flags;
            prop_assert_eq!(read(&bytes, cut).len(), bytes.len());
        }
    }
}
