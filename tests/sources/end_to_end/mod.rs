//! The real binary, finding its parent through each source.

mod advice;
mod dnsmasq;
mod https;
mod identities;
mod joining;
mod reporting;

use std::net::SocketAddr;

use serde_json::Value;
use tokio::runtime::Runtime;

use crate::common::{Host, Site};

/// An agent that has `parent`'s token, and no way to find it but `flags`.
fn agent(site: &Site, parent: &Host, flags: &[&str]) -> Host {
    let agent = site.agent(parent, "web1").without("--parent");
    agent.with(&["--multicast", "false", "--roster-poll", "50ms"]).with(flags)
}

fn address_of(controller: &Host) -> SocketAddr {
    controller.address.parse().unwrap()
}

/// Starts a rig on threads of its own, which last as long as the runtime.
fn in_background<R>(start: impl Future<Output = R>) -> (R, Runtime) {
    let runtime = Runtime::new().unwrap();
    (runtime.block_on(start), runtime)
}

/// Waits until the node's only source is in some state, and returns that.
#[track_caller]
fn wait_for_source(host: &Host, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    host.wait_for(what, |status| holds(&status["sources"][0]))["sources"][0].clone()
}

#[track_caller]
fn assert_joins_through(source: &str, agent: Host, parent: &Host) {
    let status = agent.joined().status();
    assert_eq!(status["parent"]["address"], parent.address);
    assert_eq!(status["sources"].as_array().map(Vec::len), Some(1), "{status}");
    assert_eq!(status["sources"][0]["name"], source);
    assert!(parent.members().contains_key("web1"));
}
