//! The frames between the TLS handshake and the link.

use std::sync::Arc;

use super::{
    Ancestry, DiscoveryNode, Issued, LeafKey, Position, Sealed, SignedStatement, Succession,
    Voucher, statement::Fingerprint,
};
use crate::identity::{
    Blob, Domain, HostPort, KeyId, Label, PublicKey, Sender, Text, Time, TrustMode,
};

/// The known text that starts every sealed request.
pub(crate) const CHALLENGE: [u8; 16] = *b"meshjoin/1 proof";

#[derive(Clone, Debug, PartialEq)]
#[expect(
    clippy::large_enum_variant,
    reason = "a connection has one at a time, and only until its verdict"
)]
pub enum Request {
    /// Asks for the lineage that leads to the CA in the parent's chain.
    Succession,
    /// Directed discovery on the NETWORK tier.
    NetworkQuery,
    /// Directed discovery: the sealed challenge.
    Query(Sealed),
    /// The sealed challenge and an [`Application`].
    Join(Sealed),
    /// A member returns, with no secret.
    Resume {
        application: Application,
        /// In direct trust its leaf, for a ledger that has lost the pin.
        leaf: Option<Blob>,
    },
    /// The caller refuses this controller, since it knows a later state of the region. This is the
    /// restore that it has heard of, if it has no statement of that yet.
    Later(Option<Succession>),
    /// Of a later version, by its number.
    Unknown(u32),
}

#[derive(Clone, Debug, PartialEq)]
#[expect(
    clippy::large_enum_variant,
    reason = "a connection has one at a time, and only until its verdict"
)]
pub enum Response {
    Succession(Ancestry),
    Node(DiscoveryNode),
    /// A [`DiscoveryNode`] for a query, a [`Verdict`] for a join.
    Sealed(Sealed),
    /// The challenge did not open. It does not say why.
    Denied,
    /// The answer to `Resume`.
    Verdict(Verdict),
    /// The request is of a later version.
    Unsupported,
    /// Asks for [`Credentials`] with the statement that the caller holds of this region.
    Show,
    /// In place of a verdict: what the parent holds of the caller's region, which that has lost.
    Later(Arc<SignedStatement>),
}

/// The optional parts of the protocol that this version has, by number.
const ABILITIES: &[u32] = &[];

/// What each end says of its software, where the other can authenticate it.
#[derive(Clone, Debug, PartialEq)]
pub struct Hello {
    pub version: Text,
    pub abilities: Vec<u32>,
    /// The abilities without which the other end is not safe to link with.
    pub needs: Vec<u32>,
}

impl Hello {
    pub fn own() -> Self {
        Self {
            version: Text::new(env!("CARGO_PKG_VERSION")),
            abilities: ABILITIES.into(),
            needs: Vec::new(),
        }
    }

    /// Whether this version has all that the sender needs.
    pub(crate) fn is_satisfied(&self) -> bool {
        self.needs.iter().all(|need| ABILITIES.contains(need))
    }
}

/// What a joiner says about itself. The parent decides what of it counts.
#[derive(Clone, Debug, PartialEq)]
pub struct Application {
    pub hello: Hello,
    pub name: Label,
    /// False for a name from the host name, which the parent may vary.
    pub name_is_explicit: bool,
    /// Random for each process, to tell a reconnect from a clone.
    pub instance: u64,
    pub heartbeat_ms: u32,
    /// Whether [`Credentials`] follow in the next frame, as they must from a controller.
    pub is_controller: bool,
    /// Whether it may join other regions with this key, any of which may then revoke it.
    pub roams: bool,
    /// That of the statement which it holds of the parent's region.
    pub holds: Option<Position>,
    pub voucher: Option<Voucher>,
    /// On a join with a regional CA.
    pub leaf_key: Option<LeafKey>,
    /// Whether a controller of this region has told it that it is revoked.
    pub was_dismissed: bool,
    /// A controller's key before its present one.
    pub replaces: Option<KeyId>,
    /// Whose messages it takes. With none, anyone's.
    pub accept_from: Vec<Sender>,
}

/// Shows which region a joining controller runs, or what a caller holds of its parent's.
#[derive(Clone, Debug, PartialEq)]
pub struct Credentials {
    pub statement: Arc<SignedStatement>,
}

pub type Verdict = Result<Welcome, Refusal>;

#[derive(Clone, Debug, PartialEq)]
pub struct Welcome {
    pub hello: Hello,
    pub name: Label,
    /// Empty unless this is a join.
    pub issued: Issued,
    /// The parent's own statement: on a join.
    pub statement: Option<Arc<SignedStatement>>,
    /// What the parent holds, so that neither side sends what the other has.
    pub holds: Vec<(Label, Fingerprint)>,
    pub advertised: Vec<HostPort>,
    pub clock: Time,
    pub heartbeat_ms: u32,
    /// For the leaves that a member makes itself in direct trust.
    pub certificate_lifetime_s: u64,
    pub broker: BrokerOffer,
}

/// Where a member's channels are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BrokerOffer {
    /// On the link itself.
    #[default]
    Builtin,
    /// On these ports of the host that the link goes to. Only a global takes bridges.
    Nats { client_port: u16, bridge_port: Option<u16> },
    /// Of a later version, by its number.
    Unknown(u32),
}

/// Why a parent turns a node away. The text is for the operator of that node.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The token's time is over.
    #[error("the token has expired; make another with `meshjoin token create`")]
    TokenExpired,
    /// The token has no use left, or was revoked.
    #[error("the token is spent; make another with `meshjoin token create`")]
    TokenSpent,
    /// The token is for this other name.
    #[error("the token is only for the name {0}; use that name or another token")]
    TokenBound(Label),
    /// Another member holds this name.
    #[error(
        "the name {0} is taken; choose another, or if this machine replaces it run `meshjoin forget {0}` on the controller"
    )]
    NameTaken(Label),
    /// A controller, a region or a service has this name.
    #[error(
        "the name {0} is reserved by the controller, for itself, a region or a service; choose another"
    )]
    NameReserved(Label),
    /// Another lineage holds this region name.
    #[error(
        "the region name {0} has another owner; choose another, or if this region replaces it run `meshjoin forget --region {0}` on its global"
    )]
    RegionTaken(Label),
    /// The node's key is revoked.
    #[error(
        "this node is revoked. If a thief of its parent did that, run `meshjoin restore --stolen` and `approve` there. Otherwise an agent joins anew after `meshjoin reset --yes`. A controller needs --keep-region with that, and can then join only another mesh"
    )]
    Revoked,
    /// The node has this name, and waits for approval.
    #[error("{0} is waiting for approval; run `meshjoin approve {0}` on the controller")]
    Pending(Label),
    /// The node gave no secret, and the ledger does not know it.
    #[error("the controller has no record of this node; give it a join secret to enroll again")]
    UnknownMember,
    /// Another process is online with the node's key.
    #[error(
        "another machine is online with this node's key, as from a cloned disk; run `meshjoin reset --yes` on the copy"
    )]
    Duplicate,
    /// A joining controller's domain or trust mode differs.
    #[error(
        "that mesh has the domain {domain} and {trust} trust; every controller of a mesh needs the same"
    )]
    OtherKindOfMesh {
        /// The parent's domain.
        domain: Domain,
        /// The parent's trust mode.
        trust: TrustMode,
    },
    /// The request will never do, for this reason.
    #[error("the controller does not accept this node: {0}")]
    Invalid(Text),
    /// The parent cannot decide now, for this reason.
    #[error("the controller asks to try later: {0}")]
    TryLater(Text),
}

impl Refusal {
    /// A fixed word for audit entries and metrics.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::TokenExpired => "token_expired",
            Self::TokenSpent => "token_spent",
            Self::TokenBound(_) => "token_bound",
            Self::NameTaken(_) | Self::NameReserved(_) => "name_taken",
            Self::RegionTaken(_) => "region_taken",
            Self::Revoked => "revoked",
            Self::Pending(_) => "pending",
            Self::UnknownMember => "unknown_member",
            Self::Duplicate => "duplicate",
            Self::OtherKindOfMesh { .. } => "other_mesh",
            Self::Invalid(_) => "invalid",
            Self::TryLater(_) => "try_later",
        }
    }
}

/// What a TLS handshake has shown of the other end.
#[derive(Clone, Debug)]
pub struct Peer {
    /// The key that it proved.
    pub key: PublicKey,
    /// Unchecked, but for the key of the first.
    pub chain: Vec<Blob>,
    /// Known only to the two ends of this connection.
    pub exporter: [u8; 32],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the other side sent a message out of turn")]
pub struct OutOfTurn;
