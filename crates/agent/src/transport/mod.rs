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
pub use dial::{Dialer, PROXY_HEAD_START, resolve};
pub use framing::FrameCodec;
pub use listener::{AcceptError, Acceptor, bind};
pub use meter::Meter;
pub use peer_tls::PeerTls;
pub use proxy::Proxy;
pub use tls::provider;
pub use tunnel::USER_AGENT;
