//! Large packets vanish, and small ones pass. `tests/faults` does the same to real packets.

use crate::common::{
    Site,
    relay::{Fate, Relay},
};

#[test]
fn a_stalled_handshake_names_the_mtu() {
    let site = Site::new();
    let east = site.region("east");
    let relay = Relay::to(&east.address);
    relay.set_rule(|_, bytes| if bytes.len() > 600 { Fate::Drop } else { Fate::Pass });
    let alice = site.agent(&east, "alice").without("--parent").with(&["--parent", &relay.address]);

    let words = ["TCP connected", "handshake stalled", "MTU"];
    alice.configured(&["join", "--timeout", "5s"]).fails(3, &words);
    relay.mend();
    alice.join().ok();
}
