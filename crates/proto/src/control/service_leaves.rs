//! The leaves and tokens of services. The controller writes every field of one from its own statement.

use super::Inputs;
use crate::{
    identity::{Holder, Identity, KeyId, Label, PrivateKey, Text},
    ledger::{LedgerError, ServiceLeaf, Txn},
    state::{ServiceCredential, StateChange},
    trust::{Authority, Credential, Terms, TrustError, jwt},
    wire::{Answer, Refusal, ServiceHolder, ServiceTerms},
};

/// For one service of one holder.
const MAX_LIVE: usize = 16;
/// Beyond these, a leaf is forgotten as soon as it has expired.
const MAX_KEPT: usize = 32;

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
    let mut later = leaves.iter().filter(|it| it.service == *name).count();
    leaves.retain(|it| {
        later -= usize::from(it.service == *name);
        it.terms.not_after
            >= if it.service == *name && later >= MAX_KEPT { at.now } else { authority.horizon() }
    });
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

/// A JWT-SVID for the agent with this key or, with none, for this controller itself. It writes nothing to the ledger.
pub fn token(
    authority: &Authority,
    at: &Inputs,
    agent: Option<KeyId>,
    name: Label,
    audience: &[String],
) -> Answer {
    let is_revoked =
        agent.or(at.state.first_id()).is_some_and(|it| authority.statement().has_revoked(it));
    let fault = match entitled(authority, &name, &ServiceHolder { id: agent, ..own(at) }) {
        Ok(_) if is_revoked => Some(Text::new(Refusal::Revoked)),
        Ok(_) => jwt::check_audience(audience).err().map(Text::new),
        Err(refusal) => Some(Text::new(refusal)),
    };
    let subject = Identity { holder: Holder::Service, name, ..at.config.ca.identity.clone() };
    match (fault, authority.stop()) {
        (Some(fault), _) => Answer::Refused(fault),
        (_, Some(stop)) => Answer::TryLater(Text::new(stop)),
        _ => authority
            .token(&subject, audience, at.now)
            .map_or_else(|it| Answer::TryLater(Text::new(it)), Answer::Token),
    }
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{
        control::services::{self, ServiceRequest},
        testing::*,
    };

    fn create(east: &mut East, on: &str, lifetime: u64) {
        let request = ServiceRequest {
            on: Some(vec![label(on)]),
            lifetime: Some(Duration::from_secs(lifetime)),
            ..Default::default()
        };
        east.decide(|txn, at| services::put(txn, at, &label("db"), &request, true)).unwrap();
    }

    #[test]
    fn short_leaves_do_not_pile_up() {
        let east = East::new();
        let (authority, mut at, mut leaves) = (east.ledger().authority, east.inputs(), Vec::new());
        let terms = ServiceTerms { lifetime_s: Some(5), ..Default::default() };
        for _ in 0..200 {
            at.now = at.now + Duration::from_secs(3);
            add(&mut leaves, (&label("db"), &terms), &authority, &at).unwrap();
        }
        assert_eq!(leaves.len(), MAX_KEPT + 1);
    }

    #[test]
    fn a_long_lived_service_does_not_pass_for_the_setting() {
        let mut east = East::new();
        let config = east.inputs().config.ca.clone();
        create(&mut east, "c1", config.ca_lifetime.as_secs() / 4);
        assert!(config.ca_lifetime / 4 > config.certificate_lifetime);
        assert_eq!(
            east.ledger().authority.last_config(label("c1")).certificate_lifetime,
            config.certificate_lifetime
        );
    }

    #[test]
    fn only_a_holder_gets_a_token() {
        let (mut east, agent, ..) = linked();
        let (id, name) = (agent.state.id, agent.state.name.clone().unwrap());
        create(&mut east, name.as_str(), 60);
        let (authority, at) = (east.ledger().authority, east.inputs());
        let gets = |who, service, audience: &str| {
            matches!(
                token(&authority, &at, who, label(service), &[audience.into()]),
                Answer::Token(_)
            )
        };
        assert!(gets(id, "db", "a"));
        assert!(
            !gets(id, "other", "a")
                && !gets(id, "db", "")
                && !gets(None, "db", "a")
                && !gets(Some(KeyId([1; 20])), "db", "a")
        );
        // Its link ends a moment after the revocation, and the service still names it.
        east.decide(|txn, at| {
            txn.authority_mut(at.now).map(|it| it.revoke_key(id.unwrap(), false, at.now))
        });
        let answer = token(&east.ledger().authority, &at, id, label("db"), &["a".into()]);
        assert_eq!(answer, Answer::Refused(Text::new(Refusal::Revoked)));
    }
}
