//! Where a name of the mesh is. Each region answers for its own, by where its members have linked from.

use std::net::{IpAddr, SocketAddr};

use super::Inputs;
use crate::{
    identity::{HostName, HostPort, KeyId, Label, Tier},
    ledger::{LedgerError, Standing, Txn},
    trust::Bundle,
    wire::{Answer, ServiceHolder},
};

/// No mesh is this deep, so a question that has come this far is going round.
const MAX_HOPS: u8 = 16;
pub const MAX_ADDRESSES: usize = 64;

/// The name under the mesh's domain that a user means by `db`, `db.east`, or a service's further name.
pub fn full_name(bundle: &Bundle, name: &HostName) -> Option<HostName> {
    let (home, last) = (&bundle.home().statement, name.as_str().rsplit('.').next()?);
    let service = || {
        bundle
            .service_with(name)
            .map(|(region, service)| format!("{service}.{}", region.dns_name()))
    };
    let whole = match name.as_str().split('.').count() {
        _ if name.label_under(home.domain.as_str()).is_some() => name.to_string(),
        2.. if last.parse().is_ok_and(|region| bundle.get(&region).is_some()) => {
            format!("{name}.{}", home.domain)
        }
        1 => service().unwrap_or_else(|| format!("{name}.{}", home.dns_name())),
        _ => service().unwrap_or_else(|| format!("{name}.{}", home.domain)),
    };
    whole.parse().ok()
}

/// What a controller does with a question.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// Run [`look_up`].
    Here,
    /// Ask this neighbour.
    Via(Label),
    Done(Answer),
}

pub fn route(at: &Inputs, name: &HostName, hops: u8) -> Step {
    let region = name
        .label_under(at.config.ca.identity.domain.as_str())
        .and_then(|it| it.parse::<Label>().ok());
    match region.zip(at.state.bundle.as_ref()) {
        Some((region, _)) if region == *at.config.region() => Step::Here,
        Some((region, bundle))
            if hops < MAX_HOPS
                && let Some(route) = bundle.routes().remove(&region) =>
        {
            Step::Via(route.via)
        }
        _ => Step::Done(Answer::NoSuchName),
    }
}

/// `link` says where a member is linked to this controller from.
pub fn look_up(
    txn: &mut Txn,
    at: &Inputs,
    name: &HostName,
    is_shared: bool,
    link: impl Fn(KeyId) -> Option<SocketAddr>,
) -> Result<Answer, LedgerError> {
    let authority = txn.authority()?;
    let own_name = authority.statement().dns_name();
    let Some(label) = name.label_under(&own_name).and_then(|it| it.parse::<Label>().ok()) else {
        return Ok(if name.as_str() == own_name {
            Answer::Addresses(Vec::new())
        } else {
            Answer::NoSuchName
        });
    };
    let is_plain = name.as_str().len() == label.as_str().len() + 1 + own_name.len();
    let service = super::services::owner_of(&authority, &label)
        .and_then(|owner| Some((owner, authority.facts().naming.service(owner)?)));
    let holders = match service {
        Some((owner, it))
            if (is_plain && *owner == label) || it.dns.iter().any(|it| it.matches(name)) =>
        {
            it.holders.clone()
        }
        // A resolver takes "no such name" for all that is below it too.
        Some((_, it)) if it.dns.iter().any(|it| it.label_under(name.as_str()).is_some()) => {
            Vec::new()
        }
        None if is_plain && txn.controller(&label).is_some() => {
            vec![ServiceHolder { name: label, id: None }]
        }
        None if is_plain
            && let Some(row) = txn
                .holder_of(&label)?
                .filter(|it| it.tier == Tier::Agent && it.standing == Standing::Approved) =>
        {
            vec![ServiceHolder { name: label, id: Some(row.id) }]
        }
        _ => return Ok(Answer::NoSuchName),
    };
    let mut addresses = Vec::new();
    for ServiceHolder { name, id } in holders {
        let Some(id) = id else {
            addresses.extend(of_controller(at, &name));
            continue;
        };
        let source = match link(id) {
            None if is_shared => {
                txn.link_elsewhere(at.config.name(), id)?.and_then(|it| it.as_str().parse().ok())
            }
            source => source,
        };
        match source
            .map(|it| it.ip().to_canonical())
            .filter(|_| !authority.statement().has_revoked(id))
        {
            // It is on the controller's machine.
            Some(ip) if ip.is_loopback() && !at.config.listener.ip().is_loopback() => {
                addresses.extend(of_controller(at, at.config.name()))
            }
            Some(IpAddr::V6(ip)) if ip.is_unicast_link_local() => {}
            ip => addresses.extend(ip),
        }
    }
    addresses.sort();
    addresses.dedup();
    addresses.truncate(MAX_ADDRESSES);
    Ok(Answer::Addresses(addresses))
}

fn of_controller(at: &Inputs, name: &Label) -> Vec<IpAddr> {
    let ips =
        |addresses: &[HostPort]| addresses.iter().filter_map(HostPort::ip).collect::<Vec<_>>();
    if name != at.config.name() {
        return at
            .state
            .replicas()
            .iter()
            .filter(|it| it.name == *name)
            .flat_map(|it| ips(&it.addresses))
            .collect();
    }
    let (advertised, own) = (ips(&at.config.advertised), at.config.ca.addresses.iter().copied());
    let outside: Vec<_> = own.clone().filter(|it| !it.is_loopback()).collect();
    [advertised, outside].into_iter().find(|it| !it.is_empty()).unwrap_or_else(|| own.collect())
}
