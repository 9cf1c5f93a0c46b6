//! Keeping a node linked: when to look for a parent, whom to dial, and whom to ask.

mod eligibility;
mod race;
mod report;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use self::race::Race;
use super::{
    Intent, JoinClient, JoinError, Progress, VerifiedParent, dial_queue::DialQueue,
    precedence::Precedence,
};
use crate::{
    Backoff, chance,
    discovery::{Candidate, Change, STATIC_SOURCE},
    identity::{HostPort, Label, Role},
    state::NodeState,
    wire::Refusal,
};

pub use report::SearchReport;

/// The first redial after a lost link comes at a random point in this time.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// A crowd comes back at about 830 a second. Any faster than the controller can admit, and
/// handshakes would time out half done and be paid for twice.
const SPREAD_PER_LINK: Duration = Duration::from_micros(1200);
const LONGEST_SPREAD: Duration = Duration::from_secs(20);
/// After a costly pass over all candidates, the search rests this many times as long.
const REST: u32 = 4;
/// How often a parent whose reply was lost is asked again before any other is.
const LOYALTY: u32 = 3;

/// How much later a node redials, having lost a parent with this many links.
pub fn spread_of(crowd: u32) -> Duration {
    (SPREAD_PER_LINK * crowd).min(LONGEST_SPREAD).mul_f64(chance::pick())
}

/// `C` is the driver's connection. Dropping one closes it.
pub struct Search<C> {
    client: Arc<JoinClient>,
    phase: Phase<C>,
    queue: DialQueue,
    precedence: Precedence,
    pause: Backoff,
    is_probing: bool,
    /// The parent that may have admitted this node already, and the tries that it has left.
    asked: Option<(HostPort, u32)>,
    must_rejoin: bool,

    /// Which region answered at an address. A global leaves alone those that it is linked with.
    regions: HashMap<HostPort, Label>,
}

enum Phase<C> {
    Paused { until: Instant },
    Racing(Box<Race<C>>),
    Linked { since: Instant },
}

/// What the search may look at.
pub struct SearchView<'a> {
    pub state: &'a NodeState,
    /// On a global, the regions that it has a link with, whoever dialled.
    pub linked: BTreeSet<Label>,
    /// Whether a source other than UDP has neither delivered nor failed yet.
    pub has_silent_source: bool,
    pub now: Instant,
}

pub enum SearchAction<C> {
    /// Connect, run [`JoinClient::check`], and tell [`Search::checked`].
    Dial {
        candidate: Box<Candidate>,
        intent: Intent,
        progress: Progress,
    },
    /// Run [`JoinClient::query`], and tell [`Search::checked`].
    Query(Box<VerifiedParent>, C),
    /// Run [`JoinClient::request`], and tell [`Search::answered`].
    Join(Box<VerifiedParent>, C),
    Report(SearchReport),
}

impl<C> Search<C> {
    pub fn new(client: Arc<JoinClient>, now: Instant) -> Self {
        let settings = &client.settings;
        let mut queue = DialQueue::new(settings.heartbeat);
        // Their source repeats them, but perhaps only after the first dial.
        for address in &settings.parents {
            let (key, item) = (address.to_string(), address.clone().into());
            queue.apply(STATIC_SOURCE.into(), Change::Put { key, item, initial: true });
        }
        Self {
            precedence: Precedence::new(settings.parents.clone()),
            client,
            phase: Phase::Paused { until: now },
            queue,
            pause: Backoff::new(FIRST_PAUSE, LONGEST_PAUSE),
            is_probing: false,
            asked: None,
            must_rejoin: false,

            regions: HashMap::new(),
        }
    }

    /// Whether the UDP source should run.
    pub fn is_probing(&self) -> bool {
        self.is_probing
    }

    /// Call it after every event, when the node's state changes, and at the deadline that it returns.
    pub fn poll(&mut self, view: &SearchView) -> (Vec<SearchAction<C>>, Option<Instant>) {
        let mut race = match std::mem::replace(&mut self.phase, Phase::Paused { until: view.now }) {
            Phase::Racing(race) => race,
            Phase::Paused { until } if until <= view.now && self.has_goal(view.state) => {
                self.start(view)
            }
            waiting => {
                self.phase = waiting;
                let deadline = match self.phase {
                    Phase::Paused { until } if until > view.now => Some(until),
                    _ => None,
                };
                return (Vec::new(), deadline);
            }
        };
        let actions = self.run(&mut race, view);

        let deadline = race.deadline();
        self.phase = Phase::Racing(race);
        (actions, deadline)
    }

    pub fn candidate(&mut self, source: Arc<str>, change: Change<Candidate>, now: Instant) {
        self.queue.apply(source, change);
        self.wake(now);
    }

    /// Tries every candidate again now.
    pub fn hurry(&mut self, now: Instant) {
        self.queue.hurry(now);
        self.wake(now);
    }

    /// Going through a huge roster takes a while, and must leave time for everything else.
    pub fn rest(&mut self, spent: Duration, now: Instant) {
        if let Phase::Racing(race) = &mut self.phase {
            race.rest_until(now + REST * spent);
        }
    }

    pub fn checked(
        &mut self,
        address: &HostPort,
        outcome: Result<(Box<VerifiedParent>, C), JoinError>,
        now: Instant,
    ) {
        let Phase::Racing(race) = &mut self.phase else { return };
        match outcome {
            Ok(passed) => race.dial_passed(passed, now),
            Err(failure) => {
                race.dial_failed(failure.is_lasting(), now);
                self.failed(address, failure, false, now);
            }
        }
    }

    /// After a success, drop the dials that are still running.
    pub fn answered(&mut self, outcome: Result<(), JoinError>, now: Instant) {
        let is_global = self.is_global();
        let Phase::Racing(race) = &mut self.phase else { return };
        let Some((address, uses_secret)) = race.stop_asking(now) else { return };
        let Err(failure) = outcome else {
            (self.asked, self.must_rejoin, self.is_probing) = (None, false, is_global);
            self.queue.succeed(&address, !is_global);
            self.precedence.linked(&address, now);
            // A global goes on to its next peer.
            self.phase = if is_global {
                Phase::Paused { until: now + FIRST_PAUSE / 2 }
            } else {
                Phase::Linked { since: now }
            };
            return;
        };

        self.must_rejoin =
            failure.refusal() == Some(&Refusal::UnknownMember) && self.client.seal.is_some();
        if self.must_rejoin && !uses_secret {
            self.queue.retry_now(&address);
        } else {
            self.failed(&address, failure, uses_secret && !is_global, now);
        }
    }

    /// `crowd` is how many links the parent had.
    pub fn link_ended(&mut self, crowd: u32, now: Instant) {
        let Phase::Linked { since } = self.phase else { return };
        // A link that keeps dying young is redialled ever more slowly.
        if now > since + self.client.settings.heartbeat.min(Duration::from_secs(1)) {
            self.pause.reset();
        }
        let spread = spread_of(crowd);
        self.phase = Phase::Paused { until: now + self.pause.next_delay() + spread };
    }

    fn is_global(&self) -> bool {
        self.client.settings.role == Role::Global
    }

    /// A replica may get a parent from the others, and a restored controller from lost history.
    fn has_goal(&self, state: &NodeState) -> bool {
        !state.parents.is_empty() || self.client.seal.is_some()
    }

    fn wake(&mut self, now: Instant) {
        if let Phase::Racing(race) = &mut self.phase {
            race.wake(now);
        }
    }

    /// `was_asked` says that this node sent its proof there, and may now be in that ledger.
    fn failed(&mut self, address: &HostPort, failure: JoinError, was_asked: bool, now: Instant) {
        tracing::debug!("{failure}");
        let left = self.asked.as_ref().filter(|(asked, _)| asked == address).map(|(_, left)| *left);
        if was_asked || left.is_some() {
            let left = match (&failure, left) {
                (JoinError::Refused { refusal: Refusal::Pending(_), .. }, _)
                | (JoinError::NoReply { .. }, None) => LOYALTY,
                (JoinError::NoReply { .. } | JoinError::Unreachable { .. }, Some(left)) => left - 1,
                _ => 0,
            };
            self.asked = (left > 0).then(|| (address.clone(), left));
        }
        self.queue.fail(address, failure, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        identity::{Secret, Text},
        state::StateChange,
        testing::*,
    };

    fn poll(search: &mut Search<()>, agent: &Agent, at: Duration) -> Vec<String> {
        let view = SearchView {
            state: &agent.state,
            linked: BTreeSet::new(),
            has_silent_source: false,
            now: after(at).instant,
        };
        let word = |action| match action {
            SearchAction::Dial { candidate, .. } => Some(format!("dial {}", candidate.address)),
            SearchAction::Query(parent, ()) => Some(format!("query {}", parent.address)),
            SearchAction::Join(parent, ()) => Some(format!("join {}", parent.address)),
            SearchAction::Report(_) => None,
        };
        let mut words: Vec<_> = search.poll(&view).0.into_iter().filter_map(word).collect();
        words.sort();
        words
    }

    fn pass(search: &mut Search<()>, agent: &Agent, east: &East, address: &str, at: Duration) {
        search.checked(
            &address.parse().unwrap(),
            agent.check(east, address).map(|it| (it, ())),
            after(at).instant,
        );
    }

    #[test]
    fn only_one_parent_is_asked_at_a_time_and_one_whose_reply_was_lost_is_asked_again() {
        let east = East::new();
        let web1 = Agent::new("web1", east.secret(), &["a:1", "b:1"]);
        let search = &mut Search::new(web1.client.clone(), start().instant);
        assert_eq!(poll(search, &web1, Duration::ZERO), ["dial a:1", "dial b:1"]);
        pass(search, &web1, &east, "a:1", Duration::ZERO);
        assert_eq!(poll(search, &web1, SECOND), ["join a:1"]);
        pass(search, &web1, &east, "b:1", SECOND);
        assert_eq!(poll(search, &web1, 2 * SECOND), [""; 0]);

        search.answered(
            Err(JoinError::NoReply { address: "a:1".parse().unwrap(), fault: Text::default() }),
            after(2 * SECOND).instant,
        );
        assert_eq!(poll(search, &web1, 4 * SECOND), ["dial a:1"]);
    }

    #[test]
    fn a_parent_that_has_proved_nothing_holds_up_no_other() {
        let east = East::new();
        let web1 = Agent::new("web1", Secret { pin: None, ..east.secret() }, &["a:1", "b:1"]);
        let search = &mut Search::new(web1.client.clone(), start().instant);
        poll(search, &web1, Duration::ZERO);
        ["a:1", "b:1"]
            .into_iter()
            .for_each(|address| pass(search, &web1, &east, address, Duration::ZERO));
        assert_eq!(poll(search, &web1, SECOND), ["query a:1", "query b:1"]);
    }

    #[test]
    fn a_lost_link_is_redialled_after_a_pause() {
        let (east, web1, ..) = linked();
        let search = &mut Search::new(web1.client.clone(), start().instant);
        for round in [Duration::ZERO, 100 * SECOND] {
            assert_eq!(poll(search, &web1, round), ["dial east:32005"]);
            pass(search, &web1, &east, "east", round);
            assert_eq!(poll(search, &web1, round), ["join east:32005"]);
            search.answered(Ok(()), after(round).instant);
            assert_eq!(poll(search, &web1, round + 50 * SECOND), [""; 0]);
            search.link_ended(0, after(round + 50 * SECOND).instant);
            assert_eq!(poll(search, &web1, round + 50 * SECOND), [""; 0]);
        }
    }

    #[test]
    fn whoever_says_that_the_node_is_revoked_is_asked_again_after_twelve_heartbeats() {
        let (east, mut web1, ..) = linked();
        let search = &mut Search::new(web1.client.clone(), start().instant);
        poll(search, &web1, Duration::ZERO);
        pass(search, &web1, &east, "east", Duration::ZERO);
        assert_eq!(poll(search, &web1, Duration::ZERO), ["join east:32005"]);
        let address = "east".parse().unwrap();
        search.answered(
            Err(JoinError::Refused { address, refusal: Refusal::Revoked }),
            start().instant,
        );
        web1.state.apply(StateChange::RevokedBy(label("east")));
        let heartbeat = web1.client.settings.heartbeat;
        assert_eq!(poll(search, &web1, 11 * heartbeat), [""; 0]);
        assert_eq!(poll(search, &web1, 12 * heartbeat + SECOND), ["dial east:32005"]);
    }
}
