//! What is particular to Tailscale.

use meshjoin::{Sources, Tailscale};
use meshjoin_agent::discovery::sources::roster::MAX_ENTRIES;
use regex::Regex;
use tempfile::TempDir;

use crate::sources::{
    guarantees::settled,
    rigs::{Reply, Rig, TailscaleRig},
    running::Running,
};

async fn selected(tag: Option<&str>, pattern: Option<&str>) -> Vec<String> {
    let (rig, state) = (TailscaleRig::start().await, TempDir::new().unwrap());
    rig.server.set(Reply::body(include_str!("fixtures/tailscale-status.json")));
    let tailscale = Some(Tailscale {
        tag: tag.map(String::from),
        host_pattern: pattern.map(|it| Regex::new(it).unwrap()),
        socket: rig.socket.clone(),
        port: 7,
    });
    let mut source = Running::start(Sources { tailscale, ..Sources::default() }, state.path());
    source.snapshot().await;
    source.items().iter().map(|(key, address)| format!("{key} {address}")).collect()
}

#[tokio::test]
async fn the_tag_or_the_pattern_selects_and_the_local_node_is_always_listed() {
    let (local, tagged) = ("self 127.0.0.30:7", "tagged 127.0.0.31:7");
    let (named, namesake) = ("named 127.0.0.32:7", "namesake 127.0.0.33:7");
    let (tag, pattern) = (Some("tag:hub"), Some(r"^gate-\d$"));
    assert_eq!(selected(tag, None).await, [local, tagged]);
    assert_eq!(selected(None, pattern).await, [named, namesake, local]);
    assert_eq!(selected(tag, pattern).await, [named, namesake, local, tagged]);
    assert_eq!(selected(Some("tag:none"), None).await, [local]);
}

#[tokio::test]
async fn a_missing_socket_is_named() {
    let (rig, source, _state) = settled::<TailscaleRig>().await;
    std::fs::remove_file(&rig.socket).unwrap();
    assert!(source.error("No such file").await.contains(rig.socket.to_str().unwrap()));
    assert_eq!(source.state().items, 2);
}

#[tokio::test]
async fn too_many_peers_are_refused() {
    let (rig, source, _state) = settled::<TailscaleRig>().await;
    let peer =
        |n| format!(r#""{n}":{{"ID":"{n}","TailscaleIPs":["127.0.0.1"],"Tags":["tag:hub"]}}"#);
    let peers = (0..=MAX_ENTRIES).map(peer).collect::<Vec<_>>().join(",");
    rig.server.set(Reply::body(format!(r#"{{"BackendState":"Running","Peer":{{{peers}}}}}"#)));
    source.error("more than 100000 entries").await;
    assert_eq!(source.state().items, 2);
}
