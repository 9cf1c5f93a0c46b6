//! The name constraints of every kind of CA, written and read back.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use rcgen::CustomExtension;
use x509_parser::extensions::{GeneralName, ParsedExtension, X509Extension};
use yasna::{DERWriter, Tag, models::ObjectIdentifier};

use crate::identity::{Domain, Label, Pattern};

const NAME_CONSTRAINTS: &[u64] = &[2, 5, 29, 30];
const ORGANIZATION: &[u64] = &[2, 5, 4, 10];
const UNIT: &[u64] = &[2, 5, 4, 11];

/// A family with no range gets an address that nobody has. GnuTLS would leave it open otherwise,
/// and excluding it crashes Java.
const NOWHERE: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::UNSPECIFIED), IpAddr::V6(Ipv6Addr::UNSPECIFIED)];

/// Which kinds of name are bound.
#[derive(Clone, Copy)]
pub(super) enum Bound<'a> {
    DnsNames,
    /// As much as rustls takes.
    DnsNamesAndAddresses,
    /// Also SPIFFE ids and subjects, to those of this region.
    All(&'a Domain, &'a Label),
}

#[derive(Clone, Copy)]
pub(super) struct Constraints<'a> {
    pub bound: Bound<'a>,
    pub own_name: &'a str,
    pub patterns: &'a [Pattern],
}

impl<'a> Constraints<'a> {
    pub fn only(own_name: &'a str) -> Self {
        Self { bound: Bound::DnsNames, own_name, patterns: &[] }
    }

    /// Not critical, against RFC 5280: Go would refuse every leaf under a subject's constraint,
    /// and mbedTLS every handshake.
    pub fn extension(&self) -> CustomExtension {
        CustomExtension::from_oid_content(NAME_CONSTRAINTS, self.encode())
    }

    pub fn encode(&self) -> Vec<u8> {
        let (mut names, mut ranges) = (vec![self.own_name], Vec::new());
        for pattern in self.patterns {
            match pattern {
                Pattern::Suffix(suffix) => names.push(suffix.as_str()),
                Pattern::Range(range) => ranges.push(*range),
            }
        }
        for nowhere in NOWHERE {
            if ranges.iter().all(|it| it.addr().is_ipv4() != nowhere.is_ipv4()) {
                ranges.push(nowhere.into());
            }
        }
        let text = |tag, text: &str| {
            subtree(|it| {
                it.write_tagged_implicit(Tag::context(tag), |it| it.write_ia5_string(text))
            })
        };
        let range = |range: &IpNet| {
            let bytes = [range.addr(), range.netmask()].map(octets).concat();
            subtree(|it| it.write_tagged_implicit(Tag::context(7), |it| it.write_bytes(&bytes)))
        };
        let mut subtrees: Vec<_> = names.into_iter().map(|name| text(2, name)).collect();
        subtrees
            .extend(ranges.iter().filter(|_| !matches!(self.bound, Bound::DnsNames)).map(range));
        if let Bound::All(domain, region) = self.bound {
            subtrees.push(text(6, self.own_name));
            subtrees.push(subtree(|it| {
                it.write_tagged(Tag::context(4), |it| write_subject(it, domain, region))
            }));
        }
        let permitted = |it: DERWriter| {
            it.write_sequence(|list| subtrees.iter().for_each(|der| list.next().write_der(der)))
        };
        yasna::construct_der(|it| {
            it.write_sequence(|it| it.next().write_tagged_implicit(Tag::context(0), permitted))
        })
    }
}

fn subtree(name: impl FnOnce(DERWriter)) -> Vec<u8> {
    yasna::construct_der(|it| it.write_sequence(|it| name(it.next())))
}

fn write_subject(out: DERWriter, domain: &Domain, region: &Label) {
    out.write_sequence(|parts| {
        for (kind, value) in [(ORGANIZATION, domain.as_str()), (UNIT, region.as_str())] {
            parts.next().write_set(|part| {
                part.next().write_sequence(|pair| {
                    pair.next().write_oid(&ObjectIdentifier::from_slice(kind));
                    pair.next().write_utf8_string(value);
                })
            });
        }
    });
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

pub(super) fn address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

/// An address, then its mask.
pub(super) fn range(bytes: &[u8]) -> Option<IpNet> {
    let (ip, mask) = bytes.split_at(bytes.len() / 2);
    IpNet::with_netmask(address(ip)?, address(mask)?).ok()
}

/// What the extension permits besides `own_name`, if it is exactly what meshjoin writes for that.
pub(super) fn read(
    extension: &X509Extension,
    bound: Bound,
    own_name: &str,
) -> Option<Vec<Pattern>> {
    let ParsedExtension::NameConstraints(parsed) = extension.parsed_extension() else {
        return None;
    };
    let pattern = |name: &GeneralName| match name {
        GeneralName::DNSName(name) => name.parse().ok(),
        GeneralName::IPAddress(bytes) => range(bytes)?.to_string().parse().ok(),
        _ => None,
    };
    let patterns: Vec<_> = parsed
        .permitted_subtrees
        .iter()
        .flatten()
        .skip(1)
        .filter_map(|it| pattern(&it.base))
        .collect();
    (Constraints { bound, own_name, patterns: &patterns }.encode() == extension.value)
        .then_some(patterns)
}
