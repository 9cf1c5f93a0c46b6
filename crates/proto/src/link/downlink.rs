//! A controller's end of a member's link.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Action, Link, LinkEnd, LinkView, Neighbour, TrustSync, session::Session, signer::SignerWatch,
};
use crate::{
    control::{CheckedLeafRequest, Grant, inventory},
    identity::{Blob, HostName, KeyId, Label, Text, Tier},
    state::NodeState,
    wire::{Answer, Frame, InventoryPart, Issued, OutOfTurn, Question, Refusal, Relation, Replica},
};

const SECOND: Duration = Duration::from_secs(1);

pub struct Downlink {
    session: Session<DownlinkTask>,
    grant: Grant,
    is_renewing: bool,
    /// For a controller. Boxed, since most links are agents'.
    signer: Option<Box<SignerWatch>>,
    /// As the member last heard of them.
    replicas: Arc<Vec<Replica>>,
    /// From the member's first problem, since most have none.
    problems: Option<Box<Problems>>,
}

/// A member costs the ledger one write a second at most, whatever it says.
struct Problems {
    unwritten: Option<Vec<Text>>,
    next_write: Instant,
}

#[derive(Debug, PartialEq)]
pub enum DownlinkTask {
    /// Run [`Grant::renew`] with what the member offers, and tell [`Downlink::renewed`].
    Renew(Box<CheckedLeafRequest>),
    /// The member's own measure of the round trip, in microseconds.
    Latency(u32),
    /// The member has answered a ping.
    Alive,
    /// Find out where the name is, and tell [`Downlink::answer`].
    Resolve {
        id: u64,
        name: HostName,
        hops: u8,
    },
    /// Have the controller sign it for this member, and tell [`Downlink::answer`].
    Token {
        id: u64,
        service: Label,
        audience: Vec<String>,
    },
    /// Have the controller run it for this agent, and tell [`Downlink::answer`].
    Command {
        id: u64,
        command_id: [u8; 16],
        command: Blob,
        region: Option<Label>,
    },
    /// Run [`inventory::take`] for the region with this root, and tell [`Downlink::answer`].
    Inventory {
        id: u64,
        root: KeyId,
        part: Box<InventoryPart>,
    },
    /// Run [`inventory::note_problems`].
    Problems(Vec<Text>),
    Answered {
        id: u64,
        answer: Answer,
    },
}

impl Downlink {
    pub(crate) fn new(
        grant: Grant,
        signer: Option<SignerWatch>,
        sync: TrustSync,
        heartbeat: Duration,
        view: &LinkView,
    ) -> Self {
        let session = Session::new(sync, heartbeat, view.now.instant + heartbeat, view.received);
        let signer = signer.map(Box::new);
        Self {
            session,
            grant,
            signer,
            is_renewing: false,
            replicas: Arc::default(),
            problems: None,
        }
    }

    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    /// Finds out whether the member is still there. See [`DownlinkTask::Alive`].
    pub fn ping(&mut self) {
        self.session.send(Frame::Ping { latency_us: 0 });
    }

    pub fn ask(&mut self, id: u64, question: Question) {
        self.session.send(Frame::Ask { id, question });
    }

    pub fn answer(&mut self, id: u64, answer: Answer) {
        self.session.send(Frame::Answer { id, answer });
    }

    pub fn renewed(
        &mut self,
        outcome: Result<Issued, Refusal>,
        state: &NodeState,
    ) -> Result<(), LinkEnd> {
        self.is_renewing = false;
        // Its name lapsed as it came back, or the ledger has lost it. Dialling again settles that.
        if matches!(
            outcome,
            Err(Refusal::NameTaken(_) | Refusal::UnknownMember | Refusal::Pending(_))
        ) {
            return Err(LinkEnd::Left);
        }
        // The member must know the CA before it gets the leaf.
        self.session.offer_trust(state, &[], false);
        self.session.send(Frame::Renewed(outcome));
        Ok(())
    }

    fn hear_problems(&mut self, problems: &[Text], now: Instant) {
        let had_any = self.problems.is_some() || !self.grant.member().notes.problems.is_empty();
        if had_any || !problems.is_empty() {
            let first = || Box::new(Problems { unwritten: None, next_write: now });
            self.problems.get_or_insert_with(first).unwritten =
                Some(inventory::bounded(problems.iter().map(Text::as_str)));
        }
    }

    fn check_standing(&self, state: &NodeState) -> Result<(), LinkEnd> {
        let (Some(bundle), member) = (&state.bundle, self.grant.member()) else { return Ok(()) };
        let home = &bundle.home().statement;
        if home.has_revoked(member.listed_key())
            || (member.root.is_some() && bundle.is_withdrawn(&member.name))
        {
            return Err(LinkEnd::Dismissed(Refusal::Revoked));
        }
        self.signer.as_ref().map(|it| it.check(state)).transpose()?;
        // A replica is revoked by its own region, which is not out itself.
        let is_replica_revoked = || {
            bundle
                .get(&member.name)
                .is_some_and(|it| it.statement.has_revoked(self.grant.key().id()))
        };
        let has_left = member
            .root
            .is_some_and(|root| !home.introduces(&member.name, root) || is_replica_revoked());
        if has_left || home.facts().recheck != self.grant.recheck() {
            Err(LinkEnd::Left)
        } else {
            Ok(())
        }
    }
}

impl Link for Downlink {
    type Task = DownlinkTask;

    fn receive(&mut self, frame: Frame, view: &LinkView) -> Result<(), LinkEnd> {
        match self.session.receive(frame, view)? {
            None => {}
            Some(Frame::Ping { latency_us }) => {
                // While pings come the timer never fires, which halves an idle link's wakeups.
                self.session.set_missed(2, view);
                self.session.next_beat = view.now.instant + self.session.heartbeat * 9 / 4;
                self.session.ask(DownlinkTask::Latency(latency_us));
                self.session.send(Frame::Pong { clock: view.now.time, links: view.links });
            }
            Some(Frame::Pong { .. }) => self.session.ask(DownlinkTask::Alive),
            Some(Frame::Renew(request)) if !self.is_renewing => match self.grant.check(request) {
                Ok(request) => {
                    self.is_renewing = true;
                    self.session.ask(DownlinkTask::Renew(request.into()));
                }
                Err(refusal) => self.session.send(Frame::Renewed(Err(refusal))),
            },
            Some(Frame::Dismissed(Refusal::Revoked))
                if self.grant.member().tier == Tier::Global =>
            {
                return Err(LinkEnd::DismissedByPeer);
            }
            Some(Frame::Ask { id, question: Question::Resolve { name, hops } }) => {
                self.session.ask(DownlinkTask::Resolve { id, name, hops })
            }
            Some(Frame::Ask { id, question: Question::Token { service, audience } }) => {
                self.session.ask(DownlinkTask::Token { id, service, audience })
            }
            Some(Frame::Ask {
                id,
                question: Question::Command { id: command_id, command, region, relayed: None },
            }) if self.grant.member().tier == Tier::Agent => {
                self.session.ask(DownlinkTask::Command { id, command_id, command, region })
            }
            Some(Frame::Ask { id, question: Question::Inventory(part) })
                if let (Tier::Region, Some(root)) =
                    (self.grant.member().tier, self.grant.member().root) =>
            {
                self.session.ask(DownlinkTask::Inventory { id, root, part })
            }
            Some(Frame::Problems(problems)) if self.grant.member().tier != Tier::Global => {
                self.hear_problems(&problems, view.now.instant)
            }
            Some(Frame::Answer { id, answer }) => {
                self.session.ask(DownlinkTask::Answered { id, answer })
            }
            Some(_) => return Err(OutOfTurn.into()),
        }
        Ok(())
    }

    fn poll(&mut self, view: &LinkView) -> Result<Instant, LinkEnd> {
        self.check_standing(view.state)?;
        self.session.keep_in_step(view);
        let replicas = view.state.replicas();
        if !Arc::ptr_eq(&self.replicas, replicas)
            && std::mem::replace(&mut self.replicas, replicas.clone()) != *replicas
        {
            self.session.send(Frame::Replicas(replicas.to_vec()));
        }
        // Its pings wait behind something long, so it gets no pongs to go by.
        if self.session.beat(view)? == Some(1) {
            self.ping();
        }
        let mut deadline = self.session.next_beat;
        if let Some(Problems { unwritten, next_write }) = self.problems.as_deref_mut() {
            if let Some(problems) = unwritten.take_if(|_| view.now.instant >= *next_write) {
                *next_write = view.now.instant + self.session.heartbeat.clamp(SECOND, 5 * SECOND);
                self.session.ask(DownlinkTask::Problems(problems));
            }
            deadline = unwritten.as_ref().map_or(deadline, |_| deadline.min(*next_write));
        }
        Ok(deadline)
    }

    fn take_actions(&mut self) -> Vec<Action<DownlinkTask>> {
        std::mem::take(&mut self.session.actions)
    }

    fn neighbour(&self) -> Neighbour {
        let name = self.grant.member().name.clone();
        match self.grant.member().tier {
            Tier::Region => Neighbour::Region { name, relation: Relation::Child },
            Tier::Global => Neighbour::Region { name, relation: Relation::Peer },
            Tier::Agent | Tier::Network => Neighbour::Agent { name, id: self.grant.key().id() },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        control::{
            Renewal,
            members::{self, Selector},
        },
        testing::*,
        wire::{FIRST_CRITICAL_KIND, LeafKey, LeafRequest},
    };

    #[test]
    fn a_revocation_ends_the_link_at_once() {
        let (mut east, _, _, mut down) = linked();
        let web1 = Selector::Agent(label("web1"));
        east.decide(|txn, at| members::revoke(txn, at, &web1, Default::default(), "")).unwrap();
        assert_eq!(
            down.poll(&view(&east.state, start())),
            Err(LinkEnd::Dismissed(Refusal::Revoked))
        );
    }

    #[test]
    fn a_new_ca_goes_before_the_leaf_that_it_signed() {
        let (mut east, web1, _, mut down) = linked();
        east.rotate_now();
        let key = LeafKey::prove(new_node().key(), web1.state.key().id()).unwrap();
        let request = down.grant().check(LeafRequest::Sign(key)).unwrap();
        let leaf =
            east.decide(|txn, at| down.grant().renew(txn, at, &request)).and_then(Renewal::sign);
        down.renewed(leaf, &east.state).unwrap();
        assert!(matches!(sent(&mut down)[..], [Frame::Trust { .. }, Frame::Renewed(Ok(_))]));
    }

    #[test]
    fn part_of_a_frame_counts_as_life_unless_it_trickles() {
        for (per_beat, lasts) in [(100, false), (100_000, true)] {
            let (east, _, _, mut down) = linked();
            let mut beat = |count: u32| {
                down.poll(&LinkView {
                    received: per_beat * u64::from(count),
                    ..view(&east.state, after(HEARTBEAT * count))
                })
            };
            assert_eq!((1..8).all(|count| beat(count).is_ok()), lasts);
        }
    }

    #[test]
    fn what_a_later_version_sends_is_ignored_declined_or_ends_the_link() {
        let (east, _, _, mut down) = linked();
        let now = view(&east.state, start());
        down.receive(Frame::Unknown(FIRST_CRITICAL_KIND - 1), &now).unwrap();
        down.receive(Frame::Ask { id: 7, question: Question::Unknown(50) }, &now).unwrap();
        assert_eq!(sent(&mut down), [Frame::Answer { id: 7, answer: Answer::Unsupported }]);
        assert_eq!(
            down.receive(Frame::Unknown(FIRST_CRITICAL_KIND), &now),
            Err(LinkEnd::NeedsUpgrade)
        );
    }
}
