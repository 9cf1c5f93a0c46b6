//! The candidates that a search knows, and when each may be dialled.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{DialError, DialRoute, JoinError, Progress};
use crate::{
    Backoff, chance,
    discovery::{Candidate, Change, DNS_SOURCE, Nearness, UDP_SOURCE, srv_target},
    identity::{HostPort, Text},
    wire::Refusal,
};

const FIRST_RETRY: Duration = Duration::from_millis(250);
/// A clone must not keep the real node busy.
const CLONE_RETRY: Duration = Duration::from_secs(30);
const PENDING_RETRY: Duration = Duration::from_secs(1);
/// Whoever has said that this node is revoked is asked again after so many heartbeats. The other
/// addresses go on being tried, since that may have been a thief.
const REVOKED_RETRY: u32 = 12;
/// A dial that has taken this long is worth telling the user about.
pub(super) const SLOW: Duration = Duration::from_millis(1500);
const MAX_FAILURES_SHOWN: usize = 3;

/// The source of the addresses in the node's own record.
const REMEMBERED: &str = "";

pub(super) struct Attempts {
    due: Instant,
    backoff: Backoff,
    count: u32,
    running: Option<(Progress, Instant)>,
    failure: Option<JoinError>,
    avoids_proxy: bool,
}

impl Attempts {
    /// A private address may be another machine on the far side of the environment's proxy. So
    /// the two ways take turns, until a parent speaks on one. Returns what both have come to.
    fn change_way(&mut self, failure: JoinError, proxy: Option<Text>) -> JoinError {
        if failure.refusal().is_some() || matches!(failure, JoinError::Itself { .. }) {
            return failure;
        }
        let was_direct = std::mem::replace(&mut self.avoids_proxy, proxy.is_some());
        match (proxy, self.failure.take()) {
            (Some(proxy), Some(JoinError::Proxied { without, .. })) => {
                JoinError::Proxied { proxy, with: failure.into(), without }
            }
            (Some(proxy), _) => JoinError::Proxied { proxy, with: failure.into(), without: None },
            (None, Some(JoinError::Proxied { proxy, with, .. })) if was_direct => {
                JoinError::Proxied { proxy, with, without: Some(failure.into()) }
            }
            (None, _) => failure,
        }
    }
}

pub(super) struct DialQueue {
    candidates: BTreeMap<(Arc<str>, String), Candidate>,
    attempts: HashMap<HostPort, Attempts>,
    heartbeat: Duration,
    longest_retry: Duration,
    /// Varies the order of equal candidates between nodes, so that they spread.
    shuffle: u64,
}

impl DialQueue {
    pub fn new(heartbeat: Duration) -> Self {
        Self {
            candidates: BTreeMap::new(),
            attempts: HashMap::new(),
            heartbeat,
            longest_retry: (2 * heartbeat).clamp(Duration::from_secs(1), Duration::from_secs(8)),
            shuffle: chance::pick(),
        }
    }

    pub fn apply(&mut self, source: Arc<str>, change: Change<Candidate>) {
        let outdated = match change {
            Change::Put { key, item, .. } => {
                let differs =
                    |old: &Candidate| old.address != item.address || old.identity != item.identity;
                self.candidates.insert((source, key), item.clone()).filter(differs)
            }
            Change::Remove { key } => self.candidates.remove(&(source, key)),
            Change::Sync => None,
        };
        if let Some(old) = outdated
            && self.attempts.get(&old.address).is_some_and(|it| it.running.is_none())
        {
            self.attempts.remove(&old.address);
        }
    }

    pub fn remember(&mut self, addresses: impl Iterator<Item = HostPort>) {
        self.candidates.retain(|(source, _), _| &**source != REMEMBERED);
        self.candidates.extend(
            addresses.map(|address| ((REMEMBERED.into(), address.to_string()), address.into())),
        );
    }

    pub fn candidates(&self) -> impl Iterator<Item = &Candidate> {
        self.candidates.values()
    }

    /// What one source lists at an address, with its key.
    fn listed_by(&self, source: &str, address: &HostPort) -> Option<&str> {
        let from = self.candidates.range((Arc::from(source), String::new())..);
        let mut own = from.take_while(|((it, _), _)| &**it == source);
        own.find(|(_, it)| it.address == *address).map(|((_, key), _)| key.as_str())
    }

    pub fn route(&self, address: &HostPort) -> DialRoute {
        let avoids_proxy = self.attempts.get(address).is_some_and(|it| it.avoids_proxy);
        let target = self.listed_by(DNS_SOURCE, address).and_then(srv_target);
        DialRoute {
            is_direct: avoids_proxy || self.listed_by(UDP_SOURCE, address).is_some(),
            server_name: target.map(Arc::from),
        }
    }

    pub(crate) fn has_failed(&self, address: &HostPort) -> bool {
        self.attempts.get(address).is_some_and(|it| it.failure.is_some())
    }

    pub(crate) fn is_untried(&self, address: &HostPort) -> bool {
        !self.attempts.contains_key(address)
    }

    /// Up to `count` wanted candidates that may be dialled now, best first, and when the next
    /// of the others may be. `first` goes before all.
    pub fn due(
        &self,
        count: usize,
        first: Option<&HostPort>,
        is_wanted: impl Fn(&Candidate) -> bool,
        now: Instant,
    ) -> (Vec<Candidate>, Option<Instant>) {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        let nearness = Nearness::among(
            self.candidates().filter(|it| is_wanted(it)).filter_map(|it| it.sighting.as_ref()),
        );
        let (mut ranked, mut next) = (Vec::new(), None::<Instant>);
        for ((source, _), candidate) in self.candidates.iter().filter(|(_, it)| is_wanted(it)) {
            let attempts = self.attempts.get(&candidate.address);
            match attempts {
                Some(it) if it.running.is_some() => continue,
                Some(it) if it.due > now => {
                    next = Some(next.map_or(it.due, |next| next.min(it.due)))
                }
                _ => {
                    let is_advertised = candidate
                        .sighting
                        .as_ref()
                        .is_some_and(|it| it.node.address != candidate.address);
                    let rank = (
                        // Its backoff paces a remembered address, so no roster need go before it.
                        attempts.filter(|_| &**source != REMEMBERED).map_or(0, |it| it.count),
                        first != Some(&candidate.address),
                        &**source != REMEMBERED,
                        candidate
                            .sighting
                            .as_ref()
                            .map_or((u32::MAX, 0, false), |it| nearness.rank(it)),
                        is_advertised,
                        BuildHasherDefault::<DefaultHasher>::new()
                            .hash_one((self.shuffle, &candidate.address)),
                    );
                    ranked.push((rank, candidate));
                }
            }
        }
        if ranked.len() > count {
            ranked.select_nth_unstable_by_key(count, |(rank, _)| *rank);
            ranked.truncate(count);
            next = Some(now);
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        let mut seen = std::collections::HashSet::new();
        let distinct = ranked.into_iter().map(|(_, it)| it).filter(|it| seen.insert(&it.address));
        (distinct.cloned().collect(), next)
    }

    pub fn start(&mut self, address: &HostPort, now: Instant) -> Progress {
        let backoff = Backoff::new(FIRST_RETRY, self.longest_retry);
        let attempts = self.attempts.entry(address.clone()).or_insert(Attempts {
            due: now,
            backoff,
            count: 0,
            running: None,
            failure: None,
            avoids_proxy: false,
        });
        attempts.count = attempts.count.saturating_add(1);
        attempts.running.insert((Progress::default(), now)).0.clone()
    }

    pub fn fail(&mut self, address: &HostPort, failure: JoinError, now: Instant) {
        let Some(attempts) = self.attempts.get_mut(address) else { return };
        let proxy = attempts.running.as_ref().and_then(|(it, _)| it.optional_proxy());
        let failure = attempts.change_way(failure, proxy);
        let delay = match failure {
            JoinError::Proxied { without: None, .. } => Duration::ZERO,
            _ => attempts.backoff.next_delay(),
        };
        attempts.due = now
            + match failure.refusal() {
                Some(Refusal::Duplicate) => CLONE_RETRY + delay,
                Some(Refusal::Revoked) => self.heartbeat * REVOKED_RETRY,
                Some(Refusal::Pending(_)) => delay.min(PENDING_RETRY),
                _ if matches!(failure, JoinError::Itself { .. }) => 60 * self.longest_retry,
                _ => delay,
            };
        (attempts.running, attempts.failure) = (None, Some(failure));
    }

    /// For an attempt that is to be made again in another way. Its backoff stays.
    pub(crate) fn retry_now(&mut self, address: &HostPort) {
        if let Some(attempts) = self.attempts.get_mut(address) {
            attempts.running = None;
        }
    }

    /// Ends an attempt that neither failed nor succeeded.
    pub(crate) fn abandon(&mut self, address: &HostPort) {
        self.attempts.remove(address);
    }

    /// After a join: the dials that lost the race were dropped, and the winner starts afresh.
    pub(crate) fn succeed(&mut self, address: &HostPort, forget_others: bool) {
        self.attempts
            .retain(|other, it| other != address && !forget_others && it.running.is_none());
    }

    pub fn hurry(&mut self, now: Instant) {
        self.attempts.values_mut().for_each(|it| (it.due, it.failure) = (now, None));
    }

    /// Whether every wanted candidate has been tried and none is being dialled.
    pub(crate) fn all_failed(
        &self,
        is_wanted: impl Fn(&Candidate) -> bool,
        test: impl Fn(&JoinError) -> bool,
    ) -> bool {
        let has_failed =
            |it: &Attempts| it.running.is_none() && it.failure.as_ref().is_some_and(&test);
        self.candidates()
            .filter(|it| is_wanted(it))
            .all(|it| self.attempts.get(&it.address).is_some_and(has_failed))
    }

    /// The most telling failures, the best first.
    pub fn failures(
        &self,
        is_relevant: impl Fn(&HostPort) -> bool,
        now: Instant,
    ) -> Vec<JoinError> {
        let mut best: Vec<(&HostPort, JoinError)> = Vec::new();
        for (address, attempts) in self.attempts.iter().filter(|(address, _)| is_relevant(address))
        {
            let slow = attempts.running.as_ref().filter(|(_, since)| now >= *since + SLOW);
            let waiting: Option<DialError> = slow.map(|(progress, _)| progress.if_given_up());
            let waiting =
                || waiting.map(|error| JoinError::Unreachable { address: address.clone(), error });
            best.extend(
                attempts.failure.clone().or_else(waiting).map(|failure| (address, failure)),
            );
            best.sort_by_key(|(address, failure)| (std::cmp::Reverse(failure.weight()), *address));
            best.truncate(MAX_FAILURES_SHOWN);
        }
        best.into_iter().map(|(_, failure)| failure).collect()
    }
}
