//! Racing candidates until one admits this node.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep_until},
};

use super::{Applicant, Approach, Intent, JoinError, Linked, prospects::Prospects};
use crate::{
    discovery::{Candidate, Nearness, hub::Subscription},
    identity::{HostPort, Label, Role, Tier},
    store::Record,
    wire::Refusal,
};

/// After the first good reply, how long a better one may take.
const CHOICE_WINDOW: Duration = Duration::from_millis(10);
const STAGGER: Duration = Duration::from_millis(100);
/// Candidates that no probe has measured are dialled this many at a time, to compare them.
const BATCH: usize = 4;
const MAX_DIALS: usize = 32;
/// A member gives its last address this long before it probes.
const HEAD_START: Duration = Duration::from_millis(300);
const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// After a pass over all candidates, the search rests this many times as long.
const REST: u32 = 4;
/// How often a parent whose reply was lost is asked again before any other is.
const LOYALTY: u32 = 3;

/// Why the search has not ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    /// The most telling first.
    pub failures: Vec<JoinError>,
    /// Whether searching on is unlikely to help.
    pub is_final: bool,
}

type Dial = BoxFuture<'static, (HostPort, Result<Approach, JoinError>)>;

pub struct Search {
    applicant: Arc<Applicant>,
    subscription: Subscription<Candidate>,
    prospects: Prospects,
    /// Switches the UDP source on and off.
    probing: watch::Sender<bool>,
    standing: watch::Sender<Standing>,
    hurry: Arc<Notify>,
    /// The parent that may have admitted this node already, and the tries that it has left.
    asked: Option<(HostPort, u32)>,
    must_rejoin: bool,
    /// Which region answered at an address. A global leaves alone those that it is linked with.
    regions: HashMap<HostPort, Label>,
}

/// What is true of one call of [`Search::next`].
struct Race<'a> {
    began: Instant,
    /// The globals that this one has a link with.
    linked: &'a (dyn Fn() -> BTreeSet<Label> + Sync),
    dials: FuturesUnordered<Dial>,
    ready: Vec<Approach>,
    next_dial: Option<Instant>,
    /// No dial starts before this.
    paced_until: Instant,
    /// Whether the wait for a better first reply is over.
    has_waited: bool,
    choose_at: Option<Instant>,
}

impl Search {
    pub fn new(
        applicant: Arc<Applicant>,
        subscription: Subscription<Candidate>,
        probing: watch::Sender<bool>,
        standing: watch::Sender<Standing>,
        hurry: Arc<Notify>,
    ) -> Self {
        let longest_retry =
            (2 * applicant.config.heartbeat).clamp(Duration::from_secs(1), Duration::from_secs(8));
        let prospects = Prospects::new(longest_retry);
        Self {
            applicant,
            subscription,
            prospects,
            probing,
            standing,
            hurry,
            asked: None,
            must_rejoin: false,
            regions: HashMap::new(),
        }
    }

    fn is_global(&self) -> bool {
        self.applicant.config.role() == Role::Global
    }

    /// Searches until a parent, or for a global one more peer, has admitted this node.
    pub async fn next(&mut self, linked: &(dyn Fn() -> BTreeSet<Label> + Sync)) -> Linked {
        let (record, now) = (self.applicant.holdings.record(), Instant::now());
        for parent in &record.parents {
            let addresses = parent.advertised.iter().chain([&parent.address]);
            self.regions.extend(addresses.map(|address| (address.clone(), parent.region.clone())));
        }
        self.prospects.remember(
            record.parents.iter().flat_map(|it| it.advertised.iter().chain([&it.address])).cloned(),
        );
        let mut race = Race {
            began: now,
            linked,
            dials: FuturesUnordered::new(),
            ready: Vec::new(),
            next_dial: Some(now),
            paced_until: now,
            has_waited: false,
            choose_at: None,
        };
        let mut report_at = now + REPORT_INTERVAL;
        let probe_at = if record.parents.is_empty() { now } else { now + HEAD_START };
        loop {
            if Instant::now() >= probe_at {
                self.probing.send_if_modified(|probing| !std::mem::replace(probing, true));
            }
            tokio::select! {
                biased;
                () = until(race.choose_at) => {
                    if let Some(linked) = self.choose(&mut race).await {
                        self.prospects.succeed(&linked.address, !self.is_global());
                        self.probing.send_replace(self.is_global());
                        self.standing.send_replace(Standing::default());
                        return linked;
                    }
                    self.report(&race);
                }
                Some((address, outcome)) = race.dials.next() => self.dialed(&mut race, &address, outcome),
                () = sleep_until(report_at) => {
                    let began = Instant::now();
                    self.report(&race);
                    report_at = Instant::now() + REPORT_INTERVAL.max(REST * began.elapsed());
                    race.wake(Instant::now());
                }
                (source, change) = self.subscription.next() => {
                    self.prospects.apply(source, change);
                    self.catch_up(&mut race);
                }
                () = self.hurry.notified() => {
                    self.prospects.hurry(Instant::now());
                    race.wake(Instant::now());
                }
                () = until(race.next_dial) => self.dial(&mut race),
            }
        }
    }

    fn catch_up(&mut self, race: &mut Race) {
        while let Some((source, change)) = self.subscription.try_next() {
            self.prospects.apply(source, change);
        }
        race.wake(Instant::now());
    }

    fn may_roam(&self, race: &Race) -> bool {
        let config = &self.applicant.config;
        config.roam && race.began.elapsed() >= 3 * config.heartbeat
    }

    /// Which candidates are worth a dial, going by what discovery says of them.
    fn wanted(&self, race: &Race) -> impl Fn(&Candidate) -> bool + use<'_> {
        let (record, linked, may_roam) =
            (self.applicant.holdings.record(), (race.linked)(), self.may_roam(race));
        let config = &self.applicant.config;
        // A global's own token pins itself, and so says that the others dial it.
        let pins_itself = |record: &Record| {
            let pin = config.join_secret().and_then(|it| it.pin);
            self.is_global()
                && pin
                    .zip(record.home())
                    .is_some_and(|(pin, home)| crate::trust::lineage::contains(&home.lineage, pin))
        };
        let seeks_new = self.applicant.seal.is_some()
            && (record.parents.is_empty() || self.is_global() || may_roam);
        let seeks_strangers = seeks_new && !pins_itself(&record);
        move |candidate| {
            let node = candidate.sighting.as_ref().map(|it| &it.node);
            let region = node.map(|it| &it.region).or(self.regions.get(&candidate.address));
            let parent = region.and_then(|region| record.parent(region));
            if region.is_some_and(|it| linked.contains(it))
                || parent.is_some_and(|it| it.has_revoked_us)
            {
                return false;
            }
            if let Some((asked, _)) = &self.asked {
                return *asked == candidate.address;
            }
            let Some(node) = node else { return true };
            let home = record.bundle.as_ref().map(|it| it.home());
            let is_out = home.is_some_and(|it| {
                it.has_revoked(node.root)
                    || (config.role().is_controller() && it.statement.root() == node.root)
            });
            let is_known = record.bundle.as_ref().is_some_and(|it| it.get(&node.region).is_some());
            let may_admit =
                node.tier != Tier::Network && (seeks_strangers || (seeks_new && is_known));
            !is_out && (parent.is_some_and(|it| it.root == node.root) || may_admit)
        }
    }

    fn dial(&mut self, race: &mut Race) {
        let (record, now) = (self.applicant.holdings.record(), Instant::now());
        let last_used = record.parents.first().map(|it| &it.address);
        let room = BATCH.min(MAX_DIALS - race.dials.len());
        let (mut due, next) = self.prospects.due(room, last_used, self.wanted(race), now);
        // Going through a huge roster takes a while, and must leave time for everything else.
        let (now, rest) = (Instant::now(), REST * now.elapsed());
        race.next_dial = next.map(|next| next.max(now + STAGGER.max(rest)));
        race.paced_until = now + rest;
        let Some(best) = due.first() else { return };
        let is_first_reply =
            best.sighting.is_some() && record.parents.is_empty() && !race.has_waited;
        race.has_waited = true;
        if is_first_reply {
            race.paced_until = now + CHOICE_WINDOW;
            return race.next_dial = Some(race.paced_until);
        }
        let is_clear_favourite = best.sighting.is_some()
            || (Some(&best.address) == last_used && self.prospects.is_untried(&best.address));
        let wants_record = record.parents.is_empty()
            && !is_clear_favourite
            && (due.len() > 1 || !race.dials.is_empty());
        due.truncate(if is_clear_favourite { 1 } else { BATCH });
        let intent =
            Intent { must_rejoin: self.must_rejoin, may_roam: self.may_roam(race), wants_record };
        for candidate in due {
            let (applicant, progress) =
                (self.applicant.clone(), self.prospects.start(&candidate.address, now));
            race.dials.push(Box::pin(async move {
                let outcome = applicant.approach(&candidate, intent, &progress).await;
                (candidate.address, outcome)
            }));
        }
        race.paced_until = now + STAGGER.max(rest);
        race.next_dial = Some(race.paced_until);
    }

    fn dialed(
        &mut self,
        race: &mut Race,
        address: &HostPort,
        outcome: Result<Approach, JoinError>,
    ) {
        let now = Instant::now();
        match outcome {
            Ok(approach) => {
                let has_rivals = approach.uses_secret && !race.dials.is_empty();
                race.choose_at.get_or_insert(if has_rivals { now + CHOICE_WINDOW } else { now });
                race.ready.push(approach);
            }
            Err(failure) => {
                let is_lasting = failure.is_lasting();
                self.failed(address, failure, false);
                if is_lasting && race.dials.is_empty() {
                    self.report(race);
                }
            }
        }
        if race.dials.is_empty() && !race.ready.is_empty() {
            race.choose_at = Some(now);
        }
    }

    /// Asks the best verified candidate, and no other at the same time.
    async fn choose(&mut self, race: &mut Race<'_>) -> Option<Linked> {
        let nearness = Nearness::among(race.ready.iter().filter_map(|it| it.sighting.as_ref()));
        let rank =
            |it: &Approach| (it.uses_secret, it.sighting.as_ref().map(|it| nearness.rank(it)));
        race.ready.sort_by_key(|it| std::cmp::Reverse(rank(it)));
        let approach = race.ready.pop();
        race.choose_at = race.choose_at.filter(|_| !race.ready.is_empty());
        let approach = approach?;
        let (address, region, uses_secret) = (
            approach.address.clone(),
            approach.chain.leaf.identity.region.clone(),
            approach.uses_secret,
        );
        self.regions.insert(address.clone(), region.clone());
        if (race.linked)().contains(&region)
            || self.asked.as_ref().is_some_and(|(asked, _)| *asked != address)
        {
            self.prospects.abandon(&address);
            return None;
        }
        match self.applicant.apply(approach).await {
            Ok(linked) => {
                (self.asked, self.must_rejoin) = (None, false);
                Some(linked)
            }
            Err(failure) => {
                let can_rejoin = failure.refusal() == Some(&Refusal::UnknownMember)
                    && self.applicant.seal.is_some();
                self.must_rejoin = can_rejoin;
                if can_rejoin && !uses_secret {
                    self.prospects.abandon(&address);
                } else {
                    self.failed(&address, failure, uses_secret && !self.is_global());
                }
                race.wake(Instant::now());
                None
            }
        }
    }

    /// `was_asked` says that this node sent its proof there, and may now be in that ledger.
    fn failed(&mut self, address: &HostPort, failure: JoinError, was_asked: bool) {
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
        self.prospects.fail(address, failure, Instant::now());
    }

    fn report(&mut self, race: &Race) {
        let listed: HashSet<_> = self.prospects.candidates().map(|it| &it.address).collect();
        self.regions.retain(|address, _| listed.contains(address));
        self.asked.take_if(|(asked, _)| !listed.contains(asked));
        let (config, linked, wanted) = (&self.applicant.config, (race.linked)(), self.wanted(race));
        let is_linked =
            |address: &HostPort| self.regions.get(address).is_some_and(|it| linked.contains(it));
        let mut failures = self
            .prospects
            .failures(|address| listed.contains(address) && !is_linked(address), Instant::now());
        if self.is_global() {
            failures.retain(|it| !matches!(it, JoinError::Itself { .. }));
        } else if failures.is_empty()
            && race.began.elapsed() >= 2 * REPORT_INTERVAL
            && race.dials.is_empty()
        {
            failures.push(self.silence());
        }
        // Another candidate may yet turn up, unless the list is fixed or a verified parent has spoken.
        let has_spoken =
            failures.first().is_some_and(|it| it.is_lasting() && it.refusal().is_some());
        let is_fixed = !config.probes()
            && !config.sources.any()
            && !failures.is_empty()
            && !config.parent.is_empty();
        let is_final = (has_spoken && self.prospects.all_failed(&wanted, |_| true))
            || (is_fixed && self.prospects.all_failed(&wanted, JoinError::is_lasting));
        let standing = Standing { failures, is_final };
        self.standing.send_if_modified(|old| std::mem::replace(old, standing.clone()) != standing);
    }

    /// Tells "nobody here" from "somebody here, wrong secret".
    fn silence(&self) -> JoinError {
        let (config, record) = (&self.applicant.config, self.applicant.holdings.record());
        let nodes = self.prospects.candidates().filter_map(|it| Some(&it.sighting.as_ref()?.node));
        let mut others =
            nodes.filter(|node| record.home().is_none_or(|home| home.root() != node.root));
        match others.find(|node| node.role.admits().contains(&self.applicant.tier())) {
            Some(node) => JoinError::SecretUnanswered {
                region: node.region.clone(),
                tier: self.applicant.tier(),
            },
            None if config.probes() => JoinError::NobodyAnswered(config.discovery_port),
            None => JoinError::NobodyListed,
        }
    }
}

impl Race<'_> {
    fn wake(&mut self, now: Instant) {
        self.next_dial = Some(now.max(self.paced_until));
    }
}

/// A time that has come is not worth a turn of the timer, which takes up to a millisecond.
async fn until(time: Option<Instant>) {
    match time {
        Some(time) if time <= Instant::now() => {}
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}
