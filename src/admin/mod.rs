//! How an operator sees and steers a running node.

mod client;
mod protocol;
mod socket;
mod status;

pub use client::Client;
pub use protocol::{Channel, Failure, Request};
pub use socket::{ControlSocket, Handler};
pub use status::{CaStatus, CertificateStatus, ControllerStatus, ParentStatus, State, Status};
