//! Racing candidates until one admits this node.

use std::{
    cmp::Reverse,
    time::{Duration, Instant},
};

use super::{Search, SearchAction, SearchView};
use crate::{
    discovery::{Candidate, Nearness},
    identity::HostPort,
    join::{
        DialError, Intent, JoinError, VerifiedParent, dial_queue::SLOW, expectation::check_identity,
    },
};

/// After the first good reply, how long a better one may take.
const CHOICE_WINDOW: Duration = Duration::from_millis(10);
const STAGGER: Duration = Duration::from_millis(100);
/// Candidates that no probe has measured are dialled this many at a time, to compare them.
const BATCH: usize = 4;
const ROSTER_PATIENCE: Duration = Duration::from_secs(5);
const MAX_DIALS: usize = 32;
/// A member gives its last address this long before it probes.
const HEAD_START: Duration = Duration::from_millis(300);
pub(super) const REPORT_INTERVAL: Duration = Duration::from_millis(250);

/// What is true from the start of a search to one admission.
pub(super) struct Race<C> {
    pub began: Instant,
    /// How many links a global had at the last look, and since when none has been lost.
    pub links: (usize, Instant),
    /// How many dials and queries are running.
    pub dials: usize,
    ready: Vec<(Box<VerifiedParent>, C)>,
    /// Who is being asked for admission, and whether with the secret. Nobody else is meanwhile.
    asking: Option<(HostPort, bool)>,
    /// No dial starts before this.
    paced_until: Instant,
    /// Whether the wait for a better first reply is over.
    has_waited: bool,
    next_dial: Option<Instant>,
    choose_at: Option<Instant>,
    probe_at: Option<Instant>,
    report_at: Option<Instant>,
}

impl<C> Race<C> {
    pub fn deadline(&self) -> Option<Instant> {
        let own = [self.next_dial, self.choose_at].map(|it| it.filter(|_| self.asking.is_none()));
        own.into_iter().chain([self.probe_at, self.report_at]).flatten().min()
    }

    pub fn wake(&mut self, now: Instant) {
        self.next_dial = Some(now.max(self.paced_until));
    }

    pub(crate) fn rest_until(&mut self, end: Instant) {
        self.paced_until = self.paced_until.max(end);
        self.next_dial = self.next_dial.map(|it| it.max(end));
        self.report_at = self.report_at.map(|it| it.max(end));
    }

    pub(crate) fn dial_passed(&mut self, passed: (Box<VerifiedParent>, C), now: Instant) {
        self.dials = self.dials.saturating_sub(1);
        let has_rivals = passed.0.uses_secret && self.dials > 0;
        self.ready.push(passed);
        self.choose_at =
            Some(if has_rivals { self.choose_at.unwrap_or(now + CHOICE_WINDOW) } else { now });
    }

    pub(crate) fn dial_failed(&mut self, is_lasting: bool, now: Instant) {
        self.dials = self.dials.saturating_sub(1);
        self.wake(now);
        if self.dials == 0 && is_lasting && self.asking.is_none() {
            self.report_at = Some(now);
        }
        if self.dials == 0 && !self.ready.is_empty() {
            self.choose_at = Some(now);
        }
    }

    pub(crate) fn stop_asking(&mut self, now: Instant) -> Option<(HostPort, bool)> {
        self.wake(now);
        self.report_at = Some(now);
        self.asking.take()
    }

    /// Whether a roster that could expect an identity may yet deliver.
    fn awaits_rosters(&self, view: &SearchView) -> bool {
        view.has_silent_source && view.now < self.began + ROSTER_PATIENCE
    }
}

impl<C> Search<C> {
    fn remember_parents(&mut self, view: &SearchView) {
        let known = || {
            view.state.parents.iter().flat_map(|it| {
                it.advertised
                    .iter()
                    .chain([&it.address])
                    .map(|address| (address.clone(), it.region.clone()))
            })
        };
        self.regions.extend(known());
        self.queue.remember(known().map(|(address, _)| address));
    }

    pub(super) fn start(&mut self, view: &SearchView) -> Box<Race<C>> {
        let (parents, now) = (&view.state.parents, view.now);
        self.remember_parents(view);
        Box::new(Race {
            began: now,
            links: (0, now),
            dials: 0,
            ready: Vec::new(),
            asking: None,
            paced_until: now,
            has_waited: false,
            next_dial: Some(now),
            choose_at: None,
            probe_at: Some(if parents.is_empty() { now } else { now + HEAD_START }),
            report_at: Some(now + REPORT_INTERVAL),
        })
    }

    pub(super) fn run(&mut self, race: &mut Race<C>, view: &SearchView) -> Vec<SearchAction<C>> {
        let (now, mut actions) = (view.now, Vec::new());
        let is_due = |time: Option<Instant>| time.is_some_and(|time| time <= now);
        self.is_probing |= race.probe_at.take_if(|at| *at <= now).is_some();
        while race.asking.is_none() && is_due(race.choose_at) {
            actions.extend(self.choose(race, view));
        }
        if is_due(race.report_at) {
            // Another replica, or lost history, may have brought one meanwhile.
            self.remember_parents(view);
            let mut report = self.report(race, view);
            race.report_at = Some(now + REPORT_INTERVAL);
            race.wake(now);
            if let Some((address, _)) = &race.asking {
                report.failures.retain(|it| {
                    !matches!(it, JoinError::Unreachable { error: DialError::Unanswered, .. })
                });
                report.failures.push(JoinError::Receiving(address.clone()));
                race.report_at = None;
            }
            actions.push(SearchAction::Report(report));
        }
        if race.asking.is_none() && is_due(race.next_dial) {
            actions.extend(self.dial(race, view));
        }
        actions
    }

    fn dial(&mut self, race: &mut Race<C>, view: &SearchView) -> Vec<SearchAction<C>> {
        let (parents, now, links) = (&view.state.parents, view.now, view.linked.len());
        race.links = (links, if links < race.links.0 { now } else { race.links.1 });
        let last_used = parents.first().map(|it| &it.address);
        let room = BATCH.min(MAX_DIALS.saturating_sub(race.dials));
        let (mut due, next) = self.queue.due(room, last_used, self.has_way(race, view), now);
        race.next_dial = next.map(|next| next.max(now + STAGGER));
        let Some(best) = due.first() else { return Vec::new() };
        let is_first_reply = best.sighting.is_some() && parents.is_empty() && !race.has_waited;
        race.has_waited = true;
        race.paced_until = now + if is_first_reply { CHOICE_WINDOW } else { STAGGER };
        race.next_dial = Some(race.paced_until);
        if is_first_reply {
            return Vec::new();
        }
        let is_clear_favourite = best.sighting.is_some()
            || (Some(&best.address) == last_used && self.queue.is_untried(&best.address));
        let has_rivals = due.len() > 1 || race.dials > 0;
        // The query proves the secret too, so it is left out where a roster may yet object.
        let is_constrained = race.awaits_rosters(view)
            || self.queue.candidates().any(|it| {
                it.identity.is_some()
                    && due.iter().any(|due| due.address == it.address && due != it)
            });
        let wants_sighting =
            parents.is_empty() && !is_clear_favourite && has_rivals && !is_constrained;
        due.truncate(if is_clear_favourite { 1 } else { BATCH });
        race.dials += due.len();
        let (must_rejoin, may_roam) = (self.must_rejoin, self.may_roam(race, now));
        let dial = |candidate: Candidate| SearchAction::Dial {
            intent: Intent {
                must_rejoin,
                may_roam,
                wants_sighting,
                route: self.queue.route(&candidate.address),
            },
            progress: self.queue.start(&candidate.address, now),
            candidate: candidate.into(),
        };
        due.into_iter().map(dial).collect()
    }

    /// Takes up the best verified candidate.
    fn choose(&mut self, race: &mut Race<C>, view: &SearchView) -> Option<SearchAction<C>> {
        let now = view.now;
        if race.ready.iter().any(|(it, _)| it.uses_secret) && race.awaits_rosters(view) {
            race.choose_at = Some(now + CHOICE_WINDOW);
            return None;
        }
        let nearness =
            Nearness::among(race.ready.iter().filter_map(|(it, _)| it.sighting.as_ref()));
        race.ready.sort_by_key(|(it, _)| {
            Reverse((it.uses_secret, it.sighting.as_ref().map(|it| nearness.rank(it))))
        });
        let best = race.ready.pop();
        race.choose_at = race.choose_at.filter(|_| !race.ready.is_empty());
        race.report_at = Some(now);
        race.wake(now);
        let (parent, connection) = best?;
        let address = parent.address.clone();
        self.regions.insert(address.clone(), parent.region().clone());
        if view.linked.contains(parent.region())
            || (parent.uses_secret
                && self.asked.as_ref().is_some_and(|(asked, _)| *asked != address))
        {
            self.queue.abandon(&address);
            return None;
        }
        // It was dialled as one source listed it, and must be what every source expects there.
        let mismatch = self
            .queue
            .candidates()
            .filter(|it| it.address == address)
            .find_map(|it| check_identity(&parent.chain, it).err());
        if let Some(mismatch) = mismatch {
            self.failed(&address, mismatch, false, now);
            return None;
        }
        // A stranger must not hold up the others, so it goes back among the dials.
        if !parent.is_proved {
            race.dials += 1;
            return Some(SearchAction::Query(parent, connection));
        }
        (race.asking, race.report_at) = (Some((address, parent.uses_secret)), Some(now + SLOW));
        Some(SearchAction::Join(parent, connection))
    }
}
