//! What `status` says about mail that does not move.

use crate::common::Site;

#[test]
fn mail_that_does_not_leave_for_another_region_is_a_problem() {
    let site = Site::new();
    let hq = site.global("hq");
    let mut east = site.region_under(&hq, "east");
    east.stop();
    hq.cli(&["send", "c1.east", "patient"]).ok();
    hq.wait_for_problem("messages for east are waiting");
    hq.back_up();
    east.start();
    hq.wait_for("no problem", |it| it["problems"][0].is_null());
}
