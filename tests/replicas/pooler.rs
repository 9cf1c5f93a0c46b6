//! PgBouncer in front of the database.

use std::{
    net::TcpStream,
    process::{Child, Command, Stdio},
};

use meshjoin_controller::ledger::transact;

use crate::{
    common::{
        Site,
        postgres::{Cluster, PASSWORD, url_of},
        until,
    },
    replicas::{STAY, open, refused, replica, tethered, with_url},
};

struct Bouncer {
    address: String,
    process: Child,
}

impl Bouncer {
    /// Its database `mesh` is in session mode, and the others in the mode that they are named for.
    fn start(site: &Site, cluster: &Cluster) -> Self {
        let (ip, users) = (site.new_ip(), site.file("users", format!("\"mesh\" \"{PASSWORD}\"\n")));
        let server = format!("host={} dbname=mesh", cluster.data.display());
        let settings = format!(
            "[databases]\nmesh = {server}\ntransaction = {server} pool_mode=transaction\n\
             statement = {server} pool_mode=statement\n\
             [pgbouncer]\nlisten_addr = {ip}\nlisten_port = 6432\nunix_socket_dir =\n\
             auth_type = md5\nauth_file = {users}\nadmin_users = mesh\n"
        );
        let process = Command::new("/usr/sbin/pgbouncer")
            .args(["-u", "postgres", &site.file("pgbouncer.ini", settings)])
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let bouncer = Self { address: format!("{ip}:6432"), process };
        until("PgBouncer listens", || TcpStream::connect(&bouncer.address).is_ok());
        bouncer
    }

    fn url(&self, database: &str) -> String {
        url_of(&self.address).replace("/mesh?", &format!("/{database}?"))
    }
}

impl Drop for Bouncer {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[test]
#[ignore = "needs root, PostgreSQL and PgBouncer"]
fn session_mode_works_and_other_modes_are_named() {
    let site = Site::with(&STAY);
    let cluster = Cluster::start(&site);
    let bouncer = Bouncer::start(&site, &cluster);
    let through = |database, name| {
        with_url(replica(&site, &cluster, "region", "east", name), &bouncer.url(database))
    };

    refused(open(&cluster, &bouncer.url("transaction"), "east"), &["use session mode"]);
    refused(open(&cluster, &bouncer.url("statement"), "east"), &["use session mode"]);
    through("transaction", "c1").configured(&["run"]).fails(1, &["use session mode"]);
    // The pool's other users find no setting of ours.
    assert_eq!(cluster.sql(&bouncer.url("transaction"), "SHOW enable_seqscan"), "on");
    refused(open(&cluster, &bouncer.url("mesh").replace("5f3a", "5f3b"), "east"), &["password"]);

    let [c1, c2] = ["c1", "c2"].map(|name| through("mesh", name).started());
    let alice = tethered(&site, &c2, "alice");
    c1.cli(&["send", "alice", "pooled"]).ok();
    assert_eq!(alice.cli(&["recv", "--count", "1", "--timeout", "60s"]).ok(), "c1.east: pooled");
    drop((c1, c2));

    // The mode changes under two regions, and each is handed the other's server connection.
    let mut ledgers =
        ["north", "south"].map(|it| open(&cluster, &bouncer.url("mesh"), it).unwrap());
    cluster.sql(&bouncer.url("pgbouncer"), "SET pool_mode = 'transaction'");
    let error = (0..4).find_map(|turn| transact(&mut ledgers[turn % 2], |_| Ok(())).err()).unwrap();
    assert!(error.to_string().contains("use session mode"), "{error}");
}
