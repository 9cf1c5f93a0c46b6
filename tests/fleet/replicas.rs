//! The fleet, with a global and a region that are each two replicas.

use serde_json::json;

use super::{MANAGE, actors, invited, listed};
use crate::common::{Site, postgres::Cluster};

#[test]
#[ignore = "needs root and PostgreSQL"]
fn commands_and_the_inventory_pass_between_replicas() {
    // Nobody moves to another replica.
    let site = Site::with(&["--heartbeat", "1h"]);
    let cluster = Cluster::start(&site);
    let replica = |role, region, name| {
        cluster.serve(site.controller(role, region)).with(&["--name", name]).with(&MANAGE)
    };
    let (hq1, hq2) =
        (replica("global", "hq", "c1").started(), replica("global", "hq", "c2").started());
    let east1 = replica("region", "east", "c1").child_of(&hq1, "region").joined();
    let east2 = replica("region", "east", "c2").joined();
    let stay = ["--heartbeat", "1h"];
    let laptop =
        invited(&site, &hq2, "laptop", &hq1, &["--operator", "admin"]).with(&stay).joined();
    listed(&laptop, "east.hq", |it| it["state"] == "online");
    let mut agents = [(&east1, "web1"), (&east2, "web2")].map(|(parent, name)| {
        invited(&site, parent, name, &laptop, &["--region", "east"]).with(&stay).joined()
    });
    assert_eq!(actors(&east2, &[], "token-created"), ["laptop.hq"; 2]);
    laptop.cli(&["label", "web2.east", "role=web"]).ok();
    listed(&laptop, "web2.east", |it| {
        it["labels"] == json!({"role": "web"}) && it["state"] == "online"
    });
    agents[0].stop();
    listed(&laptop, "web1.east", |it| it["state"] == "offline");

    drop((east1, east2));
    listed(&laptop, "web2.east", |it| it["state"] == "unknown");
    laptop.cli(&["token", "create", "--region", "east"]).fails(1, &["east is offline"]);
}
