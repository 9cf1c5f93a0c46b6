//! The part of a statement that says which names a region signs besides its members' own.

use std::{net::IpAddr, time::Duration};

use crate::identity::{HostName, KeyId, Label, Labels, LocalUser, Pattern, Time};

/// Of services, by one member. It bounds the serials that a revocation lists.
pub const MAX_HELD: usize = 64;
/// Of suffixes and ranges, for one region. They are all in each of its CA certificates.
pub const MAX_PATTERNS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Naming {
    pub services: Vec<Service>,
    pub permits: Vec<Permit>,
    /// What is dated up to this time, and is not listed, was ended.
    pub ended_until: Time,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub name: Label,
    /// Later than that of each earlier version.
    pub since: Time,
    /// `None` once it is deleted.
    pub terms: Option<ServiceTerms>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServiceTerms {
    pub holders: Vec<ServiceHolder>,
    pub dns: Vec<HostName>,
    pub ips: Vec<IpAddr>,
    pub user: Option<LocalUser>,
    pub lifetime_s: Option<u64>,
    /// If there are any, each agent that has them all holds it.
    pub labels: Labels,
    /// Those of the `holders` that hold it only for that.
    pub selected: Vec<KeyId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ServiceHolder {
    pub name: Label,
    /// An agent holds it by its key, so that no later holder of the name does. `None` for a controller.
    pub id: Option<KeyId>,
}

/// `names allow` if it is for the statement's own region, and otherwise `names grant`.
#[derive(Clone, Debug, PartialEq)]
pub struct Permit {
    /// Of the region that it is for.
    pub root: KeyId,
    pub pattern: Pattern,
    pub since: Time,
    pub is_ended: bool,
}

impl Naming {
    pub fn services(&self) -> impl Iterator<Item = (&Service, &ServiceTerms)> {
        self.services.iter().filter_map(|it| Some((it, it.terms.as_ref()?)))
    }

    pub fn service(&self, name: &Label) -> Option<&ServiceTerms> {
        self.services().find(|(it, _)| it.name == *name).map(|(_, terms)| terms)
    }

    pub fn held_by<'a>(&'a self, holder: &ServiceHolder) -> Vec<(&'a Service, &'a ServiceTerms)> {
        self.services()
            .filter(|(_, terms)| terms.holders.iter().any(|it| it.is_same(holder)))
            .take(MAX_HELD)
            .collect()
    }

    /// In order, for the regions whose root passes the test.
    pub fn patterns(&self, is_for: impl Fn(KeyId) -> bool) -> Vec<Pattern> {
        let live = self.permits.iter().filter(|it| !it.is_ended && is_for(it.root));
        let mut patterns: Vec<_> = live.map(|it| it.pattern.clone()).collect();
        patterns.sort();
        patterns.dedup();
        patterns
    }

    pub fn patterns_of(&self, root: KeyId) -> Vec<Pattern> {
        self.patterns(|it| it == root)
    }
}

impl ServiceTerms {
    pub fn lifetime(&self) -> Option<Duration> {
        self.lifetime_s.map(Duration::from_secs)
    }

    /// Its further names and addresses that are neither under `own_name` nor among these patterns.
    pub fn beyond(&self, own_name: &str, patterns: &[Pattern]) -> Vec<String> {
        let names = self.dns.iter().filter(|name| {
            name.label_under(own_name).is_none()
                && !patterns.iter().any(|it| it.has_name(name.as_str()))
        });
        let ips = self.ips.iter().filter(|ip| !patterns.iter().any(|it| it.has_address(**ip)));
        names.map(ToString::to_string).chain(ips.map(ToString::to_string)).collect()
    }
}

impl ServiceHolder {
    pub fn is_same(&self, other: &Self) -> bool {
        self.id == other.id && (self.id.is_some() || self.name == other.name)
    }
}
