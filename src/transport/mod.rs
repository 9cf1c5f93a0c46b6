//! TLS between nodes, the limits on strangers, and TLS for the programs that embed a node.

mod connection;
mod dial;
mod dial_error;
mod framing;
mod listener;
mod lobby;
mod meter;
mod peer_tls;
mod proxy_header;
mod tls;
mod tunnel;

pub use connection::{Connection, ConnectionError};
pub use dial::{Dialer, PROXY_HEAD_START, resolve};
pub use dial_error::{DialError, Progress};
pub use framing::FrameCodec;
pub use listener::{AcceptError, Acceptor, bind};
pub use lobby::{Lobby, Seat};
pub use meter::Meter;
pub use peer_tls::PeerTls;
pub use proxy_header::ProxyHeader;
pub use tls::provider;
pub use tunnel::USER_AGENT;
