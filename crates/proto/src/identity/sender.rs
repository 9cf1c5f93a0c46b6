//! The entries of `accept_from`.

use std::{fmt, str::FromStr};

use super::{FullName, Label, Labels, Target, serde_as_text};

/// Text that is no entry of `accept_from`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "write a name like web1 or web1.east, a whole region like *.east, or a label like role=ops"
)]
pub struct SenderError;

/// Those whose messages a node takes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sender {
    /// One node.
    Name(Target),
    /// Every node of a region.
    Region(Label),
    /// The members of the reader's own region that have these. Another region could give any label to anyone.
    Labels(Labels),
}

impl Sender {
    /// They travel in a stranger's frame.
    pub const MAX_LIST_LEN: usize = 1024;

    /// Whether a list is short enough.
    pub fn fit(list: &[Self]) -> bool {
        list.iter().map(|it| it.to_string().len() + 1).sum::<usize>() <= Self::MAX_LIST_LEN
    }

    /// `labels` are the sender's, if it is a member of `home`.
    pub(crate) fn covers(&self, from: &FullName, labels: &Labels, home: &Label) -> bool {
        match self {
            Self::Name(name) => name.clone().seen_from(home) == *from,
            Self::Region(region) => *region == from.region,
            Self::Labels(wanted) => labels.include(wanted),
        }
    }
}

impl FromStr for Sender {
    type Err = SenderError;

    fn from_str(text: &str) -> Result<Self, SenderError> {
        match text.strip_prefix("*.") {
            Some(region) => region.parse().ok().map(Self::Region),
            None if text.contains('=') => text.parse().ok().map(Self::Labels),
            None => text.parse().ok().map(Self::Name),
        }
        .ok_or(SenderError)
    }
}

impl fmt::Display for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Region(region) => write!(f, "*.{region}"),
            Self::Labels(labels) => labels.fmt(f),
        }
    }
}

serde_as_text!(Sender);
