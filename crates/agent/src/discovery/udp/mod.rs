//! Discovery by IPv4 multicast and broadcast and IPv6 multicast, with a socket per interface.

mod interfaces;
mod prober;

use std::net::{Ipv4Addr, Ipv6Addr};

pub use interfaces::{Interface, interfaces};
pub use prober::{Prober, Round};

pub(crate) const GROUP_V4: Ipv4Addr = Ipv4Addr::new(239, 255, 32, 5);
pub(crate) const GROUP_V6: Ipv6Addr = Ipv6Addr::new(0xff12, 0, 0, 0, 0, 0, 0, 0x3205);
