//! A large fleet through revocations and a rollover, with the traffic that this takes.
//!
//! Every agent joins and renews in its region's ledger. One in each region is a whole machine with
//! a link, and what that exchanges is taken for each of the others.

use std::time::Duration;

use meshjoin_proto::{
    control::{
        Grant,
        members::{self, Ending, Selector},
        rotation,
    },
    gate::Seal,
    identity::{PrivateKey, Tier, TrustMode},
    trust::{Issuer, Leaf},
    wire::{LeafKey, LeafRequest},
};

use crate::{
    machine::CERTIFICATE_LIFETIME,
    network::MachineId,
    story::{Act, Name, Ticket},
    traffic::Traffic,
    world::{PAUSE, World},
};

/// As many as a crowd brings into one commit.
const BATCH: usize = 256;
const SECOND: Duration = Duration::from_secs(1);
const IDLE: &str = "a minute of heartbeats";

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Size {
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=120))]
    pub regions: u32,
    /// In each region
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    pub agents: u32,
    #[arg(long, default_value_t = 1000)]
    pub revocations: u32,
}

pub struct Outcome {
    pub world: World,
    pub phases: Vec<(&'static str, Traffic)>,
    /// The bytes of the statements that an agent holds: at first, after the revocations, and with two CAs in each region.
    pub held: [usize; 3],
    pub revoked: usize,
    /// How many of the agents without a machine have a leaf of the new CA.
    pub renewed: usize,
}

struct Region {
    id: MachineId,
    crowd: Vec<Grant>,
}

fn name(text: String) -> Name {
    text.leak()
}

pub fn run(Size { regions, agents, revocations }: Size) -> Outcome {
    let mut world = World::new(0, TrustMode::RegionalCa);
    world.ca_lifetime = 365 * CERTIFICATE_LIFETIME;
    world.play(&[Act::FoundGlobal { region: "hq" }]);
    let mut regions = Vec::from_iter(
        (0..regions).map(|at| found(&mut world, name(format!("r{at}")), agents - 1)),
    );
    world.pass(PAUSE);
    let mut phases = Vec::new();
    let mut count = |world: &mut World, phase, work: &mut dyn FnMut(&mut World)| {
        phases.push((phase, world.traffic_of(work)));
        let last = world.machines.last().and_then(|it| it.stored().bundle.as_ref());
        last.iter().flat_map(|it| it.regions()).map(|it| it.statement.size()).sum()
    };

    let at_first = count(&mut world, "joining", &mut |world| {
        for region in regions.iter().map(|it| world.machines[it.id].name).collect::<Vec<_>>() {
            let machine = name(format!("agent of {region}"));
            world.perform(Act::Join {
                machine,
                name: "web1",
                region,
                with: Ticket::Standing,
                roams: false,
            });
        }
        world.pass(PAUSE);
    });
    count(&mut world, IDLE, &mut |world| world.pass(60 * SECOND));
    let mut revoked = 0;
    let with_revocations = count(&mut world, "the revocations", &mut |world| {
        for turn in (0..regions.len()).cycle().take(revocations as usize) {
            revoked += usize::from(revoke_one(world, &mut regions[turn]).is_some());
            world.pass(SECOND);
        }
    });
    let in_rollover = count(&mut world, "the start of the rollover", &mut |world| {
        for id in world.controllers() {
            world.command(id, rotation::rotate).expect("a CA can be rotated");
            world.pass(SECOND);
        }
    });
    let mut renewed = 0;
    count(&mut world, "the three days after", &mut |world| {
        world.sleep_through(CERTIFICATE_LIFETIME);
        renewed = regions.iter().map(|it| renew_all(world, it)).sum();
        world.sleep_through(2 * CERTIFICATE_LIFETIME);
    });
    let held = world.machines.iter().flat_map(|it| &it.stored().bundle).flat_map(|it| it.regions());
    assert!(
        held.flat_map(|it| it.statement.cas()).all(|(number, _)| number == 1),
        "an old CA is left"
    );
    world.check_progress();
    Outcome { world, phases, held: [at_first, with_revocations, in_rollover], revoked, renewed }
}

fn found(world: &mut World, region: Name, crowd: u32) -> Region {
    world.perform(Act::FoundRegion {
        region,
        parent: Some("hq"),
        forgets: false,
        shares_secret: false,
    });
    world.pass(SECOND);
    let id = world.find(region).expect("it is founded");
    let seal = Seal::new(world.standing_secret(id, Tier::Agent).expect("it runs").key, Tier::Agent);
    let names =
        Vec::from_iter((0..crowd).map(|at| format!("node{at}").parse().expect("it is a label")));
    let mut crowd = Vec::new();
    for batch in names.chunks(BATCH) {
        let requests = Vec::from_iter(batch.iter().flat_map(|name| world.request(id, &seal, name)));
        let verdicts = world.command(id, |txn, at| {
            requests.iter().map(|it| it.decide(txn, at)).collect::<Result<Vec<_>, _>>().map(Ok)
        });
        crowd.extend(verdicts.into_iter().flatten().map(|it| it.expect("it is admitted")));
    }
    Region { id, crowd }
}

/// `None` once the region has nobody left.
fn revoke_one(world: &mut World, region: &mut Region) -> Option<()> {
    let selector = Selector::Agent(region.crowd.pop()?.member().name.clone());
    let ending = Ending { free_name: false, keep_secret: true };
    world
        .command(region.id, |txn, at| {
            members::revoke(txn, at, &selector, ending, "by the operator")
        })
        .map(drop)
}

/// Returns how many have got a leaf of the new CA.
fn renew_all(world: &mut World, region: &Region) -> usize {
    let request = |grant: &Grant| {
        let proof = LeafKey::prove(&PrivateKey::generate().ok()?, grant.key().id()).ok()?;
        grant.check(LeafRequest::Sign(proof)).ok()
    };
    let renew = |batch: &[Grant]| {
        let requests = Vec::from_iter(batch.iter().flat_map(|it| Some((it, request(it)?))));
        let renewals = world.command(region.id, |txn, at| {
            requests
                .iter()
                .map(|(grant, it)| grant.renew(txn, at, it))
                .collect::<Result<Vec<_>, _>>()
                .map(Ok)
        });
        let leaves = renewals
            .into_iter()
            .flatten()
            .flat_map(|it| Leaf::read(it.ok()?.sign().ok()?.leaf?).ok());
        leaves.filter(|it| it.issuer == Issuer::Ca(1)).count()
    };
    region.crowd.chunks(BATCH).map(renew).sum()
}

/// Returns whether every promise has held.
pub fn report(size: Size) -> bool {
    let Outcome { world, phases, held, revoked, renewed } = run(size);
    let (regions, all) = (size.regions as usize, size.regions as usize * size.agents as usize);
    println!(
        "{all} agents in {regions} regions: {revoked} were revoked, and {} have a leaf of the new CA",
        renewed + regions
    );
    println!(
        "An agent holds {} bytes of statements, {} after the revocations and {} in the rollover",
        held[0], held[1], held[2]
    );
    println!("{:28}{:>28}{:>28}", "messages and bytes", "with each agent", "between controllers");
    for (phase, traffic) in phases {
        // A long wait skips heartbeats, so only this phase has them all.
        let own = if phase == IDLE { traffic.heartbeats } else { traffic.with_agents };
        let columns = [(own, size.regions), (traffic.between_controllers, 1)];
        let columns = columns.map(|(it, among)| {
            format!(
                "{:>14.1}{:>14.0}",
                it.messages as f64 / f64::from(among),
                it.bytes as f64 / f64::from(among)
            )
        });
        println!("{phase:28}{}", columns.concat());
    }
    println!(
        "An agent's figures are the mean of one in each region. The inventory and the heartbeats of controllers are left out."
    );
    world.violation.inspect(|it| println!("It breaks {:?}: {}", it.oracle, it.detail)).is_none()
        && regions + revoked + renewed == all
}
