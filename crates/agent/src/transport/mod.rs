//! TLS between nodes, and for the programs that embed a node.

mod connection;
mod dial;
mod framing;
mod listener;
mod meter;
mod peer_tls;
mod proxy;
mod tls;
mod tunnel;

pub use connection::{Connection, ConnectionError};
#[cfg(feature = "rosters")]
pub(crate) use dial::PROXY_HEAD_START;
pub use dial::{Dialer, resolve};
pub use framing::FrameCodec;
pub use listener::{AcceptError, Acceptor, bind};
pub use meter::Meter;
pub use peer_tls::PeerTls;
pub use proxy::Proxy;
pub use tls::provider;
#[cfg(feature = "rosters")]
pub(crate) use tunnel::USER_AGENT;
