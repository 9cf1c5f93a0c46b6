//! What an operator can ask of a controller, and what each command takes.

use serde::{Deserialize, Serialize};

use super::{members::Ending, services::ServiceRequest, tokens::TokenRequest};
use crate::{
    identity::{Blob, FullName, Label, LabelChange, Labels, Pattern, SecretId, Target, Tier},
    ledger::TokenGrants,
    wire::{Member, MemberState},
};

/// The largest command, which is `root install`.
pub const MAX_LEN: usize = 2 * 1024 * 1024;

/// It travels as JSON. A field that is not known may be a restriction, so it is refused.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Command {
    Members {
        all: bool,
        filter: MemberFilter,
    },
    Status,
    Page(PageQuery),
    Audit {
        name: Option<Target>,
        limit: u64,
        by: Option<FullName>,
    },
    TokenShow {
        tier: Tier,
    },
    TokenCreate {
        request: TokenRequest,
        grants: TokenGrants,
    },
    TokenList,
    TokenRevoke {
        id: SecretId,
    },
    TokenRotate {
        tier: Tier,
    },
    Approve {
        name: Target,
    },
    Label {
        name: Target,
        changes: Vec<LabelChange>,
    },
    Revoke {
        name: Target,
        ending: Ending,
    },
    RevokeRegion {
        region: Label,
        ending: Ending,
    },
    CaRotate {
        at_once: bool,
    },
    ServicePut {
        name: Label,
        request: ServiceRequest,
        is_new: bool,
    },
    ServiceDelete {
        name: Label,
    },
    ServiceList,
    NamesChange {
        region: Option<Label>,
        patterns: Vec<Pattern>,
        is_ended: bool,
    },
    NamesList,
    RootRequest,
    RootInstall {
        file: Blob,
    },
    /// The recipients of a group message.
    Group {
        labels: Labels,
    },
    Outbox,
    Resume {
        name: Target,
    },
}

/// What a command takes of a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Member,
    Viewer,
    Admin,
}

impl Command {
    pub fn needs(&self) -> Needs {
        use Command::*;
        match self {
            Outbox => Needs::Member,
            Members { .. }
            | Status
            | Page(_)
            | Audit { .. }
            | TokenList
            | ServiceList
            | NamesList => Needs::Viewer,
            _ => Needs::Admin,
        }
    }

    /// Whether a region with `global_may = "manage"` takes it from its global. Listing and
    /// revoking have questions of their own, which reach no replica.
    pub fn can_be_relayed(&self) -> bool {
        use Command::*;
        matches!(
            self,
            Status
                | Audit { .. }
                | TokenShow { .. }
                | TokenCreate { .. }
                | TokenList
                | TokenRevoke { .. }
                | TokenRotate { .. }
                | Approve { .. }
                | Label { .. }
                | CaRotate { .. }
                | ServicePut { .. }
                | ServiceDelete { .. }
                | ServiceList
                | NamesChange { .. }
                | NamesList
                | Group { .. }
        )
    }

    pub fn to_json(&self) -> Blob {
        serde_json::to_vec(self).expect("a command has only string keys").into()
    }

    /// `None` if it is of a later version.
    pub fn from_json(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(Some(json).filter(|it| it.len() <= MAX_LEN)?).ok()
    }
}

/// Which members to list.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct MemberFilter {
    /// Only those that have all of these.
    pub labels: Labels,
    /// Only those in this state.
    pub state: Option<MemberState>,
}

impl MemberFilter {
    /// Whether it lets that member through.
    pub fn passes(&self, member: &Member) -> bool {
        self.state.is_none_or(|it| it == member.state) && member.labels.include(&self.labels)
    }
}

/// What the status page asks for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PageQuery {
    /// Words that must each be in an agent's full name, address, labels or problems, or start its id.
    pub search: String,
    pub state: Option<MemberState>,
    /// Like `east:2,west:1`, counted from 0.
    pub pages: String,
}
