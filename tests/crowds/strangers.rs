//! Health checks, broken clients and floods must not keep a real node out, or fill the log.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use meshjoin_proto::wire::{Datagram, PROBE_LEN};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use socket2::SockRef;
use tokio::{io::AsyncReadExt, net::TcpSocket, runtime::Runtime};

use crate::{
    common::{Host, PATIENCE, Site, until},
    crowds::{
        crowd::Crowd,
        resources::{peak_mib, raise_open_file_limit},
    },
};

const SUMMARY: &str = "strangers refused";

/// Random bytes, half of the time behind the start of something real.
fn rubbish(random: &mut StdRng, plausible_start: &[u8], longest: usize) -> Vec<u8> {
    let mut bytes = if random.random() { plausible_start.to_vec() } else { Vec::new() };
    let len = random.random_range(16..=longest);
    bytes.resize_with(len, || random.random());
    bytes
}

/// Returns once the controller has hung up.
fn send_rubbish(address: &str, random: &mut StdRng) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    // The controller may hang up at any point.
    let _ = stream.write_all(&rubbish(random, b"\x16\x03\x01\x00\x08", 2000));
    let _ = stream.shutdown(std::net::Shutdown::Write);
    let _ = stream.read_to_end(&mut Vec::new());
}

/// What a controller has logged since it started, apart from the joins.
fn complaints(controller: &Host, start: &str) -> Vec<String> {
    let log = controller.log();
    let lines = log[start.len()..].lines();
    lines.filter(|line| !line.contains(" joined from ")).map(String::from).collect()
}

/// A controller and its log, once it has said all that it says at its start.
fn settled_region(site: &Site) -> (Host, String) {
    let east = site.region("east");
    site.agent(&east, "first").join().ok();
    let log = east.log();
    (east, log)
}

#[test]
fn a_load_balancers_empty_connections_are_not_logged_and_its_address_can_join() {
    let site = Site::new();
    let (east, start) = settled_region(&site);
    for check in 0..3000 {
        let stream = TcpStream::connect(&east.address).unwrap();
        assert_eq!(stream.local_addr().unwrap().ip(), Ipv4Addr::LOCALHOST);
        // Some load balancers end a check with a reset.
        SockRef::from(&stream).set_linger((check % 2 == 0).then_some(Duration::ZERO)).unwrap();
    }
    site.agent(&east, "alice").join().ok();
    assert!(east.log().contains("alice joined from 127.0.0.1:"));

    // One real stranger draws out the summary, which would count the checks too.
    send_rubbish(&east.address, &mut StdRng::seed_from_u64(1));
    until("the summary is logged", || east.log().contains(SUMMARY));
    let complaints = complaints(&east, &start);
    assert_eq!(complaints.len(), 1, "{complaints:#?}");
    assert!(complaints[0].ends_with("refused: 1 for bad handshake, last from 127.0.0.1"));
}

#[test]
fn a_hundred_join_past_a_client_that_sends_rubbish() {
    let site = Site::new();
    let (east, start) = settled_region(&site);
    let (sent, is_done) = (AtomicUsize::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut random = StdRng::seed_from_u64(1);
            while !is_done.load(Relaxed) && sent.fetch_add(1, Relaxed) < 20_000 {
                send_rubbish(&east.address, &mut random);
            }
        });
        until("the rubbish flows", || sent.load(Relaxed) > 500);
        Crowd::start(&east, 100).wait_until_linked();
        is_done.store(true, Relaxed);
    });

    assert_eq!(east.members().len(), 101);
    until("the summary is logged", || east.log().contains(SUMMARY));
    let complaints = complaints(&east, &start);
    assert!(complaints.len() <= 3, "{complaints:#?}");
}

/// Connections that say nothing, and come back a few times when they are closed.
struct Silence {
    open: Arc<AtomicUsize>,
    _runtime: Runtime,
}

impl Silence {
    fn start(controller: SocketAddr, sources: &[Ipv4Addr], count: usize) -> Self {
        raise_open_file_limit();
        let (runtime, open) = (Runtime::new().unwrap(), Arc::new(AtomicUsize::new(0)));
        for &source in sources.iter().cycle().take(count) {
            let open = open.clone();
            runtime.spawn(async move {
                for _ in 0..30 {
                    let socket = TcpSocket::new_v4().unwrap();
                    socket.bind((source, 0).into()).unwrap();
                    let mut stream = socket.connect(controller).await.unwrap();
                    open.fetch_add(1, Relaxed);
                    let _ = stream.read_u8().await;
                    open.fetch_sub(1, Relaxed);
                }
            });
        }
        Self { open, _runtime: runtime }
    }
}

/// Sends junk to the discovery group, on loopback only.
fn send_junk(port: u16, count: usize) {
    const BURST: usize = 50;
    let (group, mut random) = ((Ipv4Addr::new(239, 255, 32, 5), port), StdRng::seed_from_u64(1));
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    SockRef::from(&socket).set_multicast_if_v4(&Ipv4Addr::LOCALHOST).unwrap();
    socket.set_multicast_ttl_v4(0).unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    for _ in 0..count / BURST {
        for _ in 0..BURST {
            socket.send_to(&rubbish(&mut random, b"MJ\x01\x02", PROBE_LEN + 64), group).unwrap();
        }
        // An answer shows that the burst was read, and not just dropped by a full socket.
        until("the controller answers a probe", || {
            let probe = Datagram::NetworkProbe { nonce: random.random() };
            socket.send_to(&probe.to_bytes(), group).unwrap();
            socket.recv(&mut [0; PROBE_LEN]).is_ok()
        });
    }
}

fn assert_joins_through_a_flood(site: &Site, sources: &[Ipv4Addr]) {
    let east = site.region("east");
    let by_multicast = |name| site.agent(&east, name).without("--parent");
    let (during, after) = (by_multicast("during"), by_multicast("after"));
    let silence = Silence::start(east.address.parse().unwrap(), sources, 2000);
    let wait_for_all = || until("all are open", || silence.open.load(Relaxed) == 2000);

    wait_for_all();
    thread::scope(|scope| {
        scope.spawn(|| send_junk(site.discovery_port(), 20_000));
        during.join().ok();
    });
    wait_for_all();
    after.join().ok();

    let peak = peak_mib(&east);
    println!("peak {peak} MiB");
    assert!(peak < 100, "{peak} MiB");
}

#[test]
fn a_join_gets_past_2000_silent_connections_and_20000_junk_datagrams() {
    let site = Site::new();
    assert_joins_through_a_flood(&site, &[site.new_ip(), site.new_ip()]);
}

#[test]
fn a_join_gets_past_the_same_flood_from_its_own_address() {
    assert_joins_through_a_flood(&Site::new(), &[Ipv4Addr::LOCALHOST]);
}
