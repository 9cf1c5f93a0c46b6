//! This machine's network interfaces, and sockets that are tied to one.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6},
};

use nix::{
    ifaddrs::getifaddrs,
    net::if_::{InterfaceFlags, if_nametoindex},
    sys::socket::SockaddrStorage,
};
use socket2::{Domain, Socket, Type};

use super::{GROUP_V4, GROUP_V6};
use crate::store::blocking;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    pub is_loopback: bool,
    pub addresses: Vec<IpAddr>,
    /// The groups and broadcast addresses that reach its link.
    pub destinations: Vec<IpAddr>,
}

/// The interfaces that are up and have an address: those in `only`, or all if that is empty.
pub async fn interfaces(only: &[String]) -> Vec<Interface> {
    let mut all = blocking(scan).await;
    all.retain(|it| only.is_empty() || only.contains(&it.name));
    all
}

fn ip_of(address: Option<SockaddrStorage>) -> Option<IpAddr> {
    let address = address?;
    address
        .as_sockaddr_in()
        .map(|it| it.ip().into())
        .or(address.as_sockaddr_in6().map(|it| it.ip().into()))
}

fn scan() -> Vec<Interface> {
    let mut found = BTreeMap::<String, Interface>::new();
    for entry in getifaddrs().into_iter().flatten() {
        // An alias such as `eth0:1` is the same link.
        let name = entry.interface_name.split(':').next().unwrap_or_default();
        let (Some(ip), Ok(index)) = (ip_of(entry.address), if_nametoindex(name)) else { continue };
        let has = |flag| entry.flags.contains(flag);
        if !has(InterfaceFlags::IFF_UP) {
            continue;
        }
        let is_loopback = has(InterfaceFlags::IFF_LOOPBACK);
        let interface = found.entry(name.into()).or_insert_with(|| Interface {
            name: name.into(),
            index,
            is_loopback,
            ..Interface::default()
        });
        interface.addresses.push(ip);
        // Loopback carries IPv4 multicast without saying so, and no IPv6 multicast.
        match ip {
            IpAddr::V4(_) if is_loopback || has(InterfaceFlags::IFF_MULTICAST) => {
                interface.destinations.push(GROUP_V4.into())
            }
            IpAddr::V6(_) if !is_loopback && has(InterfaceFlags::IFF_MULTICAST) => {
                interface.destinations.push(GROUP_V6.into())
            }
            _ => {}
        }
        if let (IpAddr::V4(ip), Some(IpAddr::V4(mask))) = (ip, ip_of(entry.netmask))
            && has(InterfaceFlags::IFF_BROADCAST)
            && mask < Ipv4Addr::new(255, 255, 255, 254)
        {
            interface.destinations.push((ip | !mask).into());
        }
        interface.destinations.sort_by_key(|ip| (!ip.is_multicast(), *ip));
        interface.destinations.dedup();
    }
    found.into_values().collect()
}

impl Interface {
    pub fn scoped(&self, ip: IpAddr, port: u16) -> SocketAddr {
        match ip {
            IpAddr::V4(_) => (ip, port).into(),
            IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, self.index).into(),
        }
    }

    /// An unbound socket that uses only this interface, whatever the routes and addresses say.
    pub fn socket(&self, family_of: IpAddr) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address((family_of, 0).into()), Type::DGRAM, None)?;
        socket.bind_device(Some(self.name.as_bytes())).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => io::Error::other(
                "before Linux 5.7, discovery by UDP needs CAP_NET_RAW; grant that, or use parent",
            ),
            _ => error,
        })?;
        socket.set_nonblocking(true)?;
        if family_of.is_ipv4() {
            socket.set_ttl_v4(1)?;
            socket.set_multicast_ttl_v4(1)?;
        } else {
            socket.set_unicast_hops_v6(1)?;
            socket.set_multicast_hops_v6(1)?;
        }
        Ok(socket)
    }
}
