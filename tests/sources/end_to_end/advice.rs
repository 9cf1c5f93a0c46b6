//! Whatever a roster says, it does no harm.

use meshjoin_agent::discovery::sources::roster::MAX_ENTRIES;
use std::{
    io::{ErrorKind, Read},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
};

use socket2::{Domain, Socket, Type};

use super::{address_of, agent, in_background, wait_for_source};
use crate::{
    common::{Site, relay::Relay, until},
    sources::rigs::{FileRig, Rig},
};

const MAX_DIALS: usize = 32;

#[test]
fn emptying_or_breaking_a_roster_leaves_links_and_members() {
    let (site, (file, _runtime)) = (Site::new(), in_background(FileRig::start()));
    let east = site.region("east");
    // It counts connections, so a link that was closed and made again would show.
    let relay = Relay::to(&east.address);
    file.list(&[relay.address.parse().unwrap()]);
    let agent = agent(&site, &east, &["--roster-file", file.path().to_str().unwrap()]).joined();
    east.wait_for_member("web1", "online");
    let observe = || {
        let status = agent.status();
        let link = [&status["state"], &status["healthy"], &status["parent"]["address"]];
        (
            link.map(Clone::clone),
            east.members(),
            relay.connections(),
            agent.read_cert_file("bundle.pem"),
        )
    };
    let before = observe();

    for fault in FileRig::FAULTS {
        file.fail(fault);
        wait_for_source(&agent, fault, |it| it["error"].to_string().contains(fault));
        assert_eq!(observe(), before, "{fault}");
    }
    file.list(&[]);
    wait_for_source(&agent, "the empty roster", |it| it["items"] == 0 && it["health"] == "ok");
    assert_eq!(observe(), before);
}

/// Takes connections to one port of every loopback address, and of no other interface.
fn silent_hosts() -> TcpListener {
    let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None).unwrap();
    socket.bind_device(Some(b"lo")).unwrap();
    socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)).into()).unwrap();
    socket.listen(1024).unwrap();
    socket.into()
}

fn is_open(mut stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    stream.read_to_end(&mut Vec::new()).is_err_and(|it| it.kind() == ErrorKind::WouldBlock)
}

#[test]
fn dialing_stays_bounded_however_long_the_roster() {
    const LONG: usize = MAX_ENTRIES / 10;
    let (site, (file, _runtime)) = (Site::new(), in_background(FileRig::start()));
    let (east, listener) = (site.region("east"), silent_hosts());
    let (first, port) =
        (Ipv4Addr::new(127, 1, 0, 0).to_bits(), listener.local_addr().unwrap().port());
    let dead = (first..).take(LONG).map(|ip| (Ipv4Addr::from_bits(ip), port).into());
    file.list(&dead.collect::<Vec<_>>());
    let agent = agent(&site, &east, &["--roster-file", file.path().to_str().unwrap()]).started();
    wait_for_source(&agent, "the whole roster", |it| it["items"] == LONG);

    let (mut open, mut dialed) = (Vec::new(), 0);
    until("a second wave of dials", || {
        while let Ok((stream, _)) = listener.accept() {
            open.push(stream);
            open.retain(is_open);
            assert!(open.len() <= MAX_DIALS, "{} dials at once", open.len());
            dialed += 1;
        }
        dialed > MAX_DIALS + 8
    });

    file.list(&[address_of(&east)]);
    agent.wait_for_state("joined");
}
