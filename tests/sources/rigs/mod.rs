//! The far ends of the polled sources, each under a test's control.

mod dns;
mod file;
mod http;
mod tailscale;
mod web;

use meshjoin_agent::discovery::sources::roster::MAX_BYTES;
use std::{net::SocketAddr, time::Duration};

use meshjoin::Sources;
use serde_json::json;

pub use dns::{DnsRig, Zone};
pub use file::FileRig;
pub use http::HttpRig;
pub use tailscale::TailscaleRig;
pub use web::{Reply, WebServer};

pub trait Rig: Sized {
    const NAME: &str;
    /// The ways in which it can fail, each named by words of the error that it must cause.
    const FAULTS: &[&str];

    async fn start() -> Self;

    fn settings(&self) -> Sources;

    /// Lists these addresses in this order, under ids that sort as the addresses do.
    fn list(&self, addresses: &[SocketAddr]);

    fn fail(&self, fault: &str);

    /// Returns once the source has been through at least one more whole poll.
    async fn polled(&self);
}

/// A rig that can take a request and never answer.
pub trait Stall: Rig {
    /// Returns once a request is stuck.
    async fn stall(&self);
}

/// Lets time pass at once. Work on blocking threads holds the paused clock back until it is done.
pub async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::sleep(time).await;
    tokio::time::resume();
}

pub fn roster_of(addresses: &[SocketAddr]) -> String {
    let entry = |address: &SocketAddr| json!({"id": address, "addr": address});
    json!({"nodes": addresses.iter().map(entry).collect::<Vec<_>>()}).to_string()
}

fn broken_roster(fault: &str) -> String {
    match fault {
        "line 1" => r#"{"nodes": [{"id": "a", "addr": "127.0.0.1:9"}, {"id": "b", "ad"#.into(),
        "no `nodes` list" => "{}".into(),
        "16 MiB" => oversized(r#"{"nodes": []}"#),
        "kind of identity" => {
            json!({"nodes": [{"node_id": "localhost", "identity": {"kind": "x", "value": "y"}}]})
                .to_string()
        }
        _ => panic!("no such fault: {fault}"),
    }
}

/// Valid in all but its size.
fn oversized(json: &str) -> String {
    json.to_owned() + &" ".repeat(MAX_BYTES + 1 - json.len())
}
