//! Joins machines into a mesh with one secret, and keeps their certificates fresh.
//!
//! ```no_run
//! # async fn example(token: &str) -> Result<(), Box<dyn std::error::Error>> {
//! let mut config = meshjoin::Config::new("/var/lib/my-app/mesh");
//! config.secrets.agent = Some(token.parse()?);
//! let node = meshjoin::Node::start(config).await?;
//! println!("joined as {}", node.joined().await?);
//! let tls = node.server_config(); // follows renewals and revocations
//! # Ok(()) }
//! ```
//!
//! The library reads no environment, and installs no signal handler, logger or process-wide
//! crypto provider.
//!
//! # Features
//!
//! All are on by default. With `default-features = false` it is an agent alone.
//!
//! | Feature | Adds |
//! |---|---|
//! | `controller` | The roles `region` and `global`, and [`Operator`] |
//! | `postgres` | Replicas, which share a ledger in PostgreSQL |
//! | `nats` | Messages in a region whose broker is NATS |
//! | `rosters` | Parents from a file, a URL, DNS or Tailscale |
//! | `http` | Health, metrics and the status page |
//! | `dns` | A DNS responder for the mesh's domain |
//! | `workload` | The SPIFFE Workload API and Envoy's SDS |
//! | `pkcs12` | `keystore.p12` and `truststore.p12` |
//! | `cli` | The `meshjoin` command |

#![warn(missing_docs)]
// Some of what is declared once serves only the command, or only a controller.
#![cfg_attr(
    not(all(feature = "cli", feature = "controller", feature = "http")),
    allow(dead_code, unused_imports)
)]

mod admin;
#[cfg(feature = "cli")]
mod cli;
mod config;
#[cfg(feature = "dns")]
mod dns;
#[cfg(feature = "http")]
mod http;
mod node;
#[cfg(feature = "workload")]
mod workload;

pub use admin::{
    BrokerStatus, CaStatus, CertificateStatus, ControllerStatus, ParentStatus, Revoked,
    ServiceStatus, State, Status,
};
#[cfg(feature = "cli")]
pub use cli::run_command;
pub use config::{Config, ConfigError, Secrets};
pub use ipnet::IpNet;
#[cfg(feature = "rosters")]
pub use meshjoin_agent::discovery::sources::Tailscale;
pub use meshjoin_agent::{
    Clock, Event,
    discovery::{
        Source, SourceError,
        hub::{Health, Publisher, SourceState, StaleGeneration},
        sources::Sources,
    },
    hook::HookError,
    mail::{BrokerKind, Inbox, Message},
    store::{CertsFormat, ServiceConfig, StoreError},
    transport::Proxy,
};
#[cfg(feature = "postgres")]
pub use meshjoin_controller::ledger::LedgerUrl;
#[cfg(all(feature = "controller", feature = "nats"))]
pub use meshjoin_nats::NatsError;
pub use meshjoin_proto::{
    control::{
        NamingError, OperatorError,
        commands::MemberFilter,
        members::Ending,
        names::NameInfo,
        recovery::KeyChange,
        root::InstalledChain,
        rotation::Rotation,
        services::{ServiceInfo, ServiceRequest},
        tokens::{TokenInfo, TokenRequest},
    },
    discovery::{Candidate, Sighting},
    identity::{
        AddressError, Domain, ExpectedIdentity, FullName, GlobalMay, Holder, HostName,
        HostNameError, HostPort, Identity, KeyId, Label, LabelChange, LabelError, Labels,
        LocalUser, NameError, OperatorRole, Pattern, Role, Secret, SecretError, SecretId,
        SecretKey, Sender, SenderError, Target, Text, Tier, Time, TrustMode, UnknownWord,
    },
    join::{DialError, JoinError, JoinErrorKind, Mesh},
    ledger::{AuditEntry, AuditEvent, BackupError, LedgerError, TokenGrants},
    trust::{ChainError, ParentMismatch, Stop, TrustError},
    wire::{DiscoveryNode, MailError, Member, MemberState, MessageId, MessageKind, Refusal},
};
pub use node::{Builder, Error, JoinReport, Node, Obstacle};
#[cfg(feature = "controller")]
pub use node::{Operator, SealedBackup};
/// The version that the TLS configurations belong to.
pub use rustls;
