//! Making, changing and deleting services. Each is in the region's statement, so it outlasts a restore.

mod selection;

use std::{net::IpAddr, time::Duration};

pub(super) use selection::{check_room_for, follow_labels};
use serde::{Deserialize, Serialize};

use super::{Inputs, NamingError, OperatorError, members, names, service_leaves};
use crate::{
    identity::{Holder, HostName, Identity, Label, Labels, LocalUser, Tier, Time},
    ledger::{AuditEntry, AuditEvent, Decision, LedgerError, Standing, Txn},
    trust::{Authority, Statement},
    wire::{MAX_HELD, Permit, Service, ServiceHolder, ServiceTerms},
};

const MAX_SERVICES: usize = 1000;
const MAX_HOLDERS: usize = 256;
/// Of DNS names, and of addresses.
const MAX_NAMES: usize = 16;

const SHORTEST_LIFETIME: Duration = Duration::from_secs(5);

/// What `service create` and `service update` set. Whatever is `None` stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ServiceRequest {
    /// The agents and controllers that hold it.
    pub on: Option<Vec<Label>>,
    /// Further ones.
    pub add: Vec<Label>,
    /// Those that no longer do.
    pub remove: Vec<Label>,
    /// If there are any, it is also held by each agent for as long as that has them all.
    pub labels: Option<Labels>,
    /// Its further DNS names.
    pub dns: Option<Vec<HostName>>,
    /// Its addresses.
    pub ips: Option<Vec<IpAddr>>,
    /// Who owns its key on each machine.
    pub user: Option<LocalUser>,
    /// Whether that is the node's own user again.
    pub clear_user: bool,
    /// How long its certificates last.
    pub lifetime: Option<Duration>,
    /// Whether that is `certificate_lifetime` again.
    pub clear_lifetime: bool,
}

/// One line of `service list`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ServiceInfo {
    /// Its name in the region.
    pub name: Label,
    /// Such as `db.east.mesh.internal`.
    pub dns_name: String,
    /// Such as `spiffe://east.mesh.internal/service/db`.
    pub spiffe_id: String,
    /// The members that hold it. A revoked one no longer does.
    pub on: Vec<Label>,
    /// The labels by which agents hold it.
    pub labels: Labels,
    /// Its further DNS names.
    pub dns: Vec<HostName>,
    /// Its addresses.
    pub ips: Vec<IpAddr>,
    /// Who owns its key on each machine.
    pub user: Option<LocalUser>,
    /// How long its certificates last, if not `certificate_lifetime`.
    pub lifetime_seconds: Option<u64>,
    /// Its names that the global has not granted. With any, other regions refuse its certificate whole.
    pub not_granted: Vec<String>,
    /// Its names that the organisation's chain does not permit. With any, whoever trusts only that CA refuses it.
    pub not_endorsed: Vec<String>,
}

/// The labels under the region's DNS name that are a service's.
fn labels<'a>(
    name: &'a Label,
    terms: &'a ServiceTerms,
    own_name: &'a str,
) -> impl Iterator<Item = &'a str> {
    terms.dns.iter().filter_map(move |it| it.label_under(own_name)).chain([name.as_str()])
}

/// The service that has this label, as its name or in a further one.
pub(super) fn owner_of<'a>(authority: &'a Authority, label: &Label) -> Option<&'a Label> {
    let (mut services, own_name) =
        (authority.facts().naming.services(), authority.statement().dns_name());
    services
        .find(|(it, terms)| labels(&it.name, terms, &own_name).any(|it| it == label.as_str()))
        .map(|(it, _)| &it.name)
}

/// What a request would make of a service, without changing anything.
pub fn plan(
    txn: &mut Txn,
    at: &Inputs,
    name: &Label,
    request: &ServiceRequest,
    is_new: bool,
) -> Decision<ServiceTerms, OperatorError> {
    check!(names::check_has_ca(at));
    let authority = txn.authority()?;
    let naming = &authority.facts().naming;
    let before = check!(match (naming.service(name), is_new) {
        (Some(_), true) => Err(NamingError::ServiceExists(name.clone())),
        (None, false) => Err(NamingError::NoService(name.clone())),
        (None, true) if naming.services().count() >= MAX_SERVICES =>
            Err(NamingError::TooMany(MAX_SERVICES, "services in a region")),
        (before, _) => Ok(before.cloned().unwrap_or_default()),
    });
    let own =
        Identity { holder: Holder::Service, name: name.clone(), ..at.config.ca.identity.clone() }
            .dns_name();
    let ServiceRequest { dns, ips, user, clear_user, lifetime, clear_lifetime, .. } =
        request.clone();
    let mut terms = ServiceTerms {
        holders: check!(holders(txn, &before, request)?),
        labels: request.labels.clone().unwrap_or(before.labels.clone()),
        selected: Vec::new(),
        dns: distinct(
            dns.unwrap_or(before.dns.clone()).into_iter().filter(|it| it.as_str() != own),
        ),
        ips: distinct(ips.unwrap_or(before.ips.clone()).iter().map(IpAddr::to_canonical)),
        user: user.or(before.user.clone().filter(|_| !clear_user)),
        lifetime_s: lifetime
            .map(|it| it.as_secs())
            .or(before.lifetime_s.filter(|_| !clear_lifetime)),
    };
    check!(selection::fill(txn, &mut terms, &before, request)?);
    check!(check_limits(&authority, at, name, &terms));
    for label in
        labels(name, &terms, &authority.statement().dns_name()).filter_map(|it| it.parse().ok())
    {
        let is_taken = owner_of(&authority, &label).is_some_and(|it| it != name)
            || txn.controller(&label).is_some()
            || authority.introduction(&label).is_some();
        if is_taken || txn.holder_of(&label)?.is_some() {
            return Ok(Err(NamingError::NameTaken(label).into()));
        }
    }
    Ok(Ok(terms))
}

fn distinct<T: Ord + Clone>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = std::collections::BTreeSet::new();
    items.filter(|it| seen.insert(it.clone())).collect()
}

/// Those of a service's holders that are not revoked, under the names that they have now.
fn live_holders(txn: &mut Txn, terms: &ServiceTerms) -> Result<Vec<ServiceHolder>, LedgerError> {
    let mut live = Vec::new();
    for holder in &terms.holders {
        let name = match holder.id {
            Some(id) if txn.is_barred(id)? => None,
            // After a loss, it may have yet to return.
            Some(id) => Some(txn.member(id)?.map_or(holder.name.clone(), |it| it.name)),
            None => Some(holder.name.clone()),
        };
        live.extend(name.map(|name| ServiceHolder { name, id: holder.id }));
    }
    Ok(live)
}

fn holders(
    txn: &mut Txn,
    before: &ServiceTerms,
    request: &ServiceRequest,
) -> Decision<Vec<ServiceHolder>, OperatorError> {
    let mut holders = if request.on.is_some() { Vec::new() } else { live_holders(txn, before)? };
    let is_selected =
        |it: &mut ServiceHolder| it.id.is_some_and(|id| before.selected.contains(&id));
    let selected: Vec<_> = holders.extract_if(.., is_selected).collect();
    for name in distinct(request.remove.iter()) {
        if selected.iter().any(|it| it.name == *name) {
            return Ok(Err(NamingError::HeldByLabel(name.clone()).into()));
        }
        check!(
            holders
                .iter()
                .find(|it| it.name == *name)
                .ok_or_else(|| NamingError::NotHolder(name.clone()))
        );
        holders.retain(|it| it.name != *name);
    }
    for name in request.on.iter().flatten().chain(&request.add) {
        let id = check!(match txn.holder_of(name)? {
            None if txn.controller(name).is_some() => Ok(None),
            None => Err(OperatorError::NoMember(name.clone())),
            Some(row) if row.tier != Tier::Agent => Err(NamingError::IsRegion(name.clone()).into()),
            Some(row) if row.standing != Standing::Approved =>
                Err(NamingError::NotApproved(name.clone()).into()),
            Some(row) => Ok(Some(row.id)),
        });
        holders.retain(|it| it.name != *name);
        holders.push(ServiceHolder { name: name.clone(), id });
        if holders.len() > MAX_HOLDERS {
            return Ok(Err(NamingError::TooMany(MAX_HOLDERS, "members for a service").into()));
        }
    }
    Ok(Ok(holders))
}

fn check_limits(
    authority: &Authority,
    at: &Inputs,
    name: &Label,
    terms: &ServiceTerms,
) -> Result<(), NamingError> {
    let (statement, longest) = (authority.statement(), at.config.ca.ca_lifetime / 4);
    let (own_name, others) = (statement.dns_name(), || {
        authority.facts().naming.services().filter(|(it, _)| it.name != *name)
    });
    let is_foreign = |it: &&HostName| {
        it.label_under(statement.domain.as_str()).is_some()
            && it.label_under(&own_name).is_none_or(|label| label.parse::<Label>().is_err())
    };
    let is_full = |holder: &ServiceHolder| {
        others().filter(|(_, it)| it.holders.iter().any(|other| other.is_same(holder))).count()
            >= MAX_HELD
    };
    if terms.dns.len().max(terms.ips.len()) > MAX_NAMES {
        Err(NamingError::TooMany(
            MAX_NAMES,
            "further DNS names for a service, and as many addresses",
        ))
    } else if let Some(name) = terms.dns.iter().find(is_foreign) {
        Err(NamingError::NotOwnName(name.clone(), own_name))
    } else if let Some(name) = terms.beyond(&own_name, &authority.allowed()).into_iter().next() {
        Err(NamingError::NotAllowed(name))
    } else if terms.lifetime().is_some_and(|it| !(SHORTEST_LIFETIME..=longest).contains(&it)) {
        Err(NamingError::Lifetime(longest))
    } else if terms.holders.iter().any(is_full) {
        Err(NamingError::TooMany(MAX_HELD, "services for a member"))
    } else {
        Ok(())
    }
}

/// `service create` if it `is_new`, and otherwise `service update`.
pub fn put(
    txn: &mut Txn,
    at: &Inputs,
    name: &Label,
    request: &ServiceRequest,
    is_new: bool,
) -> Decision<ServiceInfo, OperatorError> {
    let terms = check!(plan(txn, at, name, request, is_new)?);
    let (info, authority) = (describe(txn, at, name, &terms)?, txn.authority()?);
    // After a loss, the last version may not be the ledger's, and may have had more members or names.
    let ServiceRequest { on, labels, dns, ips, user, clear_user, .. } = request;
    if !is_new
        && (on.is_some()
            || labels.is_some()
            || dns.is_some()
            || ips.is_some()
            || user.is_some()
            || *clear_user)
        && authority.loss().is_some()
    {
        txn.authority_mut(at.now)?.drop_cas_with_unlisted_leaves(&at.config.ca, at.now)?;
    }
    if authority.facts().naming.service(name) != Some(&terms) || authority.loss().is_some() {
        replace(txn, at, authority.next_version(name, Some(terms), at.now))?;
        let selector = (!info.labels.is_empty()).then(|| format!("whoever has {}", info.labels));
        let words = selector
            .into_iter()
            .chain(info.on.iter().map(ToString::to_string))
            .collect::<Vec<_>>()
            .join(", ");
        let names = info
            .dns
            .iter()
            .map(ToString::to_string)
            .chain(info.ips.iter().map(ToString::to_string))
            .map(|it| format!("; {it}"));
        let detail = format!(
            "on {words}{}{}",
            names.collect::<String>(),
            info.user.iter().map(|it| format!("; for the user {it}")).collect::<String>()
        );
        audit(
            txn,
            if is_new { AuditEvent::ServiceCreated } else { AuditEvent::ServiceUpdated },
            name,
            &detail,
            at.now,
        )?;
    }
    Ok(Ok(info))
}

pub fn delete(txn: &mut Txn, at: &Inputs, name: &Label) -> Decision<(), OperatorError> {
    check!(names::check_has_ca(at));
    let authority = txn.authority()?;
    check!(
        authority.facts().naming.service(name).ok_or_else(|| NamingError::NoService(name.clone()))
    );
    replace(txn, at, authority.next_version(name, None, at.now))?;
    audit(txn, AuditEvent::ServiceDeleted, name, &txn.by(), at.now).map(Ok)
}

fn audit(
    txn: &mut Txn,
    event: AuditEvent,
    name: &Label,
    detail: &str,
    now: Time,
) -> Result<(), LedgerError> {
    txn.audit(&AuditEntry { name: Some(name.clone()), ..AuditEntry::new(now, event, detail) })
}

/// The holders whose leaves under `old` say more than `new` does.
fn outdated<'a>(old: &'a ServiceTerms, new: Option<&ServiceTerms>) -> Vec<&'a ServiceHolder> {
    let kept = new.filter(|it| {
        it.user == old.user
            && old.dns.iter().all(|name| it.dns.contains(name))
            && old.ips.iter().all(|ip| it.ips.contains(ip))
    });
    old.holders
        .iter()
        .filter(|old| kept.is_none_or(|it| !it.holders.iter().any(|new| new.is_same(old))))
        .collect()
}

/// A controller holds a service by its name, which the next replica may have.
pub(super) fn take_from_controller(
    txn: &mut Txn,
    at: &Inputs,
    name: &Label,
) -> Result<(), LedgerError> {
    let (authority, gone) = (txn.authority()?, ServiceHolder { name: name.clone(), id: None });
    for (service, terms) in authority.facts().naming.held_by(&gone) {
        let mut terms = terms.clone();
        terms.holders.retain(|it| *it != gone);
        txn.authority_mut(at.now)?.put_service(authority.next_version(
            &service.name,
            Some(terms),
            at.now,
        ));
    }
    Ok(())
}

/// Puts a version in the place of the last, and revokes every leaf that says more than the new one does.
fn replace(txn: &mut Txn, at: &Inputs, new: Service) -> Result<(), LedgerError> {
    let authority = txn.authority()?;
    if let Some(old) = authority.facts().naming.service(&new.name) {
        for holder in outdated(old, new.terms.as_ref()) {
            service_leaves::revoke(txn, at, &new.name, holder)?;
        }
    }
    let own_name = authority.statement().dns_name();
    for label in new
        .terms
        .iter()
        .flat_map(|it| labels(&new.name, it, &own_name))
        .filter_map(|it| it.parse().ok())
    {
        // Only in lost history can the name have a holder.
        if let Some(holder) = txn.holder_of(&label)?.filter(|it| it.root.is_none()) {
            members::take_name_from(
                txn,
                at,
                &holder,
                "its name was a service's in history that the ledger had lost",
            )?;
        }
        for lapsed in txn.lapsed_from(&label)? {
            txn.authority_mut(at.now)?.revoke_leaves(&at.config.ca, &lapsed.terms(), at.now)?;
        }
    }
    txn.authority_mut(at.now).map(|it| it.put_service(new))
}

/// Takes in the versions of services and names that the ledger has lost.
pub(super) fn merge(txn: &mut Txn, at: &Inputs, shown: &Statement) -> Result<(), LedgerError> {
    let (authority, theirs) = (txn.authority()?, &shown.facts().naming);
    let own = &authority.facts().naming;
    for (service, _) in own
        .services()
        .filter(|(it, _)| it.since <= theirs.ended_until && theirs.service(&it.name).is_none())
    {
        replace(txn, at, authority.next_version(&service.name, None, service.since))?;
    }
    // A version from after the loss has replaced one that the ledger never saw.
    let is_overtaken = |new: &Service| {
        let lost = theirs.services().find(|(it, _)| it.name == new.name && it.since < new.since);
        authority.loss().is_some_and(|it| new.since >= it.at)
            && lost.is_some_and(|(_, it)| !outdated(it, new.terms.as_ref()).is_empty())
    };
    if own.services.iter().any(is_overtaken) {
        txn.authority_mut(at.now)?.drop_cas_with_unlisted_leaves(&at.config.ca, at.now)?;
    }
    shown
        .services_for(authority.facts())
        .into_iter()
        .try_for_each(|it| replace(txn, at, it.clone()))?;
    let is_gone = |it: &&Permit| {
        !it.is_ended
            && it.since <= theirs.ended_until
            && !theirs.patterns_of(it.root).contains(&it.pattern)
    };
    for permit in own.permits.iter().filter(is_gone) {
        txn.authority_mut(at.now)?.permit(permit.root, &permit.pattern, true, permit.since);
    }
    for permit in shown.permits_for(authority.body(), authority.facts()) {
        txn.authority_mut(at.now)?.put_permit(permit.clone());
    }
    Ok(())
}

fn describe(
    txn: &mut Txn,
    at: &Inputs,
    name: &Label,
    terms: &ServiceTerms,
) -> Result<ServiceInfo, LedgerError> {
    let identity =
        Identity { holder: Holder::Service, name: name.clone(), ..at.config.ca.identity.clone() };
    let (granted, own_name) = (
        at.state.bundle.as_ref().and_then(|it| it.granted()),
        txn.authority()?.statement().dns_name(),
    );
    let endorsement = at
        .state
        .bundle
        .as_ref()
        .and_then(|it| it.top()?.facts().root.as_ref()?.endorsement.as_ref());
    Ok(ServiceInfo {
        name: name.clone(),
        dns_name: identity.dns_name(),
        spiffe_id: identity.spiffe_id(),
        on: live_holders(txn, terms)?.into_iter().map(|it| it.name).collect(),
        labels: terms.labels.clone(),
        dns: terms.dns.clone(),
        ips: terms.ips.clone(),
        user: terms.user.clone(),
        lifetime_seconds: terms.lifetime_s,
        not_endorsed: endorsement.map(|it| it.leaves_out(terms)).unwrap_or_default(),
        not_granted: granted.map(|it| terms.beyond(&own_name, &it)).unwrap_or_default(),
    })
}

pub fn list(txn: &mut Txn, at: &Inputs) -> Decision<Vec<ServiceInfo>, OperatorError> {
    check!(names::check_has_ca(at));
    let authority = txn.authority()?;
    let all =
        authority.facts().naming.services().map(|(it, terms)| describe(txn, at, &it.name, terms));
    let mut all = all.collect::<Result<Vec<_>, _>>()?;
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Ok(all))
}
