//! The asking side of UDP discovery.

use std::{
    collections::HashMap,
    future::poll_fn,
    io,
    net::{IpAddr, SocketAddr},
    task::Poll,
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::{
    io::ReadBuf,
    net::UdpSocket,
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{Interface, Probe, interfaces};
use crate::{
    discovery::{Backoff, Candidate, Sighting, Source, SourceError, hub::Publisher},
    gate::Seal,
    identity::HostPort,
    wire::PROBE_LEN,
};

const FIRST_ROUND: Duration = Duration::from_millis(400);
const LONGEST_ROUND: Duration = Duration::from_secs(5);
/// For sealed and unsealed replies each, so that forged ones cannot crowd out the real.
const MAX_REPLIES: usize = 256;
/// A controller is dropped after missing this many rounds.
const ROUNDS_KEPT: u64 = 3;

/// One probe on every usable interface, and the replies to it.
pub struct Round {
    probe: Probe,
    sockets: Vec<(UdpSocket, Instant)>,
    replies: [usize; 2],
    /// Why an interface could not be probed.
    fault: Option<String>,
}

impl Round {
    pub async fn start(only: &[String], port: u16, seal: Option<&Seal>) -> Self {
        let mut round = Self {
            probe: Probe::new(seal.cloned()),
            sockets: Vec::new(),
            replies: [0; 2],
            fault: None,
        };
        let datagrams = round.probe.datagrams();
        for interface in interfaces(only).await {
            for &destination in &interface.destinations {
                let sent_at = Instant::now();
                match send(&interface, destination, port, &datagrams) {
                    Ok(socket) => round.sockets.push((socket, sent_at)),
                    Err(error) => {
                        tracing::debug!(
                            "cannot probe {destination} on {}: {error}",
                            interface.name
                        );
                        round.fault = Some(format!("{}: {error}", interface.name));
                    }
                }
            }
        }
        round
    }

    /// Waits for the next good reply, for ever if there is none.
    pub async fn next(&mut self) -> Sighting {
        let mut buffer = [0; PROBE_LEN + 1];
        loop {
            let (len, from, sent_at) = self.receive(&mut buffer).await;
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

fn send(
    interface: &Interface,
    destination: IpAddr,
    port: u16,
    datagrams: &[Vec<u8>],
) -> io::Result<UdpSocket> {
    let socket = interface.socket(destination)?;
    socket.set_broadcast(destination.is_ipv4())?;
    if interface.is_loopback {
        // Or the kernel would take a source address from another interface.
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())?;
    }
    for datagram in datagrams {
        socket.send_to(datagram, &interface.scoped(destination, port).into())?;
    }
    UdpSocket::from_std(socket.into())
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
        super::SOURCE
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
