//! Reading a PROXY header, as the controller does it.

use std::{future::pending, sync::Arc, time::Duration};

use meshjoin_controller::{HandshakeLimiter, ProxyHeader};
use proptest::{collection::vec, prelude::*};
use tokio::time::{Instant, sleep};

/// The outcome, and how many bytes it took.
fn read(bytes: &[u8]) -> (ProxyHeader, usize) {
    let mut taken = 0;
    loop {
        match ProxyHeader::parse(&bytes[..taken]) {
            ProxyHeader::Needs(more) if taken + more <= bytes.len() => {
                assert!(more > 0);
                taken += more;
            }
            outcome => return (outcome, taken),
        }
    }
}

fn version_2(command: u8, family: u8, rest: &[u8]) -> Vec<u8> {
    let len = (rest.len() as u16).to_be_bytes();
    [&b"\r\n\r\n\0\r\nQUIT\n"[..], &[command, family], &len, rest].concat()
}

const TCP4: [u8; 12] = [192, 0, 2, 1, 192, 0, 2, 9, 0, 80, 1, 187];

fn valid() -> Vec<(Vec<u8>, Option<&'static str>)> {
    let tcp6 = [&[0xfd][..], &[0; 14], &[7], &[9; 16], &[0, 80, 1, 187]].concat();
    vec![
        (b"PROXY TCP4 192.0.2.1 192.0.2.9 80 443\r\n".into(), Some("192.0.2.1:80")),
        (b"PROXY TCP6 fd00::7 fd00::9 80 443\r\n".into(), Some("[fd00::7]:80")),
        (b"PROXY TCP6 ::ffff:192.0.2.1 fd00::9 80 443\r\n".into(), Some("192.0.2.1:80")),
        (b"PROXY UNKNOWN\r\n".into(), None),
        (version_2(0x21, 0x11, &TCP4), Some("192.0.2.1:80")),
        (version_2(0x21, 0x11, &[&TCP4[..], &[4, 0, 2, 0, 0]].concat()), Some("192.0.2.1:80")),
        (version_2(0x21, 0x21, &tcp6), Some("[fd00::7]:80")),
        (version_2(0x20, 0x11, &TCP4), None),
        (version_2(0x20, 0, &[]), None),
    ]
}

#[test]
fn a_header_is_read_to_its_end_and_no_further() {
    for (header, client) in valid() {
        let expected = ProxyHeader::From(client.map(|it| it.parse().unwrap()));
        assert_eq!(read(&[&header[..], &[0x16; 64]].concat()), (expected, header.len()));
    }
}

#[test]
fn a_malformed_or_endless_header_is_invalid() {
    for header in [
        b"\x16\x03\x01".to_vec(),
        b"PROXY TCP4 192.0.2.1 192.0.2.9 80 443\n".into(),
        b"PROXY TCP4 example.test 192.0.2.9 80 443\r\n".into(),
        b"PROXY TCP4 192.0.2.1 192.0.2.9 65536 443\r\n".into(),
        [&b"PROXY "[..], &[b'x'; 200]].concat(),
        version_2(0x31, 0x11, &TCP4),
        version_2(0x21, 0x11, &TCP4[..10]),
        version_2(0x21, 0x11, &[0; 5000]),
    ] {
        assert_eq!(read(&header).0, ProxyHeader::Invalid, "{}", header.escape_ascii());
    }
}

#[tokio::test(start_paused = true)]
async fn the_time_for_a_header_counts_for_a_client_that_must_queue() {
    let (limiter, client) = (Arc::<HandshakeLimiter>::default(), [192, 0, 2, 1].into());
    let mut crowd = Vec::new();
    for _ in 0..1536 {
        crowd.push(limiter.enter(client).await.unwrap().await);
    }
    let (permit, start) =
        (limiter.enter([192, 0, 2, 9].into()).await.unwrap().await, Instant::now());
    sleep(Duration::from_secs(9)).await;
    permit.pass_to(client).await.unwrap().during(pending::<()>()).await;
    assert_eq!(start.elapsed().as_secs(), 10);
}

proptest! {
    #[test]
    fn a_damaged_header_takes_no_more_than_a_strangers_frame(
        which: prop::sample::Index,
        changes in vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut header = which.get(&valid()).0.clone();
        for (at, byte) in changes {
            *at.get_mut(&mut header) = byte;
        }
        header.resize(70_000, b'1');
        prop_assert!(read(&header).1 <= 4096);
    }
}
