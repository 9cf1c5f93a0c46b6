//! Works out a node's status from its parts.

use std::time::Duration;

use meshjoin_agent::{join::Uplinks, mail::BrokerKind, steady_now, store::Delivered};
use meshjoin_proto::{
    identity::{Label, Role, Tier, Time},
    link::ParentLink,
    state::{Parent, StoredState},
    trust::{Bundle, Leaf},
    wire::{BrokerOffer, Refusal},
};

use super::{Inner, remembered};
use crate::{
    admin::{
        BrokerStatus, CertificateStatus, ControllerStatus, ParentStatus, ServiceStatus, State,
        Status,
    },
    config::Config,
};

/// A difference between two clocks that is worth a word.
const LARGE_SKEW: Duration = Duration::from_secs(60);

/// Whom a status is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reader {
    Person,
    /// The parent or the page. They get no words that change by the second, and nothing that they see for themselves.
    Fleet,
}

/// What the state directory alone says about a node.
pub(super) fn at_rest(config: &Config, record: &StoredState) -> Status {
    let (home, parent) = (record.home(), record.parents.first());
    let role = record.role.unwrap_or(config.role());
    let mut regions: Vec<_> = record
        .bundle
        .iter()
        .flat_map(|it| it.trusted())
        .map(|it| it.statement.region.clone())
        .collect();
    regions.sort();
    Status {
        name: record.name.clone().or(config.name.clone()),
        region: home.map(|it| it.region.clone()).or(config.region.clone()),
        role,
        id: record.id,
        operator: record.operator(),
        state: match parent {
            Some(parent) if parent.has_revoked_us => State::Revoked,
            Some(_) => State::Joined,
            None if role.is_controller() => State::Standalone,
            None => State::Searching,
        },
        healthy: false,
        running: false,
        problems: Vec::new(),
        parent: parent.map(|it| ParentStatus {
            name: it.name.clone(),
            region: it.region.clone(),
            address: it.address.clone(),
            latency_ms: None,
        }),
        certificate: record.leaf.as_ref().map(certificate),
        services: record
            .held_services()
            .into_iter()
            .map(|(it, _)| ServiceStatus {
                name: it.name.clone(),
                certificate: record
                    .services
                    .get(&it.name)
                    .map(|it| certificate(&it.credential.leaf)),
                dir: None,
            })
            .collect(),
        regions,
        domain: home.map(|it| it.domain.clone()),
        trust: home.map(|it| it.trust),
        certs_dir: record.certs_dir.clone().unwrap_or_else(|| config.certs_dir()),
        sources: Vec::new(),
        controller: None,
        broker: None,
        http: None,
        dns: None,
        workload_socket: None,
        unused_tables: Vec::new(),
    }
}

/// What any node may have to ask its operator about.
fn trust_problems(bundle: &Bundle, now: Time) -> impl Iterator<Item = String> {
    let claims = bundle.regions().filter_map(move |held| {
        let (claim, region) = (held.recovery_key.claim.filter(|it| now < it.counts_from)?, &held.statement.region);
        Some(format!("the key file for backups of {region} is being replaced without the old one, which counts here from {}; if you did not run `meshjoin backup --lost-key`, run `meshjoin restore --stolen` with the old one before then", claim.counts_from))
    });
    claims.chain(bundle.mutual_withdrawals().map(|(one, other)| {
        format!("the globals {one} and {other} have each withdrawn the other, so neither is trusted here; run `meshjoin revoke --region` for the wrong one on a global that is its peer")
    }))
}

fn certificate(leaf: &Leaf) -> CertificateStatus {
    CertificateStatus {
        not_after: leaf.not_after,
        dns_name: leaf.identity.dns_name(),
        spiffe_id: leaf.identity.spiffe_id(),
    }
}

impl Inner {
    pub(super) fn uplinks(&self) -> Option<&Uplinks> {
        self.running.get().map(|it| &it.uplinks)
    }

    fn link(&self) -> Option<ParentLink> {
        self.context.parents.borrow().values().next().cloned()
    }

    /// For a global, a peer that has dialled in is as good as one that it has dialled.
    fn parent(&self) -> Option<ParentStatus> {
        let dialled = self.link().map(|it| ParentStatus {
            latency_ms: it.latency_ms(),
            name: it.name.node,
            region: it.name.region,
            address: it.address,
        });
        dialled.or_else(|| {
            let peers =
                self.linked_controllers().into_iter().filter(|(tier, _)| *tier == Tier::Global);
            peers.map(|(_, peer)| peer).min_by_key(|it| it.region.clone())
        })
    }

    pub(super) fn state(&self) -> State {
        let record = self.context.state.get();
        let is_pending =
            || self.failures().iter().any(|it| matches!(it.refusal(), Some(Refusal::Pending(_))));
        if self.parent().is_some() && record.leaf.is_some() {
            State::Joined
        } else if !record.parents.is_empty() && record.parents.iter().all(|it| it.has_revoked_us) {
            State::Revoked
        } else if is_pending() {
            State::Pending
        } else if remembered::seeks_parent(&self.config, &record) {
            State::Searching
        } else {
            State::Standalone
        }
    }

    pub(super) fn clock_skew(&self) -> Option<String> {
        let link = self.link()?;
        let (own, theirs) = (self.context.clock.now(), link.parent_time(steady_now())?);
        let message = || {
            format!(
                "this machine's clock reads {own}, but that of {} reads {theirs}; set the one that is wrong",
                link.name
            )
        };
        (own.distance(theirs) > LARGE_SKEW).then(message)
    }

    /// An agent's certificates are dated by its parent.
    pub(super) fn issuers_time(&self) -> Option<Time> {
        if self.config.role().is_controller() {
            return Some(self.context.clock.now());
        }
        self.link()?.parent_time(steady_now())
    }

    pub(super) fn status(&self) -> Status {
        self.status_for(Reader::Person)
    }

    pub(super) fn status_for(&self, reader: Reader) -> Status {
        let (record, Delivered { leaf, services, .. }) =
            (self.context.state.get(), self.delivery.delivered.borrow().clone());
        let controller = self.controller_report();
        let mut state = self.state();
        if state == State::Joined && leaf.is_none() {
            state = State::Searching;
        }
        let now = self.issuers_time().unwrap_or_else(|| self.context.clock.now());
        let dates = leaf.as_ref().map(|leaf| leaf.check_dates(now));
        let healthy = match self.config.role() {
            Role::Agent => state == State::Joined && dates == Some(Ok(())),
            _ => {
                controller.as_ref().is_some_and(|it| it.can_admit)
                    && now.is_plausible()
                    && !self.is_forgotten_replica()
            }
        };

        let mut problems: Vec<_> = dates
            .and_then(Result::err)
            .map(|fault| format!("{fault}; it is renewed as soon as that is possible"))
            .into_iter()
            .collect();
        problems.extend(self.link_problems(&record));
        problems.extend(self.clock_skew().map(|it| match reader {
            Reader::Person => it,
            Reader::Fleet => "this machine's clock is over a minute off its parent's; set the one that is wrong".into(),
        }));
        problems.extend(
            record.bundle.iter().flat_map(|it| trust_problems(it, self.context.clock.now())),
        );
        problems.extend(self.is_forgotten_replica().then(|| "this replica is revoked, and members refuse it; stop it, and run `meshjoin reset --yes` to add it anew".into()));
        problems.extend(controller.iter().flat_map(|it| it.problems.clone()));
        problems.extend(
            controller
                .iter()
                .filter(|_| reader == Reader::Person)
                .flat_map(|it| it.reminders.clone()),
        );
        let broker = self.mailer().map_or(Ok(None), |it| it.describe());
        problems
            .extend(broker.as_ref().err().map(|why| format!("this node gets no messages: {why}")));
        problems.extend(self.context.problems.list());
        let sources = self.hub.states();
        problems.extend(sources.iter().filter_map(|it| {
            Some(format!("the discovery source {} is failing: {}", it.name, it.error.as_ref()?))
        }));
        let at_rest = at_rest(&self.config, &record);
        let written = |it: &ServiceStatus| {
            if self.context.without_files.contains(&it.name) {
                return it.clone();
            }
            let (certificate, dir) =
                services.get(&it.name).map(|(leaf, dir)| (certificate(leaf), dir.clone())).unzip();
            ServiceStatus { name: it.name.clone(), certificate, dir }
        };
        let expired = services.iter().filter_map(|(name, (leaf, _))| {
            Some(format!(
                "for the service {name}, {}; it is renewed as soon as that is possible",
                leaf.check_dates(now).err()?
            ))
        });
        problems.extend(expired);
        for (service, terms) in record.held_services() {
            if terms.user.is_none() && self.context.without_files.contains(&service.name) {
                problems.push(format!("nobody gets the service {0}, which has no files and no user; on the controller, run `meshjoin service update {0} --user USER`", service.name));
            }
        }
        let is_unused = |name: &&Label| at_rest.services.iter().all(|it| it.name != **name);
        let unused_tables = self.config.service.keys().filter(is_unused).cloned().collect();
        let services = at_rest.services.iter().map(written).collect();
        Status {
            name: at_rest.name.clone().or_else(|| Some(remembered::host_label())),
            state,
            healthy: healthy && self.context.problems.failure().get().is_none(),
            running: true,
            problems,
            parent: self.parent(),
            certificate: leaf.as_ref().map(certificate),
            certs_dir: self.delivery.certs.path.clone(),
            sources,
            controller: controller.map(|it| it.status),
            broker: broker.ok().flatten().map(|(kind, address)| BrokerStatus {
                kind,
                address,
                has_quota: kind == BrokerKind::Builtin,
            }),
            http: self.http.get().copied(),
            dns: self.dns.get().copied(),
            workload_socket: self.config.workload_socket.clone().filter(|_| !self.is_one_shot),
            unused_tables,
            services,
            ..at_rest
        }
    }

    pub(super) fn is_forgotten_replica(&self) -> bool {
        let record = self.context.state.get();
        self.config.role().is_controller()
            && record
                .home()
                .zip(record.first_id())
                .is_some_and(|(home, id)| home.revoked.contains(&id))
    }

    fn link_problems(&self, record: &StoredState) -> Vec<String> {
        if self.running.get().is_none() {
            return Vec::new();
        }
        let dialled = self.context.parents.borrow().clone();
        let dialling: Vec<_> =
            self.linked_controllers().into_iter().map(|(_, it)| it.region).collect();
        let is_lost = |it: &&Parent| {
            !it.has_revoked_us
                && !dialled.contains_key(&it.region)
                && !dialling.contains(&it.region)
        };
        let lost = record.parents.iter().filter(is_lost).map(|it| {
            format!("there is no link to the parent {}.{}; searching for it", it.name, it.region)
        });
        let is_other_kind = |it: &&ParentLink| {
            self.config.role().is_controller()
                && (it.broker == BrokerOffer::Builtin)
                    != (self.config.broker == BrokerKind::Builtin)
        };
        let mismatched = dialled.values().filter(is_other_kind).map(|it| {
            format!("{} uses another broker, so messages between the two wait; set the same broker on every controller", it.name)
        });
        lost.chain(mismatched).chain(self.failures().iter().map(ToString::to_string)).collect()
    }
}

/// What a running controller adds.
pub(super) struct ControllerReport {
    pub status: ControllerStatus,
    pub can_admit: bool,
    pub problems: Vec<String>,
    /// Missing backups and waiting approvals.
    pub reminders: Vec<String>,
}
