//! Who a certificate speaks for, and the names that say so.

use std::{fmt, net::IpAddr};

use data_encoding::HEXLOWER;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Domain, FullName, Label, Text};

/// The capacity in which a node holds a certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    /// A member of a region.
    Agent,
    /// A controller of its own region.
    Controller,
    /// A controller of the named region, as a member of the global that issued the certificate.
    Region(Label),
    /// A service of a region, on whichever member.
    Service,
}

/// The verified identity of a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The capacity in which it holds its certificate.
    pub holder: Holder,
    /// The node's own name.
    pub name: Label,
    /// The region that vouches for it.
    pub region: Label,
    /// The DNS suffix of the mesh.
    pub domain: Domain,
}

impl Identity {
    /// Such as `web1.east`.
    pub fn full_name(&self) -> FullName {
        FullName { node: self.name.clone(), region: self.region.clone() }
    }

    /// The subject's CN, such as `web1.east`. One that would be over 64 characters starts with a hash.
    pub fn common_name(&self) -> String {
        const MAX_LEN: usize = 64;
        let whole = format!("{}.{}", self.name, self.unit());
        if whole.len() <= MAX_LEN {
            return whole;
        }
        // No name has an underscore, so nobody can ask for one that looks like this.
        let end = format!("_{}.{}", HEXLOWER.encode(&Sha256::digest(&whole)[..12]), self.unit());
        self.name
            .as_str()
            .chars()
            .take(MAX_LEN.saturating_sub(end.len()))
            .chain(end.chars())
            .take(MAX_LEN)
            .collect()
    }

    /// The part of the DNS name between node and domain.
    pub fn unit(&self) -> String {
        match &self.holder {
            Holder::Region(member) => format!("{member}.{}", self.region),
            Holder::Agent | Holder::Controller | Holder::Service => self.region.to_string(),
        }
    }

    /// Such as `web1.east.mesh.internal`.
    pub fn dns_name(&self) -> String {
        format!("{}.{}.{}", self.name, self.unit(), self.domain)
    }

    /// Such as `spiffe://east.mesh.internal/agent/web1`.
    pub fn spiffe_id(&self) -> String {
        let Self { name, region, domain, .. } = self;
        match &self.holder {
            Holder::Agent => format!("spiffe://{region}.{domain}/agent/{name}"),
            Holder::Controller => format!("spiffe://{region}.{domain}/controller/{name}"),
            Holder::Service => format!("spiffe://{region}.{domain}/service/{name}"),
            Holder::Region(member) => format!("spiffe://{region}.{domain}/region/{member}/{name}"),
        }
    }

    /// The one identity whose DNS name and SPIFFE id are exactly these.
    pub fn from_names(dns_name: &str, spiffe_id: &str, domain: Domain) -> Option<Self> {
        let local = dns_name.strip_suffix(domain.as_str())?.strip_suffix('.')?;
        let labels: Result<Vec<Label>, _> = local.split('.').map(str::parse).collect();
        let (name, region, holders) = match labels.ok()?.as_slice() {
            [name, region] => (
                name.clone(),
                region.clone(),
                vec![Holder::Agent, Holder::Controller, Holder::Service],
            ),
            [name, member, region] => {
                (name.clone(), region.clone(), vec![Holder::Region(member.clone())])
            }
            _ => return None,
        };
        let identity = |holder| Self {
            holder,
            name: name.clone(),
            region: region.clone(),
            domain: domain.clone(),
        };
        let mut candidates = holders.into_iter().map(identity);
        candidates.find(|it| it.dns_name() == dns_name && it.spiffe_id() == spiffe_id)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.dns_name())
    }
}

/// A name that a roster says a parent's certificate must have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "value", rename_all = "lowercase")]
pub enum ExpectedIdentity {
    /// This DNS name.
    Dns(Text),
    /// This IP address.
    Ip(IpAddr),
    /// This SPIFFE id.
    Spiffe(Text),
}

impl ExpectedIdentity {
    /// Checks a verified certificate's names. The error holds what it has of this kind.
    pub fn check(&self, identity: &Identity, addresses: &[IpAddr]) -> Result<(), String> {
        let (expected, found) = match self {
            Self::Dns(name) => {
                (name.as_str().trim_end_matches('.').into(), vec![identity.dns_name()])
            }
            Self::Spiffe(id) => (id.to_string(), vec![identity.spiffe_id()]),
            Self::Ip(ip) => {
                (ip.to_canonical().to_string(), addresses.iter().map(IpAddr::to_string).collect())
            }
        };
        if found.iter().any(|name| name.eq_ignore_ascii_case(&expected)) {
            Ok(())
        } else if found.is_empty() {
            Err("none".into())
        } else {
            Err(found.join(", "))
        }
    }
}

impl fmt::Display for ExpectedIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(name) => write!(f, "dns {name}"),
            Self::Ip(ip) => write!(f, "ip {ip}"),
            Self::Spiffe(id) => write!(f, "spiffe {id}"),
        }
    }
}
