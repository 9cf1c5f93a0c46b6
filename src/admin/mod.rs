//! How an operator sees and steers a running node.

mod client;

mod protocol;
mod socket;
mod status;

pub use client::Client;
pub use protocol::{Channel, Failure, Line, Offer, Reading, Received, Regions, Request};
pub use socket::{ControlSocket, Handler};
pub use status::{
    BrokerStatus, CaStatus, CertificateStatus, ControllerStatus, FailedCopy, FailedRegion,
    GroupSent, Outbox, ParentStatus, Revoked, SentCopy, ServiceStatus, State, Status,
};
