//! A ledger that is restored beside streams that have survived.

use std::fs;

use super::{next_line, send, site};

#[test]
#[ignore = "needs nats-server"]
fn a_member_that_the_ledger_has_lost_logs_in_again_and_has_its_mail() {
    let site = site(&["--heartbeat", "500ms"]);
    let mut east = site.region("east");
    let [file, key] = east.back_up();
    let mut web1 = site.agent(&east, "web1").joined();
    send(&web1, "web1", "kept");
    web1.stop();
    east.stop();
    fs::remove_file(east.state_dir.join("ledger.sqlite")).unwrap();
    east.cli(&["restore", &file, "--key-file", &key]).ok();
    east.start();
    send(&east, "c1", "its inboxes are open");

    web1.start();
    assert_eq!(next_line(&web1), "web1.east: kept");
}
