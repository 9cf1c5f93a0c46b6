//! The ledger on both databases, and regions with several controllers on PostgreSQL.

mod access;
mod certificates;
mod database;
mod failover;
mod hosts;
mod ledger;
mod pooler;
mod setback;
mod sharing;

use meshjoin::{LedgerError, Secret};
use meshjoin_controller::ledger::{Postgres, Server};

use crate::common::{Host, Site, postgres::Cluster};

/// One more controller of a region, not yet started.
fn replica(site: &Site, cluster: &Cluster, role: &str, region: &str, name: &str) -> Host {
    cluster.serve(site.controller(role, region)).with(&["--name", name])
}

fn with_url(mut host: Host, url: &str) -> Host {
    host.environment.insert("MESHJOIN_LEDGER_URL".into(), url.into());
    host
}

/// A region's ledger, with no node around it.
fn open(cluster: &Cluster, url: &str, region: &str) -> Result<Postgres, LedgerError> {
    let server = Server::new(url.parse().unwrap(), &Default::default(), &region.parse().unwrap());
    let key: Secret = std::fs::read_to_string(&cluster.key_file).unwrap().parse().unwrap();
    Postgres::open(server, key.key, true)
}

/// Checks that this is an error that waiting would not mend, and returns its text.
#[track_caller]
fn refused<T>(outcome: Result<T, LedgerError>, words: &[&str]) -> String {
    match outcome.map(drop) {
        Err(LedgerError::Refused(why)) if words.iter().all(|it| why.contains(it)) => why,
        other => panic!("not refused with {words:?}: {other:?}"),
    }
}

/// Controllers that start at the same moment, on a database that has no such region yet.
fn replicas<const N: usize>(site: &Site, cluster: &Cluster, role: &str, region: &str) -> [Host; N] {
    let mut hosts =
        std::array::from_fn(|at| replica(site, cluster, role, region, &format!("c{}", at + 1)));
    hosts.iter_mut().for_each(Host::spawn);
    hosts.iter().for_each(|host| wait_for_replicas(host, N));
    hosts
}

fn wait_for_replicas(host: &Host, count: usize) {
    host.wait_for("the replicas", |it| {
        it["healthy"] == true
            && it["controller"]["replicas"].as_array().is_some_and(|it| it.len() == count)
    });
}

/// An agent that stays with this replica, if that too has [`STAY`].
fn tethered(site: &Site, parent: &Host, name: &str) -> Host {
    site.agent(parent, name).with(&STAY).joined()
}

/// Members move between replicas a heartbeat or two after they link. With this they stay.
const STAY: [&str; 2] = ["--heartbeat", "1h"];
