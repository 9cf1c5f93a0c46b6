//! What only the NATS broker has.

mod acknowledgements;
mod bystanders;
mod certificates;
pub mod clients;
mod disk;
mod limits;
mod lines;
mod misbehaving;
mod mixed;
mod ordinary;
mod relays;
mod reloads;
mod repeats;
mod restores;
mod server;

use crate::common::{Host, Site};

fn site(flags: &[&str]) -> Site {
    Site::with(&[&["--broker", "nats"], flags].concat())
}

#[track_caller]
fn send(from: &Host, to: &str, text: &str) {
    from.cli(&["send", to, text]).ok();
}

#[track_caller]
fn next_line(host: &Host) -> String {
    host.cli(&["recv", "--count", "1", "--timeout", "60s"]).ok()
}
