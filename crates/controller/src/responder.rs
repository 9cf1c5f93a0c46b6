//! The answering side of UDP discovery.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use meshjoin_agent::{
    Problems,
    discovery::udp::{Interface, interfaces},
};
use meshjoin_proto::{
    discovery::answer_probe,
    wire::{Datagram, PROBE_LEN},
};
use parking_lot::Mutex;
use socket2::InterfaceIndexOrAddress;
use tokio::{
    net::UdpSocket,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use crate::ledger::Ledger;

const RESCAN: Duration = Duration::from_secs(2);
const REPLIES_PER_SECOND: u32 = 5000;
/// Generous, since all nodes on one host share its address.
const REPLIES_PER_SECOND_TO_ONE: u32 = 500;

/// Answers probes on every usable interface from which `listener` can be reached, later ones too.
/// It opens the first sockets, then returns the future that serves them.
pub async fn respond(
    ledger: Ledger,
    only: Vec<String>,
    port: u16,
    listener: SocketAddr,
    problems: Arc<Problems>,
) -> impl Future<Output = ()> {
    let mut responder = Responder {
        ledger,
        only,
        port,
        listener,
        problems,
        budgets: Arc::default(),
        sockets: HashMap::new(),
    };
    responder.rescan().await;
    async move {
        loop {
            sleep(RESCAN).await;
            responder.rescan().await;
        }
    }
}

struct Responder {
    ledger: Ledger,
    only: Vec<String>,
    port: u16,
    listener: SocketAddr,
    problems: Arc<Problems>,
    budgets: Arc<Mutex<[Budget; 2]>>,
    sockets: HashMap<(u32, IpAddr), AbortOnDropHandle<()>>,
}

impl Responder {
    async fn rescan(&mut self) {
        let (mut sockets, mut fault) = (HashMap::new(), None);
        let listens_on = self.listener.ip();
        for interface in interfaces(&self.only).await {
            let is_reachable = |destination: &&IpAddr| {
                (interface.is_loopback || !listens_on.is_loopback())
                    && (destination.is_ipv4() || listens_on.is_ipv6())
            };
            for &destination in interface.destinations.iter().filter(is_reachable) {
                let key = (interface.index, destination);
                match self
                    .sockets
                    .remove(&key)
                    // Only a panic ends one, and a stranger's datagram must not end the node.
                    .filter(|task| !task.is_finished())
                    .map_or_else(|| self.open(&interface, destination), Ok)
                {
                    Ok(task) => drop(sockets.insert(key, task)),
                    Err(error) => fault = Some((interface.name.clone(), error)),
                }
            }
        }
        self.sockets = sockets;
        let port = self.port;
        let explain = |(name, error)| {
            format!(
                "cannot answer discovery on {name}, UDP port {port}: {error}; free the port, or set discovery_port or interface"
            )
        };
        self.problems.set("discovery", fault.map(explain));
    }

    /// Bound to the group or broadcast address, so that no unicast from afar gets an answer.
    fn open(
        &self,
        interface: &Interface,
        destination: IpAddr,
    ) -> io::Result<AbortOnDropHandle<()>> {
        let socket = interface.socket(destination)?;
        socket.set_reuse_address(true)?;
        socket.bind(&interface.scoped(destination, self.port).into())?;
        match destination {
            IpAddr::V4(ip) if ip.is_multicast() => {
                socket.join_multicast_v4_n(&ip, &InterfaceIndexOrAddress::Index(interface.index))?
            }
            IpAddr::V4(_) => {}
            IpAddr::V6(ip) => socket.join_multicast_v6(&ip, interface.index)?,
        }
        let serve =
            serve(UdpSocket::from_std(socket.into())?, self.ledger.clone(), self.budgets.clone());
        Ok(AbortOnDropHandle::new(tokio::spawn(serve)))
    }
}

async fn serve(socket: UdpSocket, ledger: Ledger, budgets: Arc<Mutex<[Budget; 2]>>) {
    let mut buffer = [0; PROBE_LEN + 1];
    loop {
        let Ok((len, from)) = socket.recv_from(&mut buffer).await else { continue };
        let (view, config) = (ledger.view(), ledger.config());
        let Some(reply) =
            answer_probe(&buffer[..len], &view.keyring, |tier| view.describe(&config, tier))
        else {
            continue;
        };
        // Anyone can send NETWORK probes, so they cannot use up the replies to sealed ones.
        let is_sealed = matches!(reply, Datagram::Reply { .. });
        if budgets.lock()[usize::from(is_sealed)].allows(from.ip(), Instant::now()) {
            let _ = socket.send_to(&reply.to_bytes(), from).await;
        }
    }
}

/// Replies in the present second.
#[derive(Default)]
struct Budget {
    since: Option<Instant>,
    total: u32,
    by_address: HashMap<IpAddr, u32>,
}

impl Budget {
    fn allows(&mut self, address: IpAddr, now: Instant) -> bool {
        if self.since.is_none_or(|since| now - since >= Duration::from_secs(1)) {
            *self = Self { since: Some(now), ..Self::default() };
        }
        if self.total >= REPLIES_PER_SECOND {
            return false;
        }
        let count = self.by_address.entry(address).or_default();
        let allowed = *count < REPLIES_PER_SECOND_TO_ONE;
        *count += u32::from(allowed);
        self.total += u32::from(allowed);
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_are_limited_per_address_and_overall() {
        let (mut budget, now) = (Budget::default(), Instant::now());
        let mut allowed = |host: u8, at| {
            (0..1000).filter(|_| budget.allows([127, 0, 0, host].into(), at)).count()
        };
        assert_eq!(allowed(1, now), 500);
        assert_eq!((2..20).map(|host| allowed(host, now)).sum::<usize>(), 4500);
        assert_eq!(allowed(1, now + Duration::from_secs(1)), 500);
    }
}
