//! The further names and addresses that a certificate may have.

use std::{fmt, net::IpAddr, str::FromStr, sync::Arc};

use ipnet::IpNet;

use super::{Label, serde_as_text};

const MAX_LEN: usize = 253;

/// Text that is not the kind of name that was expected.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HostNameError {
    /// Not a DNS name.
    #[error(
        "a DNS name is labels of letters (a-z), digits and hyphens, joined by dots, and does not end in a number; it may start with `*.`, and an address goes after --ip"
    )]
    Name,
    /// Neither a suffix nor a range.
    #[error(
        "write a DNS suffix such as example.com, or addresses such as 10.0.0.5, 10.0.0.0/24 or fd00::/64"
    )]
    Pattern,
    /// It is one address inside this range.
    #[error("that is neither one address nor a whole range; leave out the prefix, or write {0}")]
    InsideRange(IpNet),
    /// Not a local user.
    #[error(
        "a user is a number, or up to 64 letters, digits and `_.-@$` that do not start with a hyphen"
    )]
    User,
}

/// A DNS name in lower case, with no dot at the end. It may start with `*.`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostName(Arc<str>);

/// What stands before `suffix` in `name`: nothing if they are the same, and `None` if it is not under that.
pub(crate) fn under<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    name.strip_suffix(suffix)
        .and_then(|rest| if rest.is_empty() { Some(rest) } else { rest.strip_suffix('.') })
}

impl HostName {
    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether a certificate with this name is good for that one.
    pub fn matches(&self, other: &Self) -> bool {
        self == other
            || self
                .0
                .strip_prefix("*.")
                .is_some_and(|rest| other.0.split_once('.').is_some_and(|(_, it)| it == rest))
    }

    /// Its last label before `suffix`.
    pub(crate) fn label_under(&self, suffix: &str) -> Option<&str> {
        under(&self.0, suffix)?.rsplit('.').next()
    }
}

impl FromStr for HostName {
    type Err = HostNameError;

    fn from_str(text: &str) -> Result<Self, HostNameError> {
        let text = text.strip_suffix('.').unwrap_or(text);
        let labels = || text.strip_prefix("*.").unwrap_or(text).rsplit('.');
        let is_valid = text.len() <= MAX_LEN
            && labels().all(|it| it.parse::<Label>().is_ok())
            && labels().take(1).all(|it| !it.bytes().all(|b| b.is_ascii_digit()));
        is_valid.then(|| Self(text.to_ascii_lowercase().into())).ok_or(HostNameError::Name)
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// What `names allow` and `names grant` take.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pattern {
    /// This name, and every name under it.
    Suffix(HostName),
    /// These addresses.
    Range(IpNet),
}

impl Pattern {
    /// Whether it has this DNS name.
    pub fn has_name(&self, name: &str) -> bool {
        matches!(self, Self::Suffix(suffix) if under(name, suffix.as_str()).is_some())
    }

    /// Whether it has this address.
    pub fn has_address(&self, ip: IpAddr) -> bool {
        matches!(self, Self::Range(range) if range.contains(&ip))
    }

    /// Whether it has any name under `domain`.
    pub(crate) fn overlaps(&self, domain: &str) -> bool {
        self.has_name(domain)
            || matches!(self, Self::Suffix(suffix) if under(suffix.as_str(), domain).is_some())
    }

    /// Whether `others` have all that it has.
    pub(crate) fn is_within(&self, others: &[Self]) -> bool {
        others.iter().any(|other| match (self, other) {
            (Self::Suffix(own), _) => other.has_name(own.as_str()),
            (Self::Range(own), Self::Range(other)) => other.contains(own),
            (Self::Range(_), Self::Suffix(_)) => false,
        })
    }
}

impl FromStr for Pattern {
    type Err = HostNameError;

    fn from_str(text: &str) -> Result<Self, HostNameError> {
        match text
            .parse()
            .or_else(|_| text.parse::<IpAddr>().map(|ip| IpNet::from(ip.to_canonical())))
        {
            Ok(range) if range != range.trunc() => Err(HostNameError::InsideRange(range.trunc())),
            // Such an address stands for "none" in a certificate.
            Ok(range) if range == IpNet::from(range.addr()) && range.addr().is_unspecified() => {
                Err(HostNameError::Pattern)
            }
            Ok(range) => Ok(Self::Range(range)),
            Err(_) => {
                let suffix = text.strip_prefix("*.").or(text.strip_prefix('.')).unwrap_or(text);
                suffix
                    .parse()
                    .ok()
                    .filter(|_| !suffix.starts_with('*'))
                    .map(Self::Suffix)
                    .ok_or(HostNameError::Pattern)
            }
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Suffix(suffix) => suffix.fmt(f),
            Self::Range(range) => range.fmt(f),
        }
    }
}

/// A user of a member's machine, by name or number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalUser(Arc<str>);

impl LocalUser {
    /// The name or number.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for LocalUser {
    type Err = HostNameError;

    fn from_str(text: &str) -> Result<Self, HostNameError> {
        let is_valid = (1..=64).contains(&text.len())
            && !text.starts_with('-')
            && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-@$".contains(&b));
        is_valid.then(|| Self(text.into())).ok_or(HostNameError::User)
    }
}

impl fmt::Display for LocalUser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(HostName, Pattern, LocalUser);

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Pattern {
        text.parse().unwrap()
    }

    #[test]
    fn a_suffix_ends_at_a_dot() {
        for spelling in ["Example.com", "example.com.", ".example.com", "*.example.com"] {
            assert_eq!(pattern(spelling).to_string(), "example.com");
        }
        let suffix = pattern("example.com");
        assert!(suffix.has_name("example.com") && suffix.has_name("a.b.example.com"));
        assert!(!suffix.has_name("badexample.com") && !suffix.has_name("com"));
        assert!(
            suffix.overlaps("com")
                && suffix.overlaps("mesh.example.com")
                && !suffix.overlaps("ample.com")
        );
    }

    #[test]
    fn what_is_ambiguous_or_no_name_is_refused() {
        for text in [
            "",
            ".",
            "*",
            "*.*.a",
            "a..b",
            "a_b",
            "10.0.0",
            "10.0.0.5/24",
            "0.0.0.0",
            "::",
            "a b",
            "bücher.de",
        ] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
        assert!(pattern("10.0.0.5").is_within(&[pattern("10.0.0.0/24")]));
        assert!(!pattern("10.0.0.0/23").is_within(&[pattern("10.0.0.0/24"), pattern("a")]));
    }

    #[test]
    fn a_wildcard_stands_for_one_label() {
        let matches =
            |name: &str| "*.a.b".parse::<HostName>().unwrap().matches(&name.parse().unwrap());
        assert!(matches("x.a.b") && !matches("a.b") && !matches("y.x.a.b"));
    }
}
