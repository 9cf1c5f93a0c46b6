//! TLS between nodes, the limits on strangers, and TLS for the programs that embed a node.

mod connection;
mod dial;
mod listener;
mod lobby;
mod peer_tls;
mod tls;

pub use connection::{Connection, ConnectionError};
pub use dial::{DialError, Dialer, Progress};
pub use listener::{Acceptor, bind};
pub use lobby::{Lobby, Seat};
pub use peer_tls::PeerTls;
pub use tls::provider;
