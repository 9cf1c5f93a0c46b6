//! Bad days: lost and reverted controllers, leaked disks, stolen devices.

mod certs_dir;
mod churn;
mod federation;
mod key_file;
mod leaks;
mod long_history;
mod lost_history;
pub mod program;
mod reminders;
mod repeated_restores;
mod rivals;
pub mod safe;
mod suspension;

use crate::common::{Host, Site};

/// Catching up, and several other waits, are counted in heartbeats.
pub const BRISK: [&str; 2] = ["--heartbeat", "500ms"];

pub fn brisk_site(trust: &str) -> Site {
    Site::with(&[&BRISK[..], &["--trust", trust]].concat())
}

/// An agent that is quick to dial again, not yet started.
pub fn agent(site: &Site, parent: &Host, name: &str) -> Host {
    site.agent(parent, name).with(&BRISK)
}

/// A member that has joined, and is now off. It keeps no secret, so it can return only as itself.
#[track_caller]
pub fn enrolled(host: Host) -> Host {
    host.join().ok();
    host.without_secrets()
}

/// The same, but running.
#[track_caller]
pub fn linked(host: Host) -> Host {
    enrolled(host).joined()
}

/// Waits until the member has a link, and holds its parent's latest word on their region.
#[track_caller]
pub fn wait_until_current(member: &Host, parent: &Host) {
    let name = member.status()["name"].as_str().unwrap().to_owned();
    parent.wait_for_member(&name, "online");
    program::wait_for_news(member, parent);
}

/// Starts a revoked device once the witness is back. It must wait for `approve`, with no certificate that passes.
#[track_caller]
pub fn assert_waits(device: Host, controller: &Host, witness: &Host) {
    wait_until_current(witness, controller);
    let device = device.started();
    device.wait_for_problem("waiting for approval");
    assert!(!program::accepts(witness, &program::leaf(&device)));
}
