//! Why a node is not linked to a parent.

use std::fmt;

use super::DialError;
use crate::{
    identity::{ExpectedIdentity, HostPort, KeyId, Label, Text, Tier},
    trust::ParentMismatch,
    wire::Refusal,
};

/// Enough to tell one mesh from another in a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mesh {
    /// `None` if only a pin is known.
    pub region: Option<Label>,
    /// A key of that region's lineage.
    pub key: KeyId,
}

impl fmt::Display for Mesh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.region {
            Some(region) => write!(f, "the region {region} (key {:.8})", self.key),
            None => write!(f, "the region with the key {:.8}", self.key),
        }
    }
}

/// Why no parent has admitted a node.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum JoinError {
    /// No controller answered a probe on this UDP port.
    #[error(
        "no controller answered multicast discovery; check that one runs on this network, or name it with --parent HOST. A firewall must let in UDP port {0} on both machines: `ufw allow {0}/udp`, `firewall-cmd --add-port={0}/udp`, or in nftables `udp dport {0} accept`"
    )]
    NobodyAnswered(u16),
    /// No source lists a candidate.
    #[error("no discovery source lists a parent; check the roster, or name one with --parent HOST")]
    NobodyListed,
    /// Nobody was found, and a source fails like this.
    #[error("no parent was found, and a discovery source is failing: {0}")]
    SourceFailed(String),
    /// The time ran out before anything was known.
    #[error(
        "no parent has answered in time; give it longer with --timeout, and check that a controller runs"
    )]
    TimedOut,
    /// A candidate could not be dialled.
    #[error("{address}: {error}{}", tcp_rule(.address, .error))]
    Unreachable {
        /// The address that was dialled.
        address: HostPort,
        /// How far the dial got.
        error: DialError,
    },
    /// The connection broke before the answer.
    #[error(
        "{address}: the connection broke before the answer ({fault}); if this goes on, check the network and the controller's log"
    )]
    NoReply {
        /// The address that was dialled.
        address: HostPort,
        /// How it broke.
        fault: Text,
    },
    /// The exchange with this parent is still under way.
    #[error("still receiving from {0}, or sending to it; on a slow path that can take minutes")]
    Receiving(HostPort),
    /// The environment's proxy led to a controller, which may not be the one that was meant.
    #[error("through the proxy {proxy}: {with}{}", .without.iter().map(|it| format!(". Without the proxy: {it}")).collect::<String>())]
    Proxied {
        /// The proxy, without its password.
        proxy: Text,
        /// What came of the way through it.
        with: Box<JoinError>,
        /// What came of the direct way, once that has been tried.
        without: Option<Box<JoinError>>,
    },
    /// The candidate is this node, or a controller of its own region.
    #[error("{address} is this node or its own region, not a parent; name another address")]
    Itself {
        /// The address that was dialled.
        address: HostPort,
    },
    /// A controller answers open probes, and not those under the secret.
    #[error(
        "a controller of {region} is on this network, but does not answer to the secret; get the right one there with `meshjoin token show --tier {tier}`"
    )]
    SecretUnanswered {
        /// Its region.
        region: Label,
        /// The tier of the secret.
        tier: Tier,
    },
    /// The controller does not know the secret.
    #[error(
        "{address} refused the secret: it is wrong, no longer live, or not for the {tier} tier; get the right one there with `meshjoin token show --tier {tier}`"
    )]
    WrongSecret {
        /// The address that was dialled.
        address: HostPort,
        /// The tier of the secret.
        tier: Tier,
    },
    /// A verified parent turned the node away.
    #[error("{address} refused this node: {refusal}")]
    Refused {
        /// The address that was dialled.
        address: HostPort,
        /// What it said.
        refusal: Refusal,
    },
    /// The candidate failed the node's checks.
    #[error("{address} is not trusted as a parent: {mismatch}")]
    Untrusted {
        /// The address that was dialled.
        address: HostPort,
        /// Which check.
        mismatch: ParentMismatch,
    },
    /// The candidate is not of the region, domain or trust mode that is set.
    #[error(
        "{address} has the {setting} {found}, but this node is set to {wanted}; correct the setting or the address"
    )]
    NotAsSet {
        /// The address that was dialled.
        address: HostPort,
        /// The setting's key.
        setting: &'static str,
        /// Its value here.
        wanted: String,
        /// What the candidate has.
        found: String,
    },
    /// The candidate is not who a roster says.
    #[error(
        "{address} should have the identity {expected}, but its certificate has {found}; correct the roster, or find out who answers there"
    )]
    WrongIdentity {
        /// The address that was dialled.
        address: HostPort,
        /// What the roster says.
        expected: ExpectedIdentity,
        /// What its certificate has of that kind.
        found: String,
    },
    /// A member was given another mesh's secret or address.
    #[error(
        "this node belongs to {ours}, but was given the secret or address of {theirs}; it keeps its identity. To move it, run `meshjoin reset --yes` first, on a controller with --keep-region"
    )]
    OtherMesh {
        /// The one that it belongs to.
        ours: Mesh,
        /// The other.
        theirs: Mesh,
    },
}

fn tcp_rule(address: &HostPort, error: &DialError) -> String {
    let port = address.port();
    match error {
        DialError::NoAnswer | DialError::Unreachable(_) => format!(
            ". A firewall there must let it in: `ufw allow {port}/tcp`, `firewall-cmd --add-port={port}/tcp`, or in nftables `tcp dport {port} accept`"
        ),
        _ => String::new(),
    }
}

/// The broad cause of a [`JoinError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JoinErrorKind {
    /// No parent was found or reached.
    Unreachable,
    /// The parent cannot decide just now.
    Busy,
    /// The node waits for `approve`.
    Pending,
    /// The parent does not take the node or its secret.
    Refused,
    /// The node does not take the parent.
    Untrusted,
}

impl JoinError {
    /// Its broad cause.
    pub fn kind(&self) -> JoinErrorKind {
        match self {
            Self::Proxied { with, without, .. } => {
                without.as_ref().filter(|it| it.weight() >= with.weight()).unwrap_or(with).kind()
            }
            Self::Refused { refusal: Refusal::Pending(_), .. } => JoinErrorKind::Pending,
            Self::Refused { refusal: Refusal::TryLater(_), .. } => JoinErrorKind::Busy,
            Self::Refused { .. } | Self::WrongSecret { .. } | Self::SecretUnanswered { .. } => {
                JoinErrorKind::Refused
            }
            Self::Untrusted { .. }
            | Self::NotAsSet { .. }
            | Self::WrongIdentity { .. }
            | Self::OtherMesh { .. } => JoinErrorKind::Untrusted,
            _ => JoinErrorKind::Unreachable,
        }
    }

    /// What the parent said, if it turned the node away.
    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused { refusal, .. } => Some(refusal),
            _ => None,
        }
    }

    /// Whether the same attempt would fail the same way.
    pub(super) fn is_lasting(&self) -> bool {
        match self {
            Self::Proxied { with, without, .. } => {
                with.is_lasting() && without.as_ref().is_some_and(|it| it.is_lasting())
            }
            Self::Itself { .. } => true,
            _ => matches!(self.kind(), JoinErrorKind::Refused | JoinErrorKind::Untrusted),
        }
    }

    /// Higher is closer to a join, and so more use to the reader.
    pub(super) fn weight(&self) -> u8 {
        match self {
            Self::Refused { refusal: Refusal::Pending(_), .. } => 9,
            Self::Refused { .. } => 8,
            Self::Proxied { with, without, .. } => {
                with.weight().max(without.as_ref().map_or(0, |it| it.weight()))
            }
            Self::NoReply { .. } | Self::Receiving(_) => 7,
            Self::WrongSecret { .. } => 6,
            Self::Untrusted { .. }
            | Self::NotAsSet { .. }
            | Self::WrongIdentity { .. }
            | Self::OtherMesh { .. } => 5,
            Self::Unreachable { error, .. } if *error >= DialError::Stalled => 4,
            Self::Unreachable { .. } => 3,
            Self::SecretUnanswered { .. } => 2,
            Self::Itself { .. } => 1,
            Self::NobodyAnswered(_)
            | Self::NobodyListed
            | Self::SourceFailed(_)
            | Self::TimedOut => 0,
        }
    }
}
