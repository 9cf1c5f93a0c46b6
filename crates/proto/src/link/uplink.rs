//! A member's end of its link.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use sha2::{Digest, Sha256};

use super::{
    Action, Link, LinkEnd, LinkView, MIN_HEARTBEAT, MISSED_LIMIT, Neighbour, TrustSync,
    renewal::{Next, Plan, RenewalError, Renewals},
    session::Session,
    signer::SignerWatch,
};
use crate::{
    Backoff,
    discovery::Candidate,
    identity::{
        ExpectedIdentity, FullName, Holder, HostPort, Identity, KeyId, Label, Now, Role, Text, Time,
    },
    join::{Accepted, DialRoute, JoinClient},
    state::{NodeState, StateChange},
    trust::Bundle,
    wire::{Answer, BrokerOffer, Frame, OutOfTurn, Question, Relation, Replica},
};

/// How often the time of day is compared with the time that has passed.
const CLOCK_CHECK: Duration = Duration::from_secs(2);
const CLOCK_JUMP: Duration = Duration::from_secs(3);
/// After a sleep, how long the parent has to show that the link has survived.
const WAKE_CHECK: Duration = Duration::from_secs(3);

pub struct Uplink {
    session: Session<UplinkTask>,
    client: Arc<JoinClient>,
    status: ParentLink,
    route: DialRoute,

    last_look: Now,
    pinged_at: Option<Instant>,
    renewals: Renewals,
    signer: SignerWatch,
    /// The parent's root, and the key that this node dialled with.
    root: Option<KeyId>,
    key: KeyId,
    /// When to look for a restored controller next, and how often that has been done.
    lookout: (Instant, Backoff, usize),
}

#[derive(Debug)]
pub enum UplinkTask {
    Change(Box<StateChange>),
    /// [`Uplink::status`] has changed.
    Status,
    /// How a renewal has ended: of this service's leaf, or of the node's own.
    Renewed(Option<Label>, Result<(), RenewalError>),
    /// Answer the parent, and tell [`Uplink::answer`].
    Answer {
        id: u64,
        question: Question,
    },
    /// The parent has answered [`Uplink::ask`].
    Answered {
        id: u64,
        answer: Answer,
    },
    /// Keep trying to join there instead, or with `None` stop that.
    Move(Option<ReplicaMove>),
    /// Check the [`JoinClient::places_to_look`] of this turn, and ask them for nothing.
    /// Apply [`VerifiedParent::news`](crate::join::VerifiedParent::news).
    Look(usize),
}

/// Another replica of the parent, which this member should use.
#[derive(Debug)]
pub struct ReplicaMove {
    /// In the order to try them.
    pub ways: Vec<(Candidate, DialRoute)>,
    /// Each member picks its own moment, so that a new replica is not rushed.
    pub backoff: Backoff,
}

/// A link that this node has dialled, as its other parts see it.
#[derive(Clone, Debug)]
pub struct ParentLink {
    pub name: FullName,
    pub key: KeyId,
    pub address: HostPort,
    /// What `address` resolved to.
    pub peer: SocketAddr,
    pub latency: Option<Duration>,
    /// Whether trust is up to date and no renewal is due.
    pub is_settled: bool,
    pub broker: BrokerOffer,
    /// How many links the parent had at its last pong.
    pub crowd: u32,
    /// What the parent's clock read, and when.
    clock: Now,
}

impl ParentLink {
    /// `None` if the parent's clock is not set.
    pub fn parent_time(&self, now: Instant) -> Option<Time> {
        Some(self.clock.time + now.saturating_duration_since(self.clock.instant))
            .filter(|it| it.is_plausible())
    }

    pub fn latency_ms(&self) -> Option<f32> {
        self.latency.map(|it| it.as_micros() as f32 / 1000.0)
    }
}

impl Uplink {
    /// The node's state must include [`Accepted::change`].
    pub fn new(
        client: Arc<JoinClient>,
        accepted: Accepted,
        peer: SocketAddr,
        view: &LinkView,
    ) -> Self {
        let (Accepted { route, welcome, joined, signer, key, parent_key, .. }, now) =
            (accepted, view.now.instant);
        let heartbeat = Duration::from_millis(welcome.heartbeat_ms.into())
            .max(MIN_HEARTBEAT)
            .min(client.settings.heartbeat);
        let mut looks = Backoff::new(12 * heartbeat, 120 * heartbeat);
        Self {
            root: view.state.parent(&joined.parent.region).map(|it| it.root),
            key,
            signer,
            lookout: (now + looks.next_delay(), looks, 0),
            session: Session::new(
                TrustSync::for_child(welcome.holds),
                heartbeat,
                now,
                view.received,
            ),
            renewals: Renewals::new(
                client.identity_under(&joined.parent, &welcome.name, view.state),
                key,
                Duration::from_secs(welcome.certificate_lifetime_s),
                now,
            ),
            client,
            status: ParentLink {
                key: parent_key,
                name: joined.parent.full_name(),
                address: joined.address,
                peer,
                latency: None,
                is_settled: false,
                broker: welcome.broker,
                crowd: 0,
                clock: Now { instant: now, time: welcome.clock },
            },
            route,
            last_look: view.now,
            pinged_at: None,
        }
    }

    pub fn status(&self) -> &ParentLink {
        &self.status
    }

    pub fn name(&self) -> &Label {
        &self.renewals.identity.name
    }

    /// Whether trust or a leaf is still on its way.
    pub fn is_catching_up(&self) -> bool {
        !self.session.is_in_step || self.renewals.is_asking()
    }

    pub fn ask(&mut self, id: u64, question: Question) {
        self.session.send(Frame::Ask { id, question });
    }

    pub fn answer(&mut self, id: u64, answer: Answer) {
        self.session.send(Frame::Answer { id, answer });
    }

    /// A peer is told nothing, since it is not above this node.
    pub fn report(&mut self, problems: Vec<Text>) {
        if self.client.settings.role != Role::Global {
            self.session.send(Frame::Problems(problems));
        }
    }

    fn change(&mut self, change: StateChange) {
        self.session.ask(UplinkTask::Change(change.into()));
    }

    fn ping(&mut self, now: Instant) {
        self.pinged_at.get_or_insert(now);
        let latency_us =
            self.status.latency.unwrap_or_default().as_micros().try_into().unwrap_or(u32::MAX);
        self.session.send(Frame::Ping { latency_us });
    }

    /// Whether this global has withdrawn the peer that it dialled.
    fn check_standing(&self, state: &NodeState) -> Result<(), LinkEnd> {
        let (region, is_global) =
            (&self.status.name.region, self.client.settings.role == Role::Global);
        let is_withdrawn = |bundle: &Bundle| {
            bundle.is_withdrawn(region)
                || self.root.is_some_and(|it| bundle.home().statement.revoked.contains(&it))
        };
        if is_global && state.bundle.as_ref().is_some_and(is_withdrawn) {
            Err(LinkEnd::Withdrawn)
        } else if state.parent(region).is_none() {
            Err(LinkEnd::Left)
        } else if state.key().id() != self.key {
            Err(LinkEnd::Outdated)
        } else {
            self.signer.check(state)
        }
    }

    /// A thief would keep this link for ever. So now and then a member looks whether a restored
    /// controller answers somewhere else.
    fn look_out(&mut self, now: Instant) {
        let (due, backoff, turn) = &mut self.lookout;
        if now < *due {
            return;
        }
        (*due, *turn) = (now + backoff.next_delay(), turn.wrapping_add(1));
        self.session.ask(UplinkTask::Look(*turn));
    }

    fn watch_clock(&mut self, view: &LinkView) {
        let now = view.now;
        if now.instant < self.last_look.instant + CLOCK_CHECK {
            return;
        }
        let before = std::mem::replace(&mut self.last_look, now);
        if now.time.distance(before.time + (now.instant - before.instant)) > CLOCK_JUMP {
            // Perhaps the machine slept: ask the time, and whether the link still stands.
            self.session.set_missed(MISSED_LIMIT, view);
            self.session.next_beat = now.instant + WAKE_CHECK;
            self.ping(now.instant);
        }
    }

    /// Asks for a new leaf if one is due, and returns when to look again.
    fn tend_leaves(&mut self, view: &LinkView) -> Option<Instant> {
        let (now, time) =
            (view.now.instant, self.status.parent_time(view.now.instant).unwrap_or(view.now.time));
        let Plan { is_settled, next } = self
            .renewals
            .plan(view.state, Now { instant: now, time })
            .filter(|_| self.session.is_in_step)?;
        if std::mem::replace(&mut self.status.is_settled, is_settled) != is_settled {
            self.session.ask(UplinkTask::Status);
        }
        match next {
            Next::Wait(due) => return Some(due),
            Next::Ask(subject) => match self.renewals.ask(subject, Now { instant: now, time }) {
                Ok(request) => self.session.send(Frame::Renew(request)),
                Err(task) => self.session.ask(task),
            },
        }
        None
    }

    /// Remembers where the parent's replicas are, and starts to move if another is preferred.
    fn learn_replicas(&mut self, replicas: &[Replica]) {
        const MAX_ADDRESSES: usize = 16;
        let addresses = replicas.iter().flat_map(|it| it.addresses.iter().cloned()).collect();
        self.change(StateChange::ParentAddresses {
            region: self.status.name.region.clone(),
            addresses,
        });
        let other = preferred(self.key, replicas).filter(|it| it.name != self.status.name.node);
        let plan = other.map(|replica| {
            let name = Identity {
                name: replica.name.clone(),
                holder: Holder::Controller,
                ..self.renewals.identity.clone()
            };
            let identity = Some(ExpectedIdentity::Dns(Text::new(name.dns_name())));
            // Replicas are mostly reached alike, but one may be at another site.
            let mut routes = vec![self.route.clone(), DialRoute::default()];
            routes.dedup();
            let mut ways = Vec::new();
            for route in routes {
                let candidates = replica
                    .addresses
                    .iter()
                    .take(MAX_ADDRESSES)
                    .map(|it| Candidate { identity: identity.clone(), ..it.clone().into() });
                ways.extend(candidates.map(|it| (it, route.clone())));
            }
            ReplicaMove {
                ways,
                backoff: Backoff::new(2 * self.session.heartbeat, 16 * self.session.heartbeat),
            }
        });
        self.session.ask(UplinkTask::Move(plan));
    }
}

/// Rendezvous hashing: members spread evenly, and when a replica comes or goes only its share moves.
fn preferred(member: KeyId, replicas: &[Replica]) -> Option<&Replica> {
    let weight = |replica: &&Replica| {
        Sha256::new().chain_update(member.0).chain_update(replica.name.as_str()).finalize()
    };
    replicas.iter().filter(|it| !it.addresses.is_empty()).max_by_key(weight)
}

impl Link for Uplink {
    type Task = UplinkTask;

    fn receive(&mut self, frame: Frame, view: &LinkView) -> Result<(), LinkEnd> {
        let now = view.now.instant;
        match self.session.receive(frame, view)? {
            None => {}
            Some(Frame::Ping { .. }) => {
                self.session.send(Frame::Pong { clock: view.now.time, links: 0 })
            }
            Some(Frame::Pong { clock, links }) => {
                (self.status.clock, self.status.crowd) = (Now { instant: now, time: clock }, links);
                self.status.latency =
                    self.pinged_at.take().map(|at| now - at).or(self.status.latency);
                self.session.ask(UplinkTask::Status);
            }
            Some(Frame::Renewed(renewed)) => {
                self.renewals
                    .answered(renewed, view.state, now)?
                    .into_iter()
                    .for_each(|task| self.session.ask(task));
            }
            Some(Frame::Replicas(replicas)) => self.learn_replicas(&replicas),
            Some(Frame::Ask { id, question }) => match (&question, self.client.settings.role) {
                // Only a region takes orders, and only from its own global.
                (
                    Question::Members
                    | Question::Revoke { .. }
                    | Question::Command { .. }
                    | Question::Unread { .. },
                    Role::Region,
                )
                | (Question::Resolve { .. }, Role::Region | Role::Global)
                | (Question::CheckUser { .. }, Role::Agent) => {
                    self.session.ask(UplinkTask::Answer { id, question })
                }
                _ => return Err(OutOfTurn.into()),
            },
            Some(Frame::Answer { id, answer }) => {
                self.session.ask(UplinkTask::Answered { id, answer })
            }
            Some(Frame::Dismissed(refusal)) => return Err(LinkEnd::Dismissed(refusal)),
            Some(_) => return Err(OutOfTurn.into()),
        }
        Ok(())
    }

    fn poll(&mut self, view: &LinkView) -> Result<Instant, LinkEnd> {
        let now = view.now.instant;
        self.check_standing(view.state)?;
        self.look_out(now);
        if let Some(missed) = self.session.beat(view)? {
            // The third ping gets a moment to be answered, not a whole heartbeat.
            if missed == MISSED_LIMIT {
                self.session.next_beat = now + self.session.heartbeat / 4;
            }
            self.ping(now);
        }
        if self.session.keep_in_step(view) {
            self.renewals.trust_changed_at = now;
            // A new statement may come of a jump in the parent's clock.
            if self.renewals.is_disowned(view.state) {
                self.ping(now);
            }
        }
        self.watch_clock(view);
        let deadline = self.session.next_beat.min(self.last_look.instant + CLOCK_CHECK);
        Ok(self.tend_leaves(view).map_or(deadline, |due| due.min(deadline)))
    }

    fn take_actions(&mut self) -> Vec<Action<UplinkTask>> {
        std::mem::take(&mut self.session.actions)
    }

    fn neighbour(&self) -> Neighbour {
        let name = self.status.name.region.clone();
        match self.client.settings.role {
            Role::Agent => Neighbour::Controller,
            Role::Region => Neighbour::Region { name, relation: Relation::Parent },
            Role::Global => Neighbour::Region { name, relation: Relation::Peer },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        identity::PrivateKey,
        testing::*,
        wire::{Issued, LeafRequest},
    };

    #[test]
    fn three_unanswered_heartbeats_end_the_link_however_long_the_process_was_paused() {
        let (_, web1, mut up, _) = linked();
        for pause in [60, 120, 180] {
            up.poll(&view(&web1.state, after(pause * SECOND))).unwrap();
            assert!(matches!(sent(&mut up)[..], [Frame::Ping { .. }]));
        }
        assert_eq!(up.poll(&view(&web1.state, after(182 * SECOND))), Err(LinkEnd::Silent));
    }

    #[test]
    fn a_leaf_is_renewed_once_and_by_the_parents_clock() {
        let (_, web1, mut up, _) = linked();
        let now = view(&web1.state, start());
        assert!(up.status().is_settled);
        up.receive(Frame::Pong { clock: start().time + 2500 * SECOND, links: 0 }, &now).unwrap();
        up.poll(&now).unwrap();
        assert!(matches!(sent(&mut up)[..], [Frame::Renew(LeafRequest::Sign(_))]));
        up.poll(&now).unwrap();
        assert_eq!(sent(&mut up), []);
        assert!(!up.status().is_settled);
    }

    #[test]
    fn a_renewal_for_another_key_is_not_taken() {
        let (mut east, web1, mut up, _) = linked();
        let (mut web2, now) =
            (Agent::new("web2", east.secret(), &[]), view(&web1.state, after(2500 * SECOND)));
        web2.join(&mut east).unwrap();
        up.poll(&now).unwrap();
        up.take_actions();
        let issued = Issued { leaf: web2.state.leaf.clone().map(|it| it.der), voucher: None };
        up.receive(Frame::Renewed(Ok(issued)), &now).unwrap();
        assert!(matches!(
            up.take_actions()[..],
            [Action::Task(UplinkTask::Renewed(None, Err(RenewalError::Invalid(_))))]
        ));
    }

    #[test]
    fn after_a_sleep_the_parent_has_three_seconds_to_answer() {
        let (_, web1, mut up, _) = linked();
        let woken = |seconds| Now {
            time: after(seconds * SECOND).time + 600 * SECOND,
            ..after(seconds * SECOND)
        };
        up.poll(&view(&web1.state, woken(2))).unwrap();
        assert!(matches!(sent(&mut up)[..], [Frame::Ping { .. }]));
        assert_eq!(up.poll(&view(&web1.state, woken(5))), Err(LinkEnd::Silent));
    }

    #[test]
    fn an_agent_takes_no_orders() {
        let (_, web1, mut up, _) = linked();
        let order = Frame::Ask { id: 1, question: Question::Members };
        assert_eq!(up.receive(order, &view(&web1.state, start())), Err(OutOfTurn.into()));
    }

    #[test]
    fn a_restore_that_is_heard_of_between_the_check_and_the_link_ends_that() {
        let (mut east, mut web1, ..) = linked();
        let (attempt, request, _) =
            web1.client.request(*web1.check(&east, "east").unwrap(), &web1.state).unwrap();
        let response = east.answer(&web1, request).0;
        let accepted = web1.client.verdict(attempt, response, &web1.state, start().time).unwrap();
        let (key, of) = (PrivateKey::generate().unwrap(), east.state.home().unwrap().identity());
        let restore = crate::trust::lineage::recover(of, &key, key.public(), 9, true).unwrap();
        web1.state.apply(StateChange::Outranked { region: label("east"), restore });
        let own = view(&web1.state, start());
        let mut link = Uplink::new(web1.client.clone(), accepted, east.config.listener, &own);
        assert_eq!(link.poll(&own), Err(LinkEnd::Outdated));
    }
}
