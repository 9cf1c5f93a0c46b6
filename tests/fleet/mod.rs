//! Operators, commands in regions, the inventory and group messages.

mod groups;
mod inventory;
mod labels;
mod operators;
mod replicas;
mod rights;

use serde_json::Value;

use crate::common::{Host, Site, eventually};

const MANAGE: [&str; 2] = ["--global-may", "manage"];

/// An agent that joins with a token which `by` has made with these flags. It is not yet started.
fn invited(site: &Site, parent: &Host, name: &str, by: &Host, flags: &[&str]) -> Host {
    let token = by.cli(&[&["token", "create"], flags].concat()).ok();
    let folder = format!("{name}-{}", site.new_ip().octets()[3]);
    site.host(&folder)
        .with(&["--name", name, "--parent", &parent.address])
        .with_secret("agent", &token)
}

pub fn operator(site: &Site, parent: &Host, name: &str, role: &str) -> Host {
    invited(site, parent, name, parent, &["--operator", role]).joined()
}

fn managed_region(site: &Site, global: &Host, region: &str) -> Host {
    site.controller("region", region).with(&MANAGE).child_of(global, "region").joined()
}

/// `name.region` of each.
fn names(members: &Value) -> Vec<String> {
    let name =
        |it: &Value| format!("{}.{}", it["name"].as_str().unwrap(), it["region"].as_str().unwrap());
    members.as_array().unwrap().iter().map(name).collect()
}

/// Waits until `members --all` has this member, and that is so.
#[track_caller]
fn listed(at: &Host, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(&format!("{name} is listed as expected"), || {
        let all = at.json(&["members", "--all"]);
        names(&all).iter().position(|it| it == name).map(|at| all[at].clone()).filter(&holds)
    })
}

/// Each audit entry of this kind, by the operator that it names.
fn actors(at: &Host, flags: &[&str], event: &str) -> Vec<Value> {
    let log = at.json(&[&["audit"], flags].concat());
    log.as_array()
        .unwrap()
        .iter()
        .filter(|it| it["event"] == event)
        .map(|it| it["by"].clone())
        .collect()
}
