//! The asking side of UDP discovery.

use std::{
    collections::HashMap,
    future::poll_fn,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    ops::Range,
    task::Poll,
    time::Duration,
};

use futures_util::future::BoxFuture;
use meshjoin_proto::{
    Backoff,
    discovery::{Candidate, Probe, Sighting, UDP_SOURCE},
    gate::Seal,
    identity::HostPort,
    wire::PROBE_LEN,
};
use tokio::{
    io::ReadBuf,
    net::UdpSocket,
    sync::watch,
    time::{Instant, sleep_until, timeout_at},
};

use super::{Interface, interfaces};
use crate::discovery::{Source, SourceError, hub::Publisher};

const FIRST_ROUND: Duration = Duration::from_millis(400);
const LONGEST_ROUND: Duration = Duration::from_secs(5);
/// When a round is repeated from the discovery port, in milliseconds. Most joins are over by
/// then, and it is random because nodes on one machine take that port from each other.
const REPEAT_AFTER: Range<u64> = 30..130;
/// For sealed and unsealed replies each, so that forged ones cannot crowd out the real.
const MAX_REPLIES: usize = 512;
/// A controller is dropped after missing this many rounds.
const ROUNDS_KEPT: u64 = 3;

/// One probe on every usable interface, and the replies to it.
///
/// A reply goes to the port that the probe came from. A firewall does not relate it to a probe
/// that went to a group, so it gets in only at a port that is open. The probe therefore goes out
/// twice: from a port of its own, and then from the discovery port. There the socket that was
/// bound last gets the replies, so each round binds anew, right before it sends.
pub struct Round {
    probe: Probe,
    interfaces: Vec<Interface>,
    port: u16,
    repeat_at: Option<Instant>,
    sockets: Vec<(UdpSocket, Instant)>,
    replies: [usize; 2],
    /// Why an interface could not be probed.
    fault: Option<String>,
}

impl Round {
    pub async fn start(only: &[String], port: u16, seal: Option<&Seal>) -> Self {
        let mut round = Self {
            probe: Probe::new(seal.cloned()),
            interfaces: interfaces(only).await,
            port,
            repeat_at: Some(
                Instant::now() + Duration::from_millis(rand::random_range(REPEAT_AFTER)),
            ),
            sockets: Vec::new(),
            replies: [0; 2],
            fault: None,
        };
        round.send_from(0);
        round
    }

    fn send_from(&mut self, own_port: u16) {
        let datagrams = self.probe.datagrams();
        for interface in &self.interfaces {
            for is_ipv4 in [true, false] {
                let of_family = interface.destinations.iter().filter(|it| it.is_ipv4() == is_ipv4);
                let destinations: Vec<_> =
                    of_family.map(|ip| interface.scoped(*ip, self.port)).collect();
                let sent_at = Instant::now();
                match send(interface, own_port, &destinations, &datagrams) {
                    Ok(socket) => self.sockets.extend(socket.map(|it| (it, sent_at))),
                    Err(error) => {
                        let name = &interface.name;
                        tracing::debug!("cannot probe on {name} from port {own_port}: {error}");
                        self.fault = Some(format!("{name}: {error}"));
                    }
                }
            }
        }
    }

    /// Waits for the next good reply, for ever if there is none.
    pub async fn next(&mut self) -> Sighting {
        let mut buffer = [0; PROBE_LEN + 1];
        loop {
            let repeat_at = self.repeat_at.unwrap_or_else(Instant::now);
            let (len, from, sent_at) = tokio::select! {
                received = self.receive(&mut buffer) => received,
                () = sleep_until(repeat_at), if self.repeat_at.is_some() => {
                    self.repeat_at = None;
                    self.send_from(self.port);
                    continue;
                }
            };
            let Some(node) = self.probe.read_reply(&buffer[..len], from) else { continue };
            let sighting = Sighting::new(node, sent_at.elapsed());
            let count = &mut self.replies[usize::from(sighting.is_sealed())];
            *count += 1;
            if *count <= MAX_REPLIES {
                return sighting;
            }
        }
    }

    async fn receive(&self, buffer: &mut [u8]) -> (usize, SocketAddr, Instant) {
        poll_fn(|cx| {
            for (socket, sent_at) in &self.sockets {
                let mut buffer = ReadBuf::new(buffer);
                if let Poll::Ready(Ok(from)) = socket.poll_recv_from(cx, &mut buffer) {
                    return Poll::Ready((buffer.filled().len(), from, *sent_at));
                }
            }
            Poll::Pending
        })
        .await
    }
}

/// Sends to destinations of one family. It fails only if none could be sent to.
fn send(
    interface: &Interface,
    own_port: u16,
    destinations: &[SocketAddr],
    datagrams: &[Vec<u8>],
) -> io::Result<Option<UdpSocket>> {
    let Some(first) = destinations.first() else { return Ok(None) };
    let socket = interface.socket(first.ip())?;
    let own: IpAddr = match first {
        // Or the kernel would take a source address from another interface.
        SocketAddr::V4(_) if interface.is_loopback => Ipv4Addr::LOCALHOST.into(),
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    match own {
        IpAddr::V4(_) => socket.set_broadcast(true)?,
        IpAddr::V6(_) => socket.set_only_v6(true)?,
    }
    // With port 0, the kernel could then pick one that is in use.
    socket.set_reuse_address(own_port != 0)?;
    socket.bind(&SocketAddr::new(own, own_port).into())?;
    let send_to = |to: &SocketAddr| {
        datagrams.iter().try_for_each(|it| socket.send_to(it, &(*to).into()).map(drop))
    };
    destinations.iter().map(send_to).reduce(Result::or).transpose()?;
    UdpSocket::from_std(socket.into()).map(Some)
}

/// The hub's UDP source. It probes only while `searching` is true.
pub struct Prober {
    pub interfaces: Vec<String>,
    pub port: u16,
    pub seal: Option<Seal>,
    pub searching: watch::Receiver<bool>,
}

impl Prober {
    async fn probe(&self, publisher: &Publisher<Candidate>, seen: &mut Seen) {
        let mut backoff = Backoff::new(FIRST_ROUND, LONGEST_ROUND);
        loop {
            let mut round = Round::start(&self.interfaces, self.port, self.seal.as_ref()).await;
            let end = Instant::now() + backoff.next_delay();
            if round.sockets.is_empty() {
                let fault = round.fault.as_deref().unwrap_or("none is up");
                publisher.fail(format!("no interface can be probed ({fault}); check the network and the interface setting"));
            }
            while let Ok(sighting) = timeout_at(end, round.next()).await {
                seen.note(sighting, publisher);
            }
            seen.end_round(publisher);
            if !round.sockets.is_empty() {
                publisher.ready();
            }
        }
    }
}

impl Source for Prober {
    fn name(&self) -> &str {
        UDP_SOURCE
    }

    fn run<'a>(
        &'a mut self,
        publisher: &'a Publisher<Candidate>,
    ) -> BoxFuture<'a, Result<(), SourceError>> {
        Box::pin(async move {
            let (mut searching, mut seen) = (self.searching.clone(), Seen::default());
            loop {
                if !*searching.borrow() {
                    publisher.ready();
                }
                if searching.wait_for(|it| *it).await.is_err() {
                    return Ok(());
                }
                tokio::select! {
                    () = self.probe(publisher, &mut seen) => {}
                    _ = searching.wait_for(|it| !*it) => {}
                }
                seen.round += 1;
            }
        })
    }
}

/// For each published address, the round of its last reply and whether that was sealed.
#[derive(Default)]
struct Seen {
    round: u64,
    addresses: HashMap<HostPort, (u64, bool)>,
}

impl Seen {
    fn note(&mut self, sighting: Sighting, publisher: &Publisher<Candidate>) {
        let is_sealed = sighting.is_sealed();
        for address in [&sighting.node.address].into_iter().chain(&sighting.node.advertised) {
            // A sealed reply outranks an open one, which anyone could have sent.
            let is_news = match self.addresses.get(address) {
                Some(&(_, was_sealed)) if was_sealed != is_sealed => is_sealed,
                Some(&(round, _)) => round < self.round,
                None => true,
            };
            if is_news {
                self.addresses.insert(address.clone(), (self.round, is_sealed));
                publisher.put(
                    address.to_string(),
                    Candidate { sighting: Some(sighting.clone()), ..address.clone().into() },
                );
            }
        }
    }

    fn end_round(&mut self, publisher: &Publisher<Candidate>) {
        self.round += 1;
        for (address, _) in
            self.addresses.extract_if(|_, (round, _)| *round + ROUNDS_KEPT < self.round)
        {
            publisher.remove(address.to_string());
        }
    }
}
