use meshjoin_agent::discovery::sources::roster;
use serde_json::{Value, json};

use crate::{
    common::Site,
    http::{client::Web, mesh::HTTP},
};

fn entry(name: &str, host: &str) -> Value {
    let identity = json!({"kind": "dns", "value": format!("{name}.mesh.internal")});
    json!({"node_id": name, "host": host, "identity": identity})
}

#[test]
fn a_controller_lists_itself_and_those_it_has_dialled() {
    let site = Site::with(&HTTP);
    let mut hq = site.global("hq");
    let east = site.region_under(&hq, "east");
    let agent = site.agent(&east, "web1").with(&HTTP).joined();
    let (own, global) = (entry("c1.east", &east.address), entry("c1.hq", &hq.address));

    let web = Web::of(&east);
    assert_eq!(web.json("/peers"), json!({"nodes": [own, global]}));
    assert_eq!(roster::parse(web.text("/peers").as_bytes()).unwrap().len(), 2);
    assert_eq!(Web::of(&hq).json("/peers"), json!({"nodes": [global]}));
    assert_eq!(Web::of(&agent).get("/peers").code, 404);

    hq.stop();
    web.wait_for("the global is dropped", "/peers", |it| *it == json!({"nodes": [own]}));
}

#[test]
fn a_candidate_that_is_not_verified_is_not_listed() {
    let site = Site::with(&HTTP);
    let (hq, other) = (site.global("hq"), site.global("other"));
    let east = site.controller("region", "east").with(&["--parent", &hq.address]);
    let east = east.with_secret("region", &other.token("region")).started();
    east.wait_for_problem(&hq.address);
    assert_eq!(Web::of(&east).json("/peers"), json!({"nodes": [entry("c1.east", &east.address)]}));
}

#[test]
fn the_advertised_address_comes_first() {
    let site = Site::with(&HTTP);
    let east = site.controller("region", "east").with(&["--advertise", "localhost:7"]).started();
    assert_eq!(Web::of(&east).json("/peers"), json!({"nodes": [entry("c1.east", "localhost:7")]}));
}
