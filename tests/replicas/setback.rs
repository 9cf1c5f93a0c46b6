//! A ledger that steps back under running nodes: by a failover, or by a restore.

use std::{
    io::{BufRead, BufReader, Lines},
    ops::Range,
    process::{Child, ChildStdout, Stdio},
};

use futures_util::FutureExt;
use nix::sys::signal::Signal;
use tokio::time::timeout;

use crate::{
    common::{
        Host, PATIENCE, Site,
        embedded::joined,
        postgres::{Cluster, url_of},
        until,
    },
    recovery::{
        BRISK, agent, enrolled, linked,
        program::{accepts, has_news, leaf, wait_until_accepted, wait_until_refused},
        safe::Backup,
    },
    replicas::{STAY, replica, tethered, wait_for_replicas, with_url},
};

/// A running `recv`.
struct Reader(Child, Lines<BufReader<ChildStdout>>);

impl Reader {
    fn on(host: &Host) -> Self {
        let mut child =
            host.command(&["recv", "--timeout", "90s"]).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, lines)
    }

    #[track_caller]
    fn gets(&mut self, numbers: Range<u32>) {
        for number in numbers {
            let line = self.1.next().map(Result::unwrap).unwrap_or_default();
            assert!(line.ends_with(&format!(": {number}")), "{line:?} in place of {number}");
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn send(from: &Host, to: &[&str], numbers: Range<u32>) {
    for number in numbers {
        to.iter().for_each(|to| drop(from.cli(&["send", to, &number.to_string()]).ok()));
    }
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn after_a_failover_to_a_lagging_standby_all_that_is_confirmed_arrives() {
    let site = Site::with(&STAY);
    let primary = Cluster::start(&site);
    let standby = primary.standby(&site);
    let url = url_of(&format!("{},{}", primary.ip, standby.ip));
    let [c1, c2] = ["c1", "c2"]
        .map(|name| with_url(replica(&site, &primary, "global", "hq", name), &url).started());
    wait_for_replicas(&c1, 2);
    let (east, bob, late) = (
        site.region_under(&c1, "east"),
        tethered(&site, &c2, "bob"),
        site.agent(&c2, "late").with(&STAY),
    );
    late.join().ok();
    let change_reaches_c2 = || {
        let before = east.read_cert_file("regions/east.pem");
        // A new CA would be in the global's own statement too, and losing that ends its links.
        east.cli(&["names", "allow", &format!("x{}.example", rand::random::<u32>())]).ok();
        until("the other replica has the region's new certificate", || {
            let own = east.read_cert_file("regions/east.pem");
            own != before && own == c2.read_cert_file("regions/east.pem")
        });
    };
    // An agent's inbox, a controller's own, and the bridge. Only c1 writes and is linked to east.
    let (all, schema) = (["bob.hq", "c2.hq", "c1.east"], primary.schema());
    let count = |cluster: &Cluster, table| {
        cluster.sql("mesh", &format!("SELECT count(*) FROM {schema}.{table}"))
    };
    send(&c1, &all, 0..1);
    until("the standby has the first messages", || count(&standby, "mail_seen") == "3");
    standby.fall_behind();

    let mut readers = [&bob, &c2, &east].map(Reader::on);
    send(&c1, &all, 1..7);
    readers.iter_mut().for_each(|it| it.gets(0..7));
    let _late = late.joined();
    c1.wait_for_member("late", "online");
    (0..3).for_each(|_| change_reaches_c2());

    // So c2 sees no outage, and its first look is at a ledger that has both lost and gained.
    c2.signal(Signal::SIGSTOP);
    standby.run("pg_ctl", &["promote"]);
    primary.halt();
    send(&c1, &all, 7..9);
    c2.signal(Signal::SIGCONT);
    readers.iter_mut().for_each(|it| it.gets(7..9));
    send(&east, &all[..2], 9..15);
    send(&c2, &all[2..], 9..15);
    readers.iter_mut().for_each(|it| it.gets(9..15));

    until("what was read before the failover is dropped again", || count(&standby, "mail") == "0");
    until("the other replica's links are listed again", || count(&standby, "links") == "3");
    c1.wait_for_member("late", "online");
    change_reaches_c2();
    assert!(!bob.log().contains("lost the link"));
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn a_failover_keeps_a_revocation_that_the_standby_lacks() {
    let site = Site::with(&BRISK);
    let primary = Cluster::start(&site);
    let standby = primary.standby(&site);
    let url = url_of(&format!("{},{}", primary.ip, standby.ip));
    let [c1, c2] = ["c1", "c2"]
        .map(|name| with_url(replica(&site, &primary, "region", "east", name), &url).started());
    wait_for_replicas(&c1, 2);
    let (stolen, bob) = (enrolled(agent(&site, &c1, "stolen")), linked(agent(&site, &c2, "bob")));
    let members = format!("SELECT count(*) FROM {}.members", primary.schema());
    let position = primary.sql("mesh", "SELECT pg_current_wal_lsn()");
    until("the standby has both members", || {
        standby.sql("mesh", &format!("SELECT pg_last_wal_replay_lsn() >= '{position}'")) == "t"
    });
    standby.fall_behind();
    let later = enrolled(agent(&site, &c1, "later"));
    let verifiers = [&c1, &c2, &bob];
    assert!(verifiers.iter().all(|it| accepts(it, &leaf(&stolen))));
    c1.cli(&["revoke", "stolen"]).ok();
    verifiers.iter().for_each(|it| wait_until_refused(it, &leaf(&stolen)));
    assert_eq!(standby.sql("mesh", &members), "2");

    primary.halt();
    standby.run("pg_ctl", &["promote"]);
    until("both replicas have mended the ledger", || {
        let is_mended = |it: &Host| it.cli(&["audit"]).stdout.contains("stepped back");
        let is_done = is_mended(&c1) && is_mended(&c2) && has_news(&bob, &c1);
        assert!(verifiers.iter().all(|it| !accepts(it, &leaf(&stolen))));
        is_done
    });
    assert_eq!(c2.members()["stolen"], "revoked");
    stolen.join().fails(4, &["revoked"]);
    later.join().ok();
    wait_until_accepted(&bob, &later);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root and PostgreSQL"]
async fn a_reader_that_cancels_its_waits_and_holds_messages_misses_and_repeats_none() {
    let site = Site::new();
    let cluster = Cluster::start(&site);
    let east = replica(&site, &cluster, "region", "east", "c1").started();
    let mut config = site.config("bob");
    (config.parent, config.secrets.agent) =
        (vec![east.address.parse().unwrap()], east.token("agent").parse().ok());
    let bob = joined(config).await;
    let mut inbox = bob.inbox().await.unwrap();
    send(&east, &["bob"], 0..5);
    for _ in 0..5 {
        inbox.recv().await.unwrap();
    }
    assert!(inbox.recv().now_or_never().is_none());

    let schema = cluster.schema();
    cluster.sql(
        "mesh",
        &format!(
            "DELETE FROM {schema}.mail WHERE seq > 2; DELETE FROM {schema}.mail_seen WHERE seq > 2"
        ),
    );
    cluster.hang_up();
    send(&east, &["bob"], 5..7);
    // By its end, the reply to the cancelled wait has come.
    send(&east, &["c1"], 0..1);
    for expected in ["5", "6"] {
        assert_eq!(timeout(PATIENCE, inbox.recv()).await.unwrap().unwrap().body, expected);
    }
}

#[test]
fn a_running_reader_misses_and_repeats_nothing_across_a_restore() {
    let site = Site::new();
    let east = site.region("east");
    let bob = site.agent(&east, "bob").joined();
    send(&east, &["bob"], 0..2);
    let backup = Backup::of(&site, &east);
    let mut reader = Reader::on(&bob);
    send(&east, &["bob"], 2..8);
    reader.gets(0..8);

    let restored = backup.replace(&site, east, &[]);
    send(&restored, &["bob"], 8..16);
    reader.gets(8..16);
}
