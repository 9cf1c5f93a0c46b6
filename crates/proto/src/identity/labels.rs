//! The labels that an operator gives a member.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::serde_as_text;

const MAX_PART: usize = 63;
/// They are in the member's voucher, which must fit a stranger's frame.
const MAX_LEN: usize = 640;

/// Text that is not a label, or too many of them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LabelError {
    /// Not `KEY=VALUE`.
    #[error(
        "write a label as KEY=VALUE, each up to 63 letters, digits or any of ._/- and the key ending in a letter or digit"
    )]
    Form,
    /// Together they are over 640 bytes.
    #[error("one member's labels can have {MAX_LEN} bytes in all; remove or shorten some")]
    TooLong,
    /// This key has two values.
    #[error("the label {0} is given with two values, and a member has only one; leave one out")]
    Twice(String),
}

/// Whether this is a label's key, or with a value a whole label.
fn is_valid(key: &str, value: Option<&str>) -> bool {
    let is_allowed = |it: u8| it.is_ascii_alphanumeric() || matches!(it, b'.' | b'_' | b'/' | b'-');
    let is_part = |text: &str| text.len() <= MAX_PART && text.bytes().all(is_allowed);
    key.ends_with(|it: char| it.is_ascii_alphanumeric())
        && is_part(key)
        && value.is_none_or(is_part)
}

/// `KEY=VALUE`, or `KEY-` to remove one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LabelChange {
    key: String,
    value: Option<String>,
}

impl FromStr for LabelChange {
    type Err = LabelError;

    fn from_str(text: &str) -> Result<Self, LabelError> {
        let (key, value) = match text.split_once('=') {
            Some((key, value)) => (key, Some(value)),
            None => (text.strip_suffix('-').ok_or(LabelError::Form)?, None),
        };
        is_valid(key, value)
            .then(|| Self { key: key.into(), value: value.map(String::from) })
            .ok_or(LabelError::Form)
    }
}

impl fmt::Display for LabelChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Some(value) => write!(f, "{}={value}", self.key),
            None => write!(f, "{}-", self.key),
        }
    }
}

serde_as_text!(LabelChange);

/// A member's labels, or those that it must have to be selected. It reads and prints as `role=web,site=oslo`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>", into = "BTreeMap<String, String>")]
// One string, sorted by key, since a global holds those of every member.
pub struct Labels(Box<str>);

impl Labels {
    /// Each key with its value, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split(',').filter_map(|it| it.split_once('='))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether these have every one of `wanted`.
    pub fn include(&self, wanted: &Self) -> bool {
        wanted.iter().all(|pair| self.iter().any(|it| it == pair))
    }

    /// These labels after those changes, of which the last for a key counts.
    pub fn with(&self, changes: &[LabelChange]) -> Result<Self, LabelError> {
        let mut all: BTreeMap<_, _> = self.iter().collect();
        for LabelChange { key, value } in changes {
            match value {
                Some(value) => all.insert(key, value),
                None => all.remove(key.as_str()),
            };
        }
        Self::of(all.into_iter().collect())
    }

    fn of(mut pairs: Vec<(&str, &str)>) -> Result<Self, LabelError> {
        pairs.sort_unstable();
        pairs.dedup();
        let (mut text, mut before) = (String::new(), None);
        for (key, value) in pairs {
            if !is_valid(key, Some(value)) {
                return Err(LabelError::Form);
            } else if before.replace(key) == Some(key) {
                return Err(LabelError::Twice(key.into()));
            }
            text.extend([key, "=", value, ","]);
        }
        text.pop();
        (text.len() <= MAX_LEN).then(|| Self(text.into())).ok_or(LabelError::TooLong)
    }
}

impl FromStr for Labels {
    type Err = LabelError;

    fn from_str(text: &str) -> Result<Self, LabelError> {
        if text.len() > MAX_LEN {
            return Err(LabelError::TooLong);
        }
        let pairs = text.split_terminator(',').map(|it| it.split_once('='));
        Self::of(pairs.collect::<Option<_>>().ok_or(LabelError::Form)?)
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl TryFrom<BTreeMap<String, String>> for Labels {
    type Error = LabelError;

    fn try_from(all: BTreeMap<String, String>) -> Result<Self, LabelError> {
        Self::of(all.iter().map(|(key, value)| (&**key, &**value)).collect())
    }
}

impl From<Labels> for BTreeMap<String, String> {
    fn from(labels: Labels) -> Self {
        labels.iter().map(|(key, value)| (key.into(), value.into())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_set_removed_and_matched_whole() {
        let changes = ["site=oslo", "tier=", "role-", "a.b/c=D_1"].map(|it| it.parse().unwrap());
        let labels = "role=web,site=bergen".parse::<Labels>().unwrap().with(&changes).unwrap();
        assert_eq!(labels.to_string(), "a.b/c=D_1,site=oslo,tier=");
        assert_eq!("tier=,site=oslo,a.b/c=D_1,tier=,".parse().as_ref(), Ok(&labels));
        let has = |wanted: &str| labels.include(&wanted.parse().unwrap());
        assert!(has("") && has("site=oslo") && has("tier=,site=oslo"));
        assert!(!has("site=osl") && !has("site=oslo,role=web") && !has("c=D_1"));
    }

    #[test]
    fn what_is_no_label_is_refused_from_text_and_from_json() {
        for text in ["role", "=web", "a=b=c", "a b=c", "a=<b>", "a-", "a-=b", ",a=b", "a=1,a=2"] {
            assert!(text.parse::<Labels>().is_err(), "{text}");
        }
        assert!(serde_json::from_str::<Labels>(r#"{"a":"b,role=admin"}"#).is_err());
        let many: Vec<_> = (0..100).map(|it| format!("key{it}=value").parse().unwrap()).collect();
        assert_eq!(Labels::default().with(&many), Err(LabelError::TooLong));
    }
}
