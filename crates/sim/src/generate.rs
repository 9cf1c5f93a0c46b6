//! The story of a seed.

use meshjoin_proto::identity::TrustMode;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::story::{
    Act::{self, *},
    Deed, Name, Story, Ticket,
};

const GLOBALS: [Name; 3] = ["hq", "hq2", "hq3"];
const REGIONS: [Name; 2] = ["east", "west"];
const MACHINES: [Name; 8] = ["m1", "m2", "m3", "m4", "m5", "m6", "m7", "m8"];
const NAMES: [Name; 4] = ["web1", "web2", "db1", "cam1"];

type Maker = fn(&mut Cast) -> Act;

/// Kinds of act that belong together. Each story uses a few of the groups, which makes their rare
/// orders likely.
const ORDINARY: &[&[Maker]] = &[
    &[
        |it| CreateToken { region: it.controller(), uses: it.pick(&[1, 2]), approval: it.toss() },
        |it| it.join(Ticket::Token),
        |it| Approve { machine: it.agent() },
    ],
    &[|it| RotateSecret { region: it.controller() }, |it| it.join(Ticket::Former)],
    &[|it| RevokeToken { region: it.controller() }, |it| it.join(Ticket::Guess)],
    &[|it| Revoke { machine: it.agent(), from_global: it.toss() }],
    &[|it| Forget { machine: it.agent() }, |it| Churn { region: it.controller(), count: 2 }],
    &[|it| RotateCa { region: it.controller(), at_once: it.toss() }],
    &[|it| Send { region: it.controller(), machine: it.agent() }],
    &[|it| Crash { machine: it.machine() }, |it| Start { machine: it.machine() }],
    &[|it| Restart { machine: it.machine() }, |it| Hurry { millis: it.rng.random_range(0..400) }],
    &[|it| CutOff { machine: it.machine() }, |it| Reconnect { machine: it.machine() }],
    &[|it| Weather { longest_delay_ms: it.pick(&[5, 200, 900]), loss: it.pick(&[0, 20, 200]) }],
    &[|it| SetClock {
        machine: it.machine(),
        hours_off: it.pick(&[0, 1, -1, 72, -72, 44_000, -88_000]),
    }],
    &[
        |it| Snapshot { machine: it.agent() },
        |it| Revert { machine: it.agent() },
        |it| CopyDisk { machine: it.agent() },
    ],
    &[|it| Impersonate { region: it.controller() }, |_| StopThieves],
    &[|it| Wait { hours: it.pick(&[1, 18, 18, 110]) }],
    &[|_| Wait { hours: 18 }],
    &[|_| Wait { hours: 1 }],
];

const BAD_DAY: &[&[Maker]] = &[
    &[
        |it| Backup { region: it.controller(), new_key: it.rng.random_bool(0.2) },
        |it| Restore { region: it.controller(), stolen: it.rng.random_bool(0.2) },
    ],
    &[|it| Restore { region: it.controller(), stolen: false }, |it| Forget { machine: it.agent() }],
    &[|it| Snapshot { machine: it.controller() }, |it| Revert { machine: it.controller() }],
    &[|it| Snapshot { machine: it.controller() }, |it| FailOver { region: it.controller() }],
    &[
        |it| CopyDisk { machine: it.controller() },
        |it| RotateCa { region: it.controller(), at_once: true },
        |it| it.misuse(),
    ],
    &[
        |it| CopyDisk { machine: it.controller() },
        |it| Impersonate { region: it.controller() },
        |it| it.misuse(),
        |it| Restore { region: it.controller(), stolen: true },
    ],
    &[
        |it| Wipe { machine: it.agent(), name: it.pick(&NAMES) },
        |it| CopyCerts { machine: it.agent() },
    ],
    &[
        |it| AddReplica { region: it.pick(&REGIONS) },
        |it| RevokeReplica { region: it.pick(&REGIONS), from_global: it.toss() },
    ],
    &[|it| Move { region: it.pick(&REGIONS), global: it.pick(&GLOBALS[..2]) }],
    &[|it| Withdraw { global: it.pick(&GLOBALS[..2]), region: it.controller() }],
    &[
        |it| it.join_and_roam(Ticket::Standing, true),
        |it| CutOff { machine: it.controller() },
        |it| Reconnect { machine: it.controller() },
        |_| Wait { hours: 1 },
    ],
];

const SERVICES: &[Maker] = &[
    |it| Serve { machine: it.agent(), is_ended: false },
    |it| Serve { machine: it.machine(), is_ended: it.toss() },
    |it| Serve { machine: it.agent(), is_ended: it.toss() },
    |it| Grant { region: it.controller(), is_ended: it.rng.random_bool(0.3) },
];

/// Each token is followed by a join with it.
const FLEET: &[Maker] = &[
    |it| Invite { region: it.controller(), is_admin: it.rng.random_bool(0.8) },
    |it| Invite { region: it.pick(&GLOBALS[..1]), is_admin: true },
    |it| InviteSuccessor { region: it.controller(), name: it.pick(&NAMES) },
    |it| Operate { machine: it.agent(), region: None },
    |it| Operate { machine: it.agent(), region: Some(it.pick(&REGIONS)) },
    |it| Operate { machine: it.agent(), region: Some(it.controller()) },
    |it| Act::Label { machine: it.agent(), is_ended: it.rng.random_bool(0.3) },
];

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Days {
    /// Operators, faults of machines, networks and clocks, and thieves of agents and secrets.
    Ordinary,
    /// Also restores, reverted and stolen controllers, wiped devices, moves, withdrawals and roaming.
    Bad,
    /// Bad days, in each of which a revocation ages out and is then lost.
    Aged,
    /// Bad days, with services and granted names.
    Services,
    /// Bad days, with operators, labels and replaced members.
    Fleet,
}

/// Who there is to act on.
struct Cast {
    rng: StdRng,
    controllers: Vec<Name>,
    /// The one that most acts are about, so that they meet.
    focus: Name,
    agents: Vec<Name>,
}

impl Cast {
    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        *among.choose(&mut self.rng).expect("no list is empty")
    }

    fn toss(&mut self) -> bool {
        self.rng.random()
    }

    fn controller(&mut self) -> Name {
        if self.rng.random_bool(0.6) { self.focus } else { self.pick(&self.controllers.clone()) }
    }

    fn agent(&mut self) -> Name {
        self.pick(&self.agents.clone())
    }

    fn machine(&mut self) -> Name {
        if self.toss() { self.agent() } else { self.controller() }
    }

    fn misuse(&mut self) -> Act {
        Misuse {
            region: self.controller(),
            deed: self.pick(&[
                Deed::Revoke,
                Deed::Rotate,
                Deed::Restore,
                Deed::Claim,
                Deed::Enroll,
            ]),
        }
    }

    fn follow(&mut self, act: Act) -> Option<Act> {
        let (region, name) = match act {
            Invite { region, .. } => (region, self.pick(&["ops1", "ops2", "ops3"])),
            InviteSuccessor { region, name } => (region, name),
            _ => return None,
        };
        let Join { machine, with, roams, .. } = self.join(Ticket::Token) else { return None };
        Some(Join { machine, name, region, with, roams })
    }

    /// A revocation ages out and is lost, and its member is back before most witnesses. Chance would hardly bring that about.
    fn aged_loss(&mut self) -> Vec<Act> {
        let (region, machine) = (self.focus, self.agent());
        let losses = [Revert { machine: region }, Restore { region, stolen: false }];
        let aging = if self.rng.random_bool(0.2) { Wait { hours: 800 } } else { Purge { region } };
        let mut acts = vec![Snapshot { machine: region }, CutOff { machine }];
        acts.extend([Revoke { machine, from_global: false }, aging]);
        acts.extend(self.toss().then_some(Wait { hours: 18 }));
        let others = [&self.agents[..], &self.controllers].concat();
        let away = others.into_iter().filter(|it| *it != region && self.rng.random_bool(0.9));
        acts.extend(away.map(|machine| CutOff { machine }));
        acts.extend([self.pick(&losses), Reconnect { machine }, Wait { hours: 18 }]);
        acts.extend(self.toss().then(|| self.pick(&losses)));
        acts
    }

    fn join(&mut self, with: Ticket) -> Act {
        self.join_and_roam(with, false)
    }

    fn join_and_roam(&mut self, with: Ticket, roams: bool) -> Act {
        let machine = MACHINES[self.agents.len() % MACHINES.len()];
        self.agents.push(machine);
        Join { machine, name: self.pick(&NAMES), region: self.controller(), with, roams }
    }
}

pub fn story(seed: u64, days: Days) -> Story {
    let is_bad = days != Days::Ordinary;
    let mut rng = StdRng::seed_from_u64(seed);
    let trust = if rng.random_bool(0.8) { TrustMode::RegionalCa } else { TrustMode::Direct };
    let globals = &GLOBALS[..*[0, 0, 1, 1, 2, 3].choose(&mut rng).unwrap_or(&0)];
    let regions = &REGIONS[..if globals.is_empty() { 1 } else { rng.random_range(1..=2) }];
    let shares_secret = rng.random_bool(0.3);
    let mut acts: Vec<_> = globals.iter().map(|region| FoundGlobal { region }).collect();
    acts.extend(regions.iter().map(|region| FoundRegion {
        region,
        parent: globals.choose(&mut rng).copied(),
        forgets: rng.random_bool(0.3),
        shares_secret,
    }));
    let controllers = [globals, regions].concat();
    let focus = if rng.random_bool(0.8) { REGIONS[0] } else { controllers[0] };
    let mut makers: Vec<Maker> = vec![|it| it.join(Ticket::Standing)];
    makers.extend(ORDINARY.sample(&mut rng, if is_bad { 3 } else { 6 }).flat_map(|it| *it));
    if is_bad {
        makers.push(|it| Revoke { machine: it.agent(), from_global: false });
        let count = rng.random_range(1..=3);
        makers.extend(BAD_DAY.sample(&mut rng, count).flat_map(|it| *it));
    }
    makers.extend(SERVICES.iter().filter(|_| days == Days::Services));
    makers.extend(FLEET.iter().filter(|_| days == Days::Fleet));
    // Most regions have taken their one backup when they were new.
    let backed_up = controllers.iter().filter(|_| is_bad && rng.random_bool(0.9));
    acts.extend(backed_up.map(|region| Backup { region, new_key: false }));
    let mut cast = Cast { rng, controllers, focus, agents: Vec::new() };
    acts.push(cast.join(Ticket::Standing));
    for _ in 0..cast.rng.random_range(10..30) {
        let act = cast.pick(&makers)(&mut cast);
        acts.push(act);
        acts.extend(cast.follow(act));
    }
    // A month costs as much as many stories, so few have one.
    if is_bad && cast.rng.random_bool(0.02) {
        acts.insert(cast.rng.random_range(acts.len() / 2..acts.len()), Wait { hours: 800 });
    }
    // So does a flood.
    if let Some(Misuse { deed, .. }) = acts.iter_mut().find(|it| matches!(it, Misuse { .. }))
        && cast.rng.random_bool(0.02)
    {
        *deed = Deed::Flood;
    }
    if is_bad && (cast.rng.random_bool(0.02) || days == Days::Aged) {
        let at = cast.rng.random_range(acts.len() / 2..acts.len());
        acts.splice(at..at, cast.aged_loss());
    }
    Story { seed, trust, acts }
}

/// A global, three regions and sixteen agents, to which nothing happens.
pub fn quiet_mesh() -> Vec<Act> {
    const AGENTS: [Name; 16] =
        ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n", "o", "p"];
    let regions = ["east", "west", "north"];
    let mut acts = vec![FoundGlobal { region: "hq" }];
    acts.extend(regions.map(|region| FoundRegion {
        region,
        parent: Some("hq"),
        forgets: false,
        shares_secret: false,
    }));
    acts.extend(AGENTS.iter().zip(regions.iter().cycle()).map(|(name, region)| Join {
        machine: name,
        name,
        region,
        with: Ticket::Standing,
        roams: false,
    }));
    acts
}
