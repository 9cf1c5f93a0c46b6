//! SRV records from a real name server.

use std::process::{Child, Command, Stdio};

use super::{address_of, agent, assert_joins_through, wait_for_source};
use crate::common::Site;

const SERVICE: &str = "_meshjoin._tcp.mesh.test";

/// A server that knows only the records that it is given, and asks no other.
struct Dnsmasq {
    process: Child,
    address: String,
}

impl Dnsmasq {
    fn start(site: &Site, records: impl IntoIterator<Item = String>) -> Self {
        let ip = site.new_ip();
        let process = Command::new("dnsmasq")
            .args(["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"])
            .args(["--bind-interfaces", "--port=5300", &format!("--listen-address={ip}")])
            .args(records)
            .stderr(Stdio::null())
            .spawn()
            .expect("dnsmasq is on the PATH");
        Self { process, address: format!("{ip}:5300") }
    }

    fn flags(&self) -> [&str; 4] {
        ["--roster-dns", SERVICE, "--roster-dns-server", &self.address]
    }
}

impl Drop for Dnsmasq {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[test]
#[ignore = "needs dnsmasq"]
fn an_agent_joins_a_target_that_only_this_server_knows() {
    let site = Site::new();
    let east = site.region("east");
    let records = [
        format!("--srv-host={SERVICE},c1.mesh.test,32005"),
        format!("--host-record=c1.mesh.test,{}", address_of(&east).ip()),
    ];
    let server = Dnsmasq::start(&site, records);
    assert_joins_through("dns", agent(&site, &east, &server.flags()), &east);
}

#[test]
#[ignore = "needs dnsmasq"]
fn an_answer_too_long_for_a_datagram_arrives_whole() {
    let site = Site::new();
    let (east, dead) = (site.region("east"), site.new_ip());
    let targets = (1..=100).map(|n| format!("--srv-host={SERVICE},dead.mesh.test,{}", 4000 + n));
    let server =
        Dnsmasq::start(&site, targets.chain([format!("--host-record=dead.mesh.test,{dead}")]));
    let agent = agent(&site, &east, &server.flags()).started();
    assert_eq!(wait_for_source(&agent, "the records", |it| it["ready"] == true)["items"], 100);
}
