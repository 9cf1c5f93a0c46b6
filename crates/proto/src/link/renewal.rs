//! A member's leaves: when it asks for the next, and what it does with the answer. It goes by its
//! parent's clock, which may not be its own.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::UplinkTask;
use crate::{
    Backoff,
    identity::{Holder, Identity, KeyId, Label, Now, PrivateKey, StoredKey, Time, TrustMode},
    state::{NodeState, ServiceCredential, StateChange},
    trust::{Credential, Leaf, Statement, Terms, TrustError, profile},
    wire::{Issued, LeafKey, LeafRequest, OutOfTurn, Refusal, Voucher, VoucherBody},
};

/// Lets a hurried CA reach the other regions before the leaves that it signs.
const DISOWNED_DELAY: Duration = Duration::from_millis(500);
/// The parent's clock may jump.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum RenewalError {
    #[error(transparent)]
    Refused(Refusal),
    #[error(transparent)]
    Invalid(#[from] TrustError),
}

/// What a leaf is for.
pub(super) enum Subject {
    /// With the trust mode.
    Node(TrustMode),
    /// With its version.
    Service(Label, Time),
}

pub(super) struct Plan {
    /// Whether no leaf is due, but for those of services that the parent has just refused.
    pub is_settled: bool,
    pub next: Next,
}

pub(super) enum Next {
    Ask(Subject),
    Wait(Instant),
}

struct Request {
    subject: Subject,
    key: PrivateKey,
    /// In direct trust.
    offered: Option<Leaf>,
}

/// Holds back the next request for one leaf.
struct Pace {
    not_before: Instant,
    backoff: Backoff,
    has_failed: bool,
}

pub(super) struct Renewals {
    /// What this node is called under this parent.
    pub identity: Identity,
    pub trust_changed_at: Instant,
    member: KeyId,
    /// Of the leaves that it makes itself in direct trust.
    lifetime: Duration,
    asked: Option<Request>,
    /// By service, so that one which is refused holds up no other leaf.
    paces: BTreeMap<Option<Label>, Pace>,
}

impl Subject {
    fn service(&self) -> Option<Label> {
        if let Self::Service(name, _) = self { Some(name.clone()) } else { None }
    }
}

impl Renewals {
    pub fn new(identity: Identity, member: KeyId, lifetime: Duration, now: Instant) -> Self {
        Self {
            identity,
            trust_changed_at: now,
            member,
            lifetime,
            asked: None,
            paces: BTreeMap::new(),
        }
    }

    pub fn is_asking(&self) -> bool {
        self.asked.is_some()
    }

    fn voucher<'a>(&self, state: &'a NodeState) -> Option<&'a Voucher> {
        state.parent(&self.identity.region)?.voucher.as_ref()
    }

    fn vouched(&self, state: &NodeState) -> Option<VoucherBody> {
        self.voucher(state)?.read()
    }

    /// Whether the node's own leaf is to be replaced early. After a hurried rotation its voucher proves nothing.
    pub fn is_disowned(&self, state: &NodeState) -> bool {
        let region = &self.identity.region;
        state.held(region).map(|it| &it.statement).is_some_and(|issuer| {
            state.leaf_from(region).is_some_and(|leaf| issuer.disowns(leaf))
                || self.voucher(state).is_some_and(|it| !issuer.is_since_fresh_start(it.signer))
                || self.vouched(state).is_some_and(|it| {
                    it.believed_from < issuer.facts().first_believed()
                        || is_from_before_loss(&it, issuer)
                })
        })
    }

    /// `None` while an answer or the parent's statement is awaited.
    pub fn plan(&mut self, state: &NodeState, now: Now) -> Option<Plan> {
        let region = &self.identity.region;
        let issuer = &state.held(region).filter(|_| !self.is_asking())?.statement;
        let (is_agent, since_change) =
            (self.identity.holder == Holder::Agent, now.instant - self.trust_changed_at);
        let (is_disowned, early) =
            (self.is_disowned(state), DISOWNED_DELAY.saturating_sub(since_change));
        let own = match state.leaf_from(region) {
            // In direct trust a controller is known by the leaves in its own statement.
            _ if issuer.trust == TrustMode::Direct && !is_agent => LONGEST_WAIT,
            Some(leaf) if leaf.identity == self.identity => {
                due_in(leaf, is_disowned.then_some(early), now.time)
            }
            _ => Duration::ZERO,
        };
        let (mut is_settled, mut leaves) = (!own.is_zero() && !is_disowned, Vec::new());
        let held = if is_agent { state.held_services() } else { Vec::new() };
        self.paces.retain(|name, _| {
            name.as_ref().is_none_or(|name| held.iter().any(|(it, _)| it.name == *name))
        });
        for (service, _) in held {
            let leaf = state
                .services
                .get(&service.name)
                .filter(|it| it.version == service.since)
                .map(|it| &it.credential.leaf);
            let is_due = state.is_service_due(service, issuer, now.time);
            is_settled &= !is_due
                || self.paces.get(&Some(service.name.clone())).is_some_and(|it| it.has_failed);
            let wait =
                leaf.map_or(Duration::ZERO, |it| due_in(it, is_due.then_some(early), now.time));
            leaves.push((wait, Subject::Service(service.name.clone(), service.since)));
        }
        // The old CAs go once the node has renewed, so its services do first. But their answers
        // bring a voucher too, which would hide a loss.
        let is_lost = self.vouched(state).is_some_and(|it| is_from_before_loss(&it, issuer));
        let place = if is_lost { 0 } else { leaves.len() };
        leaves.insert(place, (own, Subject::Node(issuer.trust)));
        let due = |(wait, subject): (Duration, Subject)| {
            let pace = self.paces.get(&subject.service()).map_or(now.instant, |it| it.not_before);
            (pace.max(now.instant + wait.min(LONGEST_WAIT)), subject)
        };
        let (due, subject) = leaves.into_iter().map(due).min_by_key(|(due, _)| *due)?;
        Some(Plan {
            is_settled,
            next: if due > now.instant { Next::Wait(due) } else { Next::Ask(subject) },
        })
    }

    /// An error is for the driver.
    pub fn ask(&mut self, subject: Subject, now: Now) -> Result<LeafRequest, UplinkTask> {
        let make = || {
            let key = PrivateKey::generate()?;
            let (request, offered) = match &subject {
                Subject::Node(TrustMode::Direct) => {
                    let der = profile::direct_leaf(
                        &self.identity,
                        &key,
                        &[],
                        &Terms::new(0, now.time, self.lifetime),
                    )?;
                    (LeafRequest::Pin(der.clone()), Some(Leaf::read(der)?))
                }
                Subject::Node(TrustMode::RegionalCa) => {
                    (LeafRequest::Sign(LeafKey::prove(&key, self.member)?), None)
                }
                Subject::Service(name, _) => {
                    (LeafRequest::Service(name.clone(), LeafKey::prove(&key, self.member)?), None)
                }
            };
            Ok::<_, TrustError>((request, key, offered))
        };
        let (request, key, offered) =
            make().map_err(|fault| self.end(subject.service(), Err(fault.into()), now.instant))?;
        self.asked = Some(Request { subject, key, offered });
        Ok(request)
    }

    pub fn answered(
        &mut self,
        answer: Result<Issued, Refusal>,
        state: &NodeState,
        now: Instant,
    ) -> Result<Vec<UplinkTask>, OutOfTurn> {
        let request = self.asked.take().ok_or(OutOfTurn)?;
        let service = request.subject.service();
        let (changes, outcome) = match answer
            .map_err(RenewalError::Refused)
            .and_then(|issued| self.install(issued, request, state))
        {
            Ok(changes) => (changes, Ok(())),
            Err(fault) => (Vec::new(), Err(fault)),
        };
        Ok(changes
            .into_iter()
            .map(|it| UplinkTask::Change(it.into()))
            .chain([self.end(service, outcome, now)])
            .collect())
    }

    fn install(
        &mut self,
        Issued { leaf, voucher }: Issued,
        Request { subject, key, offered }: Request,
        state: &NodeState,
    ) -> Result<Vec<StateChange>, RenewalError> {
        let from = self.identity.region.clone();
        let issuer = state.held(&from).ok_or_else(|| TrustError::UnknownRegion(from.clone()))?;
        let (identity, old) = match &subject {
            Subject::Node(_) => (self.identity.clone(), state.leaf_from(&from)),
            Subject::Service(name, _) => (
                Identity { holder: Holder::Service, name: name.clone(), ..self.identity.clone() },
                state.services.get(name).map(|it| &it.credential.leaf),
            ),
        };
        let credential = match offered {
            Some(leaf) => Credential { leaf, key: StoredKey(key) },
            None => Credential::check(leaf.unwrap_or_default(), key, &identity, &issuer.statement)?,
        };
        tracing::debug!(
            "has a new certificate for {identity}, valid until {}",
            credential.leaf.not_after
        );
        // A parent with too many leaves of this member gives the same terms again.
        if old.is_none_or(|old| old.serial != credential.leaf.serial) {
            self.paces.remove(&subject.service());
        }
        Ok(match subject {
            Subject::Node(_) => vec![StateChange::Leaf { from, credential, voucher }],
            Subject::Service(_, version) => vec![
                StateChange::Voucher { from, voucher },
                StateChange::Service(ServiceCredential { credential, version }),
            ],
        })
    }

    fn end(
        &mut self,
        service: Option<Label>,
        outcome: Result<(), RenewalError>,
        now: Instant,
    ) -> UplinkTask {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(4));
        let pace = self.paces.entry(service.clone()).or_insert(Pace {
            not_before: now,
            backoff,
            has_failed: false,
        });
        (pace.not_before, pace.has_failed) = (now + pace.backoff.next_delay(), outcome.is_err());
        UplinkTask::Renewed(service, outcome)
    }
}

/// Then the ledger lacks the leaf.
fn is_from_before_loss(voucher: &VoucherBody, issuer: &Statement) -> bool {
    voucher.position.era < issuer.facts().position.era
}

/// How long until `leaf` should be replaced. `early` is the wait if the parent wants that before its time.
fn due_in(leaf: &Leaf, early: Option<Duration>, now: Time) -> Duration {
    if leaf.is_due(now) {
        Duration::ZERO
    } else {
        leaf.renew_at().since(now).min(early.unwrap_or(Duration::MAX))
    }
}
