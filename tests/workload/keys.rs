//! A key without files stays in memory, and serves while the controller is away.

use std::process::Command;

use super::{me, serving};
use crate::{
    common::{Host, Output, Site, embedded::soon, grpc::*},
    services::{create, leaf_of, wait_until_gone},
};

async fn key(host: &Host) -> Vec<u8> {
    let client = Client::to(host).await;
    get(&soon("it has a leaf", async || client.ask("FetchX509SVID", &[]).await.ok()).await, &[1, 3])
}

fn is_on_disk(site: &Site, key: &[u8]) -> bool {
    // The second line of its PEM has the end of the scalar.
    let line = &data_encoding::BASE64.encode(key)[64..128];
    Output::of(
        Command::new("grep").args(["-rqF", "-D", "skip", "--", line]).arg(site.path("")),
        b"",
    )
    .code
        == 0
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_without_files_is_in_no_file_and_one_that_was_is_replaced() {
    let site = Site::new();
    let east = site.region("east");
    let mut host = serving(&site, &east, &[]);
    create(&east, &format!("zoo --on web1 --user {}", me()));
    leaf_of(&host, "zoo");
    let written = key(&host).await;
    assert!(is_on_disk(&site, &written));

    host.stop();
    site.file("workload.toml", "[service.zoo]\nfiles = false");
    host.start();
    let unwritten = key(&host).await;
    wait_until_gone(&host, "zoo");
    host.join().ok();
    assert!(unwritten != written && !is_on_disk(&site, &unwritten) && !is_on_disk(&site, &written));
    host.crash_and_restart();
    assert_ne!(key(&host).await, unwritten);

    east.cli(&["service", "update", "zoo", "--clear", "user"]).ok();
    host.wait_for_problem("nobody gets the service zoo");
    host.stop();
    east.wait_for_member("web1", "offline");
    east.cli(&["service", "update", "zoo", "--user", "no-such-user"]).ok();
    host.start();
    host.wait_for_problem("no user called no-such-user");
    let config = site.path("workload.toml").display().to_string();
    site.host("other")
        .cli(&["config", "check", "--config", &config])
        .fails(2, &["set workload_socket"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn while_the_controller_is_away_what_is_held_is_served() {
    let site = Site::new();
    let mut east = site.region("east");
    let host = serving(&site, &east, &["api"]);
    let (client, held) = (Client::to(&host).await, key(&host).await);
    let token = client.token("a").await.unwrap();
    east.kill();
    host.wait_for_state("searching");
    assert_eq!((key(&host).await, client.token("a").await), (held, Ok(token.clone())));
    client.ask("ValidateJWTSVID", &[(1, "a"), (2, &token)]).await.unwrap();
    assert_eq!(client.token("b").await, Err(UNAVAILABLE));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_service_without_a_leaf_holds_back_only_itself() {
    let site = Site::new();
    let mut east = site.region("east");
    let mut host = serving(&site, &east, &["cache", "db"]);
    leaf_of(&host, "cache");
    east.kill();
    host.crash_and_restart();
    let client = Client::to(&host).await;
    assert_eq!(all(&client.ask("FetchX509SVID", &[]).await.unwrap(), 1).len(), 1);
    client.secrets(&["ROOTCA", "default"]).await.next().await.unwrap();
    assert_eq!(
        client.secrets(&["spiffe://east.mesh.internal/service/db"]).await.next().await,
        Err(UNAVAILABLE)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_whose_clock_is_ahead_goes_by_its_controllers_also_once_that_is_away() {
    let site = Site::new();
    let mut east = site.region("east");
    let host = site.host("web1");
    let mut config = meshjoin::Config::new(host.state_dir.clone());
    (config.name, config.workload_socket) =
        (Some("web1".parse().unwrap()), Some(host.workload_socket()));
    (config.parent, config.secrets.agent) =
        (vec![east.address.parse().unwrap()], Some(east.token("agent").parse().unwrap()));
    let ahead = meshjoin::Clock::new(|| {
        std::time::SystemTime::now() + std::time::Duration::from_secs(3600)
    });
    let node = meshjoin::Node::builder(config).clock(ahead).start().await.unwrap();
    node.joined().await.unwrap();
    create(&east, &format!("api --on web1 --user {}", me()));
    let token = soon("a token", async || Client::to(&host).await.token("a").await.ok()).await;
    let is_valid = async || {
        Client::to(&host).await.ask("ValidateJWTSVID", &[(1, "a"), (2, &token)]).await.is_ok()
    };
    assert!(is_valid().await);
    east.kill();
    host.wait_for_state("searching");
    assert!(is_valid().await);
    node.shutdown().await;
    assert!(!host.workload_socket().exists());
}
