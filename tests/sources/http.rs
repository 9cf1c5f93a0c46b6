//! What is particular to `roster_url`. HTTPS depends on the environment, so `end_to_end` has it.

use std::time::{Duration, Instant};

use meshjoin::Sources;
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::sources::{
    guarantees::{hosts, settled, shown},
    rigs::{HttpRig, Reply, Rig},
    running::Running,
};

fn start(url: &str, state: &TempDir) -> Running {
    let settings = Sources { roster_url: Some(url.parse().unwrap()), ..Sources::default() };
    Running::start(settings, state.path())
}

#[tokio::test]
async fn peers_is_appended_once() {
    let rig = HttpRig::start().await;
    rig.list(&hosts(&[1]));
    for path in ["", "/", "/peers", "/peers/", "/mesh", "/mesh/?zone=a", "/mesh/peers"] {
        let state = TempDir::new().unwrap();
        let mut source = start(&format!("{}{path}", rig.url), &state);
        assert_eq!(source.snapshot().await.len(), 1, "{path}");
        source.stop().await;
    }
}

#[tokio::test]
async fn a_refused_connection_is_reported_without_the_query_and_tried_again() {
    let (socket, state) = (TcpSocket::new_v4().unwrap(), TempDir::new().unwrap());
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    let mut source = start(&format!("http://{address}?token=hush"), &state);
    let error = source.error("refused").await;
    assert!(error.contains(&format!("{address}/peers")) && !error.contains("hush"), "{error}");

    let rig = HttpRig::on(socket.listen(8).unwrap());
    rig.list(&hosts(&[1]));
    source.snapshot().await;
    assert_eq!(source.addresses(), shown(&[1]));
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let (rig, source, _state) = settled::<HttpRig>().await;
    let elsewhere = HttpRig::start().await;
    rig.server.set(Reply::Redirect(format!("{}/peers", elsewhere.url)));
    let error = source.error("answered").await;
    assert_eq!(elsewhere.server.requests(), 0);
    assert!(error.contains("redirects are not followed"), "{error}");
}

#[tokio::test]
async fn a_busy_server_is_left_alone_whatever_roster_poll_says() {
    let wait = |reply, seconds| async move {
        let (rig, source, _state) = settled::<HttpRig>().await;
        let (listed, since) = (source.addresses(), Instant::now());
        rig.server.set(reply);
        source.error("left alone").await;
        assert_eq!(source.addresses(), listed);
        rig.list(&hosts(&[1]));
        source.healthy().await;
        assert!(since.elapsed() >= Duration::from_secs(seconds));
    };
    tokio::join!(
        wait(Reply::Busy(429, "3"), 3),
        wait(Reply::Busy(503, "3"), 3),
        wait(Reply::Status(429), 4),
    );
}
