//! A URL with several hosts.

use std::net::{SocketAddr, TcpListener, TcpStream};

use meshjoin::LedgerError;
use meshjoin_controller::ledger::transact;
use socket2::{Domain, Socket, Type};

use crate::{
    common::{
        Site,
        postgres::{Cluster, url_of},
        relay::{Fate, Relay},
        until,
    },
    replicas::{ledger::row, open, refused, replica, with_url},
};

/// A port whose queue is full, so that the kernel drops what comes.
struct Dark {
    address: SocketAddr,
    _held: (Socket, TcpStream),
}

impl Dark {
    fn new() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        socket.listen(0).unwrap();
        let address = socket.local_addr().unwrap().as_socket().unwrap();
        Self { address, _held: (socket, TcpStream::connect(address).unwrap()) }
    }
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn frozen_dark_and_standby_hosts_are_passed_over() {
    let site = Site::new();
    let primary = Cluster::start(&site);
    open(&primary, &primary.url(), "east").unwrap();
    let standby = primary.standby(&site);
    let (frozen, dark) = (TcpListener::bind("127.0.0.1:0").unwrap(), [Dark::new(), Dark::new()]);
    let (frozen, dark) =
        (frozen.local_addr().unwrap(), format!("{},{}", dark[0].address, dark[1].address));

    for before in [standby.ip.clone(), format!("{frozen},{dark},{}", standby.ip)] {
        let mut ledger =
            open(&primary, &url_of(&format!("{before},{}", primary.ip)), "east").unwrap();
        let name = format!("web{}", before.len());
        transact(&mut ledger, |txn| txn.put_member(None, &row(&name))).unwrap();
    }

    // A standby may yet be promoted, so this is waited for, with each host's own cause.
    let outcome = open(&primary, &url_of(&format!("{}:1,{}", primary.ip, standby.ip)), "east");
    let Err(LedgerError::Unavailable(why)) = outcome.map(drop) else { panic!("not waited for") };
    assert!(
        why.contains("refused") && why.contains(&format!("{}:5432: it is a standby", standby.ip)),
        "{why}"
    );
    let wrong = url_of(&format!("{},{}", standby.ip, primary.ip)).replace("5f3a", "5f3b");
    refused(open(&primary, &wrong, "east"), &["check the user, password"]);
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn a_replica_leaves_a_host_that_freezes_and_is_not_drawn_back() {
    let site = Site::new();
    let cluster = Cluster::start(&site);
    let first = Relay::to(&format!("{}:5432", cluster.ip));
    let url = url_of(&format!("{},{}", first.address, cluster.ip));

    let mut ledger = open(&cluster, &url, "west").unwrap();
    let mut epoch = || transact(&mut ledger, |txn| Ok(txn.epoch())).unwrap();
    first.sever();
    assert_eq!(epoch(), 1);
    first.mend();
    cluster.hang_up();
    assert_eq!(epoch(), 2);
    first.sever();
    assert_eq!(epoch(), 2);
    first.mend();

    let east = with_url(replica(&site, &cluster, "region", "east", "c1"), &url).started();
    let listeners = || {
        cluster.sql(
            "mesh",
            "SELECT max(backend_start) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'",
        )
    };
    until("it listens", || !listeners().is_empty());
    let before = listeners();
    // It freezes as a transaction begins, where the wait is shortest.
    let mut is_frozen = false;
    first.set_rule(move |_, bytes| {
        is_frozen |= bytes.windows(6).any(|it| it == b"BEGIN;");
        if is_frozen { Fate::Drop } else { Fate::Pass }
    });
    until("it listens on the other host", || listeners() > before);
    east.cli(&["token", "create"]).ok();
}
