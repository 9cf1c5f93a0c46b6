//! A member's end of its link.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use sha2::{Digest, Sha256};

use super::{
    Action, Link, LinkEnd, LinkView, MIN_HEARTBEAT, MISSED_LIMIT, Neighbour, TrustSync, renewal,
    session::Session, signer::SignerWatch,
};
use crate::{
    Backoff,
    discovery::Candidate,
    identity::{
        ExpectedIdentity, FullName, Holder, HostPort, Identity, KeyId, Label, Now, PrivateKey,
        Role, StoredKey, Text, Time, TrustMode,
    },
    join::{Accepted, DialRoute, JoinClient},
    state::{NodeState, StateChange},
    trust::{Bundle, Credential, Held, Leaf, Terms, TrustError, profile},
    wire::{
        Answer, BrokerOffer, Frame, Issued, LeafKey, LeafRequest, OutOfTurn, Question, Refusal,
        Relation, Replica, Voucher,
    },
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
    /// What this node is called under this parent.
    identity: Identity,
    lifetime: Duration,
    last_look: Now,
    pinged_at: Option<Instant>,
    /// The key of the leaf that is asked for and, in direct trust, that leaf.
    renewing: Option<(PrivateKey, Option<Leaf>)>,
    signer: SignerWatch,
    /// The parent's root, and the key that this node dialled with.
    root: Option<KeyId>,
    key: KeyId,
    /// When to look for a restored controller next, and how often that has been done.
    lookout: (Instant, Backoff, usize),
    renew_not_before: Instant,
    renew_backoff: Backoff,
    trust_changed_at: Instant,
}

#[derive(Debug)]
pub enum UplinkTask {
    Change(Box<StateChange>),
    /// [`Uplink::status`] has changed.
    Status,
    /// How a renewal has ended.
    Renewed(Result<(), RenewalError>),
    /// Have the region answer its global, and tell [`Uplink::answer`].
    Answer {
        id: u64,
        question: Question,
    },
    /// Keep trying to join there instead, or with `None` stop that.
    Move(Option<ReplicaMove>),
    /// Check the [`JoinClient::places_to_look`] of this turn, and ask them for nothing.
    /// Apply [`VerifiedParent::news`](crate::join::VerifiedParent::news).
    Look(usize),
}

#[derive(Debug, thiserror::Error)]
pub enum RenewalError {
    #[error(transparent)]
    Refused(Refusal),
    #[error(transparent)]
    Invalid(#[from] TrustError),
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
        let (Accepted { route, welcome, joined, signer, key, .. }, now) =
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
            identity: client.identity_under(&joined.parent, &welcome.name, view.state),
            client,
            status: ParentLink {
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
            lifetime: Duration::from_secs(welcome.certificate_lifetime_s),
            last_look: view.now,
            pinged_at: None,
            renewing: None,
            renew_not_before: now,
            renew_backoff: Backoff::new(Duration::from_secs(1), Duration::from_secs(4)),
            trust_changed_at: now,
        }
    }

    pub fn status(&self) -> &ParentLink {
        &self.status
    }

    pub fn name(&self) -> &Label {
        &self.identity.name
    }

    /// Whether trust or a leaf is still on its way.
    pub fn is_catching_up(&self) -> bool {
        !self.session.is_in_step || self.renewing.is_some()
    }

    pub fn answer(&mut self, id: u64, answer: Answer) {
        self.session.send(Frame::Answer { id, answer });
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

    /// After a loss the ledger lacks the leaf, and after a hurried rotation the voucher proves nothing.
    fn is_disowned(&self, state: &NodeState) -> bool {
        let region = &self.status.name.region;
        let Some(Held { statement, .. }) = state.held(region) else { return false };
        let is_stale = |it: &Voucher| {
            !statement.is_since_fresh_start(it.signer)
                || it.read().is_some_and(|it| it.position.era < statement.facts().position.era)
        };
        state.leaf_from(region).is_some_and(|leaf| statement.disowns(leaf))
            || state.parent(region).and_then(|it| it.voucher.as_ref()).is_some_and(is_stale)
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
    fn tend_leaf(&mut self, view: &LinkView) -> Option<Instant> {
        let (state, region, now) = (view.state, &self.status.name.region, view.now.instant);
        let issuer = &state.held(region).filter(|_| !self.is_catching_up())?.statement;
        let (is_direct, time) = (
            issuer.trust == TrustMode::Direct,
            self.status.parent_time(now).unwrap_or(view.now.time),
        );
        let is_disowned = self.is_disowned(state);
        // In direct trust a controller is known by the leaves in its own statement.
        let wait = match is_direct && self.client.settings.role.is_controller() {
            true => CLOCK_CHECK,
            false => renewal::due_in(
                state.leaf_from(region),
                &self.identity,
                is_disowned.then(|| now - self.trust_changed_at),
                time,
            ),
        };
        let is_settled = !wait.is_zero() && !is_disowned;
        if std::mem::replace(&mut self.status.is_settled, is_settled) != is_settled {
            self.session.ask(UplinkTask::Status);
        }
        let due = (now + wait.min(CLOCK_CHECK)).max(self.renew_not_before);
        if due > now {
            return Some(due);
        }
        if let Err(fault) = self.ask_for_leaf(is_direct.then_some(time)) {
            self.end_renewal(Err(fault.into()), now);
        }
        None
    }

    /// In direct trust it makes the leaf itself, dated `own_from`.
    fn ask_for_leaf(&mut self, own_from: Option<Time>) -> Result<(), TrustError> {
        let key = PrivateKey::generate()?;
        let make = |time| {
            Leaf::read(profile::direct_leaf(
                &self.identity,
                &key,
                &[],
                &Terms::new(0, time, self.lifetime),
            )?)
        };
        let offered = own_from.map(make).transpose()?;
        self.session.send(Frame::Renew(match &offered {
            Some(leaf) => LeafRequest::Pin(leaf.der.clone()),
            None => LeafRequest::Sign(LeafKey::prove(&key, self.key)?),
        }));
        self.renewing = Some((key, offered));
        Ok(())
    }

    fn install(
        &mut self,
        Issued { leaf, voucher }: Issued,
        (key, offered): (PrivateKey, Option<Leaf>),
        state: &NodeState,
    ) -> Result<(), RenewalError> {
        let region = self.status.name.region.clone();
        let issuer =
            state.held(&region).ok_or_else(|| TrustError::UnknownRegion(region.clone()))?;
        let credential = match offered {
            Some(leaf) => Credential { leaf, key: StoredKey(key) },
            None => {
                Credential::check(leaf.unwrap_or_default(), key, &self.identity, &issuer.statement)?
            }
        };
        tracing::debug!(
            "has a new certificate from {region}, valid until {}",
            credential.leaf.not_after
        );
        // A parent with too many leaves of this member gives the same terms again.
        if state.leaf_from(&region).is_none_or(|old| old.serial != credential.leaf.serial) {
            self.renew_backoff.reset();
        }
        self.change(StateChange::Leaf { from: region, credential, voucher });
        Ok(())
    }

    fn end_renewal(&mut self, outcome: Result<(), RenewalError>, now: Instant) {
        self.session.ask(UplinkTask::Renewed(outcome));
        self.renew_not_before = now + self.renew_backoff.next_delay();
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
                ..self.identity.clone()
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
                let offered = self.renewing.take().ok_or(OutOfTurn)?;
                let outcome = renewed
                    .map_err(RenewalError::Refused)
                    .and_then(|issued| self.install(issued, offered, view.state));
                self.end_renewal(outcome, now);
            }
            Some(Frame::Replicas(replicas)) => self.learn_replicas(&replicas),
            // Only a region takes orders, and only from its own global.
            Some(Frame::Ask { id, question }) if self.client.settings.role == Role::Region => {
                self.session.ask(UplinkTask::Answer { id, question })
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
            self.trust_changed_at = now;
            // A new statement may come of a jump in the parent's clock.
            if self.is_disowned(view.state) {
                self.ping(now);
            }
        }
        self.watch_clock(view);
        let deadline = self.session.next_beat.min(self.last_look.instant + CLOCK_CHECK);
        Ok(self.tend_leaf(view).map_or(deadline, |due| due.min(deadline)))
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
    use crate::testing::*;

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
            [Action::Task(UplinkTask::Renewed(Err(RenewalError::Invalid(_))))]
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
