//! Each kind of expected identity admits the right parent and refuses a near miss.

use serde_json::json;

use super::{address_of, agent};
use crate::common::{Host, Site};

fn check(site: &Site, parent: &Host, kind: &str, right: &str, near_miss: &str) {
    let expecting = |value| {
        let identity = json!({"kind": kind, "value": value});
        let entry = json!({"node_id": "c1", "host": parent.address, "identity": identity});
        let roster = site.file("roster.json", json!({"nodes": [entry]}).to_string());
        agent(site, parent, &["--roster-file", &roster])
    };
    expecting(near_miss).join_briefly().fails(5, &[near_miss, right]);
    assert_eq!(parent.members().len(), 0);
    expecting(right).join().ok();
    assert!(parent.members().contains_key("web1"));
}

#[test]
fn dns() {
    let site = Site::new();
    check(&site, &site.region("east"), "dns", "c1.east.mesh.internal", "c1.east.mesh.internet");
}

#[test]
fn spiffe() {
    let site = Site::new();
    let id = |path| format!("spiffe://east.mesh.internal/{path}");
    check(&site, &site.region("east"), "spiffe", &id("controller/c1"), &id("agent/c1"));
}

#[test]
fn ip() {
    let site = Site::new();
    let east = site.region("east");
    check(&site, &east, "ip", &address_of(&east).ip().to_string(), &site.new_ip().to_string());
}
