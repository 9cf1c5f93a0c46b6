//! Names of nodes, regions and meshes.

use std::{fmt, str::FromStr, sync::Arc};

use super::{key::KeyId, serde_as_text};

const MAX_LABEL: usize = 63;
/// Keeps the longest name, three labels and the domain, within the 253 bytes of DNS.
const MAX_DOMAIN: usize = 60;

/// Text that is not the kind of name that was expected.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    /// Not a DNS label.
    #[error(
        "a name is a DNS label: 1 to 63 letters (a-z), digits or hyphens, with no hyphen first or last"
    )]
    Label,
    /// Not a domain.
    #[error(
        "a domain is DNS labels joined by dots, 60 characters at most, and does not end in a number"
    )]
    Domain,
    /// Not `node` or `node.region`.
    #[error("write the name as `web1` for this region or `web1.east` for any region")]
    Target,
}

/// A lower-case DNS label: the name of a node or a region.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label(Arc<str>);

impl Label {
    /// In lower case.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The nearest valid label to a host name.
    pub fn from_host_name(host: &str) -> Self {
        let first = host.split('.').next().unwrap_or_default();
        let words = first.split(|c: char| !c.is_ascii_alphanumeric());
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        match shorten(&words.join("-"), MAX_LABEL) {
            "" => Self("node".into()),
            label => Self(label.to_ascii_lowercase().into()),
        }
    }

    /// This label with the first `digits` of a key's id after it.
    pub fn with_suffix(&self, key: KeyId, digits: usize) -> Self {
        let id = key.to_string();
        let suffix = shorten(&id, digits);
        let stem = shorten(&self.0, MAX_LABEL - suffix.len() - 1);
        Self(format!("{stem}-{suffix}").into())
    }
}

fn shorten(ascii: &str, len: usize) -> &str {
    ascii.get(..len).unwrap_or(ascii).trim_end_matches('-')
}

impl FromStr for Label {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let valid = (1..=MAX_LABEL).contains(&text.len())
            && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
            && !text.starts_with('-')
            && !text.ends_with('-');
        let label = || Self(text.to_ascii_lowercase().into());
        valid.then(label).ok_or(NameError::Label)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The DNS suffix that a whole mesh shares.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Domain(Arc<str>);

impl Domain {
    /// In lower case, with no dot at the end.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for Domain {
    fn default() -> Self {
        Self("mesh.internal".into())
    }
}

impl FromStr for Domain {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let text = text.strip_suffix('.').unwrap_or(text);
        let last = text.rsplit('.').next().unwrap_or_default();
        let valid = text.len() <= MAX_DOMAIN
            && text.split('.').all(|label| label.parse::<Label>().is_ok())
            && !last.bytes().all(|b| b.is_ascii_digit());
        let domain = || Self(text.to_ascii_lowercase().into());
        valid.then(domain).ok_or(NameError::Domain)
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A node's name anywhere in the mesh, such as `web1.east`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FullName {
    /// The node's own name.
    pub node: Label,
    /// Its region.
    pub region: Label,
}

impl FromStr for FullName {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let Target { node, region } = text.parse()?;
        let region = region.ok_or(NameError::Target)?;
        Ok(Self { node, region })
    }
}

impl fmt::Display for FullName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.node, self.region)
    }
}

/// A node's name as a user types it: `web1` or `web1.east`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The node's own name.
    pub node: Label,
    /// `None` is the region of whoever asks.
    pub region: Option<Label>,
}

impl Target {
    /// Its full name, for a node of the region `home`.
    pub fn seen_from(self, home: &Label) -> FullName {
        let region = self.region.unwrap_or_else(|| home.clone());
        FullName { node: self.node, region }
    }
}

impl FromStr for Target {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let (node, region) = match text.split_once('.') {
            Some((_, rest)) if rest.contains('.') => return Err(NameError::Target),
            Some((node, region)) => (node, Some(region.parse()?)),
            None => (text, None),
        };
        Ok(Self { node: node.parse()?, region })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.region {
            Some(region) => write!(f, "{}.{region}", self.node),
            None => self.node.fmt(f),
        }
    }
}

serde_as_text!(Label, Domain, FullName, Target);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_host_name_gives_a_valid_label() {
        let long = "a".repeat(62) + "-bcdefgh";
        let cases = [
            ("Web-01.lan", "web-01"),
            ("db_1", "db-1"),
            ("1234", "1234"),
            (&long, &long[..62]),
            ("büro-pc", "b-ro-pc"),
            ("服务器", "node"),
            ("", "node"),
        ];
        for (host, expected) in cases {
            assert_eq!(Ok(Label::from_host_name(host)), expected.parse());
        }
    }

    #[test]
    fn a_suffix_fits_on_the_longest_label() {
        let label = Label::from_host_name(&"a".repeat(70)).with_suffix(KeyId([0xab; 20]), 4);
        assert_eq!(label.as_str(), "a".repeat(58) + "-abab");
    }

    #[test]
    fn explicit_names_follow_the_rule() {
        for bad in ["", "-a", "a-", "a_b", "a.b", "ü", &"a".repeat(64)] {
            assert_eq!(bad.parse::<Label>(), Err(NameError::Label), "{bad}");
        }
        assert_eq!("WEB1.East".parse::<FullName>().unwrap().to_string(), "web1.east");
        assert_eq!("mesh.1".parse::<Domain>(), Err(NameError::Domain));
    }
}
