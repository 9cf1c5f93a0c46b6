//! The workload socket: the specifications' rules, its limits, and clients that owe nothing to meshjoin.

mod clients;
mod keys;
mod limits;
mod sds;
mod specification;

use crate::{
    common::{Host, Site},
    services::create,
};

fn me() -> u32 {
    nix::unistd::geteuid().as_raw()
}

/// Not yet started. Its services `api` and `db` have no files.
fn with_socket(site: &Site, host: Host) -> Host {
    let config =
        site.file("workload.toml", "[service.api]\nfiles = false\n[service.db]\nfiles = false\n");
    let path = host.workload_socket().display().to_string();
    host.with(&["--workload-socket", &path, "--config", &config])
}

/// A running `web1` that has these services for the test's user.
fn serving(site: &Site, controller: &Host, services: &[&str]) -> Host {
    let host = with_socket(site, site.agent(controller, "web1")).joined();
    services
        .iter()
        .for_each(|name| create(controller, &format!("{name} --on web1 --user {}", me())));
    host.wait_for("its services", |it| {
        it["services"].as_array().unwrap().iter().filter(|it| it["certificate"].is_object()).count()
            == services.len()
    });
    host
}

/// The service `api` in east, and `db` in west.
struct Mesh {
    api: Host,
    db: Host,
    east: Host,
    west: Host,
    hq: Host,
}

impl Mesh {
    fn start(site: &Site) -> Self {
        let hq = site.global("hq");
        let [east, west] = ["east", "west"].map(|name| site.region_under(&hq, name));
        let (api, db) = (serving(site, &east, &["api"]), serving(site, &west, &["db"]));
        [&api, &db].iter().for_each(|it| it.wait_for_regions(&["east", "hq", "west"]));
        Self { api, db, east, west, hq }
    }
}

const API: &str = "spiffe://east.mesh.internal/service/api";
const DB: &str = "spiffe://west.mesh.internal/service/db";
