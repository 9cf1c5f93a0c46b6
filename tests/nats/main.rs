//! What only the NATS broker has. Run with `cargo test --test nats -- --ignored`.

mod certificates;
mod clients;
#[path = "../common/mod.rs"]
mod common;
mod limits;
mod misbehaving;
mod mixed;
mod ordinary;
mod server;

use common::{Host, Site};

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
