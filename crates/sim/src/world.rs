//! All machines of one run, and the passing of time.

use std::{
    collections::BTreeMap,
    fmt,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use meshjoin_proto::{
    chance,
    identity::{Label, Now, Time, TrustMode, own_signatures},
};

use crate::{
    expectations::Expectations,
    machine::{CERTIFICATE_LIFETIME, Machine},
    network::{Body, MachineId, Network, Shared, Socket},
    oracles::{Oracle, Violation},
    process::{Io, Process, Seen},
    story::{Act, Name, Story},
    traffic::Traffic,
};

/// The start of 2027.
const START: u64 = 1_798_761_600;
/// After each act. It is enough to lose a link and make another.
pub const PAUSE: Duration = Duration::from_secs(25);
/// Through a long wait all machines sleep together, and are awake for a moment this often. That
/// skips idle heartbeats, and no machine can tell it from a pause of its process.
const STRIDE: Duration = Duration::from_secs(3 * 3600);

pub struct World {
    pub network: Shared,
    pub machines: Vec<Machine>,
    pub expected: Expectations,
    /// What has happened, by names and times. The same story always gives the same trace.
    pub trace: Vec<String>,
    pub trust: TrustMode,
    /// How many bytes of `Trust` frames each agent has been sent on a settled link.
    pub trust_bytes: BTreeMap<MachineId, usize>,
    /// While it is being counted.
    pub traffic: Option<Traffic>,
    /// Short by default, so that a few days bring a rollover.
    pub ca_lifetime: Duration,
    pub violation: Option<Violation>,
    /// The limit of the threat model that the story has passed, after which nothing is promised.
    pub limit: Option<&'static str>,
    started: Instant,
    seen: Vec<(MachineId, Seen)>,
}

impl World {
    pub fn new(seed: u64, trust: TrustMode) -> Self {
        chance::seed(seed);
        own_signatures::remember();
        let started = Instant::now();
        Self {
            network: Rc::new(Network::new(seed, started).into()),
            machines: Vec::new(),
            expected: Expectations::default(),
            trace: Vec::new(),
            trust_bytes: BTreeMap::new(),
            traffic: None,
            trust,
            ca_lifetime: 8 * CERTIFICATE_LIFETIME,
            violation: None,
            limit: None,
            started,
            seen: Vec::new(),
        }
    }

    /// Stops at the first violation. Safety is checked after every act, and progress at the end.
    pub fn run(story: &Story) -> Self {
        let mut world = Self::new(story.seed, story.trust);
        world.play(&story.acts);
        if !world.has_ended() {
            world.heal();
        }
        world
    }

    pub fn play(&mut self, acts: &[Act]) {
        let mut pause = PAUSE;
        for act in acts {
            self.note(format_args!("{act}"));
            self.perform(*act);
            match *act {
                Act::Hurry { millis } => pause = Duration::from_millis(millis),
                _ => self.pass(std::mem::replace(&mut pause, PAUSE)),
            }
            self.note_who_has_heard();
            self.check_safety();
            if self.has_ended() {
                return;
            }
        }
    }

    pub fn now(&self) -> Instant {
        self.network.borrow().now
    }

    pub fn age(&self) -> Duration {
        self.now() - self.started
    }

    /// What a right clock reads.
    pub fn time(&self) -> Time {
        self.time_at(self.now())
    }

    pub fn time_at(&self, instant: Instant) -> Time {
        Time::from_seconds(START) + (instant - self.started)
    }

    pub fn note(&mut self, words: fmt::Arguments) {
        self.trace.push(format!("{:>11.3} {words}", self.age().as_secs_f64()));
    }

    pub fn fail(&mut self, oracle: Oracle, detail: String) {
        if !self.has_ended() {
            self.violation = Some(Violation { oracle, detail });
        }
    }

    pub fn give_up(&mut self, limit: &'static str) {
        self.limit.get_or_insert(limit);
    }

    pub fn has_ended(&self) -> bool {
        self.violation.is_some() || self.limit.is_some()
    }

    pub fn pass(&mut self, time: Duration) {
        let end = self.now() + time;
        loop {
            let arrival = self.network.borrow().next_arrival().map(|at| (at, None));
            let deadlines = self
                .machines
                .iter()
                .enumerate()
                .filter_map(|(id, it)| Some((it.process.as_ref()?.due, Some(id))));
            let Some((at, who)) = deadlines.chain(arrival).min().filter(|(at, _)| *at <= end)
            else {
                break;
            };
            let now = self.now().max(at);
            self.network.borrow_mut().now = now;
            match who {
                Some(id) => _ = self.on(id, |_, _| ()),
                None => self.deliver(),
            }
        }
        self.network.borrow_mut().now = end;
    }

    pub fn sleep_through(&mut self, time: Duration) {
        let end = self.now() + time;
        while self.now() < end {
            let next = end.min(self.now() + STRIDE);
            let awake = {
                let mut network = self.network.borrow_mut();
                network.now = next;
                (10 * network.longest_delay).max(Duration::from_millis(100))
            };
            self.pass(awake);
        }
    }

    fn deliver(&mut self) {
        let Some(packet) = self.network.borrow_mut().arrive() else { return };

        self.check_frame(&packet);
        self.count_traffic(&packet);
        match (&self.machines[packet.to].process, &packet.body) {
            (Some(_), _) => _ = self.on(packet.to, |process, io| process.receive(packet, io)),
            (None, Body::Close) => {}
            (None, _) => {
                drop(Socket::accept(&self.network, packet.connection, packet.to, packet.from))
            }
        }
    }

    /// Has a machine's process do something, and then all that is due. `None` if it is not running.
    pub fn on<T>(
        &mut self,
        id: MachineId,
        work: impl FnOnce(&mut Process, &mut Io) -> T,
    ) -> Option<T> {
        let now = Now { instant: self.now(), time: self.machines[id].clock(self.time()) };
        let (process, io) = (
            self.machines[id].process.as_mut()?,
            &mut Io { network: &self.network, machine: id, now, seen: &mut self.seen },
        );
        let before = process.state.clone();
        let value = work(process, io);
        process.work(io);
        if !Arc::ptr_eq(before.stored(), process.state.stored()) && !self.machines[id].is_thiefs {
            self.check_change(id, &before);
        }
        for (id, seen) in std::mem::take(&mut self.seen) {
            let name = |id: MachineId| self.machines[id].name;
            let words = match &seen {
                Seen::Admitted { machine, name: given, .. } => {
                    format!("{} admits {} as {given}", name(id), name(*machine))
                }
                Seen::Linked { parent } => format!("{} is linked to {}", name(id), name(*parent)),
                Seen::LinkEnded => format!("{} has lost its link", name(id)),
                Seen::Certificate(leaf) => {
                    format!("{} has a certificate until {}", name(id), leaf.not_after)
                }
                Seen::Revoked(..) => format!("{} confirms a revocation", name(id)),
            };
            self.note(format_args!("  {words}"));
            self.witness(id, seen);
        }
        Some(value)
    }

    pub fn start(&mut self, id: MachineId) {
        let now = Now { instant: self.now(), time: self.machines[id].clock(self.time()) };
        if self.machines[id].process.is_none() && !self.machines[id].is_gone {
            let first = self.machines[self.first_controller(id)]
                .stored()
                .bundle
                .iter()
                .filter(|_| self.machines[id].is_replica());
            let shared = first
                .flat_map(|it| it.regions().skip(1))
                .map(|it| it.statement.signed().clone())
                .collect();
            self.machines[id].process = Process::start(
                &self.machines[id],
                shared,
                &mut Io { network: &self.network, machine: id, now, seen: &mut self.seen },
            );
            self.on(id, |_, _| ());
        }
    }

    pub fn find(&self, name: Name) -> Option<MachineId> {
        self.machines.iter().position(|it| it.name == name && !it.is_thiefs)
    }

    pub fn controller_of(&self, region: &Label) -> Option<MachineId> {
        self.machines.iter().position(|it| it.name == region.as_str() && !it.is_thiefs)
    }
}
