//! The leaves of services. The controller writes every field of one from its own statement.

use super::Inputs;
use crate::{
    identity::{Holder, Identity, Label, PrivateKey, Text},
    ledger::{LedgerError, ServiceLeaf, Txn},
    state::{ServiceCredential, StateChange},
    trust::{Authority, Credential, Terms, TrustError},
    wire::{Refusal, ServiceHolder, ServiceTerms},
};

/// For one service of one holder.
const MAX_LIVE: usize = 16;

/// The service, if this holder has it and may have its names.
pub(super) fn entitled<'a>(
    authority: &'a Authority,
    name: &Label,
    holder: &ServiceHolder,
) -> Result<&'a ServiceTerms, Refusal> {
    let service = authority
        .facts()
        .naming
        .service(name)
        .filter(|it| it.holders.iter().any(|it| it.is_same(holder)));
    let service = service.ok_or_else(|| {
        Refusal::Invalid(Text::new(format_args!("it does not hold the service {name}")))
    })?;
    // Lost history can have removed a name that a later service has.
    match service.beyond(&authority.statement().dns_name(), &authority.allowed()).first() {
        Some(name) => {
            Err(Refusal::Invalid(Text::new(super::NamingError::NotAllowed(name.clone()))))
        }
        None => Ok(service),
    }
}

/// Notes the terms of a holder's next leaf among its `leaves`. With many that are live it gets the
/// last again, which bounds the serials that a revocation must list.
pub(super) fn add(
    leaves: &mut Vec<ServiceLeaf>,
    (name, service): (&Label, &ServiceTerms),
    authority: &Authority,
    at: &Inputs,
) -> Option<Terms> {
    let terms = authority
        .terms_for(service.lifetime().unwrap_or(at.config.ca.certificate_lifetime), at.now)?;
    leaves.retain(|it| it.terms.not_after >= authority.horizon());
    let is_live = |it: &&ServiceLeaf| {
        it.service == *name && it.terms.ca == terms.ca && it.terms.not_after > at.now
    };
    if leaves.iter().filter(is_live).count() >= MAX_LIVE {
        return leaves
            .iter()
            .rfind(is_live)
            .map(|it| it.terms)
            .filter(|it| !authority.statement().lists_serial(it.serial));
    }
    leaves.push(ServiceLeaf { service: name.clone(), terms });
    Some(terms)
}

/// Lists every leaf that a holder has had for a service.
pub(super) fn revoke(
    txn: &mut Txn,
    at: &Inputs,
    service: &Label,
    holder: &ServiceHolder,
) -> Result<(), LedgerError> {
    let take = |leaves: &mut Vec<ServiceLeaf>| {
        leaves.extract_if(.., |it| it.service == *service).map(|it| it.terms).collect()
    };
    let mut leaves = Vec::new();
    if let Some(before) = holder.id.map(|id| txn.member(id)).transpose()?.flatten() {
        let mut row = before.clone();
        leaves = take(&mut row.notes.service_leaves);
        txn.put_member(Some(&before), &row)?;
    } else if let Some(mut row) =
        txn.controller(&holder.name).filter(|_| holder.id.is_none()).cloned()
    {
        leaves = take(&mut row.service_leaves);
        txn.put_controller(&holder.name, Some(row))?;
    }
    let authority = txn.authority_mut(at.now)?;
    authority.drop_cas_with_unlisted_leaves(&at.config.ca, at.now)?;
    Ok(authority.revoke_leaves(&at.config.ca, &leaves, at.now)?)
}

fn own(at: &Inputs) -> ServiceHolder {
    ServiceHolder { name: at.config.name().clone(), id: None }
}

/// Whether [`renew_own`] has anything to do.
pub fn is_own_due(authority: &Authority, at: &Inputs) -> bool {
    let (statement, holder) = (authority.statement(), own(at));
    let mut held = statement.facts().naming.held_by(&holder).into_iter();
    held.any(|(it, _)| {
        at.state.is_service_due(it, statement, at.now)
            && entitled(authority, &it.name, &holder).is_ok()
    })
}

/// Signs the leaves that are due of the services that this controller holds itself.
pub fn renew_own(txn: &mut Txn, at: &Inputs) -> Result<Vec<StateChange>, LedgerError> {
    txn.settle()?;
    let (authority, holder, mut changes) = (txn.authority()?, own(at), Vec::new());
    let Some(mut row) = txn.controller(&holder.name).cloned() else { return Ok(changes) };
    let statement = authority.statement();
    for (service, _) in statement
        .facts()
        .naming
        .held_by(&holder)
        .into_iter()
        .filter(|(it, _)| at.state.is_service_due(it, statement, at.now))
    {
        let Ok(granted) = entitled(&authority, &service.name, &holder) else { continue };
        let Some(terms) = add(&mut row.service_leaves, (&service.name, granted), &authority, at)
        else {
            continue;
        };
        let (key, name) = (PrivateKey::generate().map_err(TrustError::from)?, service.name.clone());
        let issued = authority
            .signing(Some((key.public(), terms)), None)
            .for_service(&name, granted)
            .sign(&at.config.ca.identity)?;
        let identity = Identity { holder: Holder::Service, name, ..at.config.ca.identity.clone() };
        let credential =
            Credential::check(issued.leaf.unwrap_or_default(), key, &identity, statement)?;
        txn.advance(at.now)?;
        changes
            .push(StateChange::Service(ServiceCredential { credential, version: service.since }));
    }
    txn.put_controller(&holder.name, Some(row)).map(|()| changes)
}
