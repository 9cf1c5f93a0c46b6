//! `join` processes that come one by one, in turn with bare TLS clients of the floor.

use std::path::Path;

use crate::{
    common::{Host, Site},
    floor::Floor,
    load::{controller, cpu_time, median, millis, time},
};

const JOINS: usize = 500;
const BY_MULTICAST: usize = 101;

pub fn measure(bare_client: &Path) {
    let site = Site::new();
    let east = controller(&site, "region", "east").started();
    let (floor, token) = (Floor::start(format!("{}:32005", site.new_ip())), east.token("agent"));
    let agent =
        |name: String| site.host(&name).with(&["--name", &name]).with_secret("agent", &token);
    let join = |agent: Host| time(|| drop(agent.join().ok()));

    let servers = [east.pid(), floor.pid()];
    let before = servers.map(cpu_time);
    let pair = |at| {
        (
            join(agent(format!("d{at}")).with(&["--parent", &east.address])),
            time(|| floor.run_client(bare_client)),
        )
    };
    let (directed, bare): (Vec<_>, Vec<_>) = (0..JOINS).map(pair).unzip();
    let [own, least] = [0, 1].map(|at| millis(cpu_time(servers[at]) - before[at]) / JOINS as f64);
    let (directed, bare) = (median(directed), median(bare));
    println!(
        "`join`, whole process: {directed:.1} ms, or {:.2} times a bare TLS client's {bare:.1} ms",
        directed / bare
    );
    println!(
        "controller CPU for each: {own:.2} ms; the floor's {least:.2} ms is {:.0}% of that",
        100.0 * least / own
    );
    let more = |at| {
        let directed = join(agent(format!("p{at}")).with(&["--parent", &east.address]));
        join(agent(format!("m{at}"))) - directed
    };
    println!("by multicast: {:.1} ms more", median((0..BY_MULTICAST).map(more)));
}
