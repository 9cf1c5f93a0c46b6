//! Random histories of a whole mesh, with a network that delays, repeats and reorders.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use meshjoin::{Label, Time};
use meshjoin_proto::{
    link::TrustSync,
    trust::{Bundle, Leaf, Pins, verify_peer},
    wire::{Frame, Relation, SignedStatement},
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::protocol::fixtures::{Region, names, start};

/// Three globals, then their regions. Each has one agent, at its own index plus this length.
const NAMES: [&str; 6] = ["g0", "g1", "g2", "r0", "r1", "r2"];
/// The joins that happen in the course of a history: a ring of globals, each with a region.
const JOINS: [(usize, usize); 6] = [(0, 1), (1, 2), (2, 0), (0, 3), (1, 4), (2, 5)];

type Batch = Vec<Arc<SignedStatement>>;

type Orders = BTreeMap<Label, (usize, u64)>;

struct Mesh {
    random: StdRng,
    now: Time,
    regions: Vec<Region>,
    bundles: Vec<Bundle>,
    links: Vec<(usize, usize)>,

    in_flight: Vec<(usize, Batch)>,
    revoked: Vec<Leaf>,
    /// For each node, the revoked leaves that it has heard of, and the newest statements.
    heard: Vec<(Vec<usize>, Orders)>,
}

impl Mesh {
    fn new(seed: u64) -> Self {
        let regions: Vec<_> = NAMES.map(Region::new).into();
        let authors = regions.iter().map(|it| Bundle::new(it.authority.statement().clone(), true));
        Self {
            random: StdRng::seed_from_u64(seed),
            now: start(),
            bundles: authors.chain(regions.iter().map(Region::agents_bundle)).collect(),
            links: (0..NAMES.len()).map(|at| (at, at + NAMES.len())).collect(),

            in_flight: Vec::new(),
            revoked: Vec::new(),
            heard: vec![Default::default(); 2 * NAMES.len()],

            regions,
        }
    }

    fn change(&mut self, at: usize, change: impl FnOnce(&mut Region, Time)) {
        self.regions[at].maintain(self.now);
        change(&mut self.regions[at], self.now);
        self.bundles[at].publish(self.regions[at].authority.statement().clone());
    }

    fn join(&mut self, (parent, child): (usize, usize)) {
        let relations =
            if child < 3 { [Relation::Peer; 2] } else { [Relation::Child, Relation::Parent] };
        for (from, to, relation) in [(parent, child, relations[0]), (child, parent, relations[1])] {
            let other = self.regions[to].clone();
            self.change(from, |region, _| region.introduce(&other, relation));
            self.deliver(from, vec![other.signed()]);
        }
        if !self.links.contains(&(parent, child)) {
            self.links.push((parent, child));
        }
    }

    /// What a node does with statements from a link.
    fn deliver(&mut self, to: usize, batch: Batch) {
        assert_eq!(self.bundles[to].merge(batch, self.now).refused, []);
    }

    fn step(&mut self) {
        let at = self.random.random_range(0..NAMES.len());
        match self.random.random_range(0..100) {
            0..8 => {
                let join = *JOINS.choose(&mut self.random).unwrap();
                self.join(join);
            }
            8..18 => {
                let mut leaf = None;
                self.change(at, |region, now| {
                    let doomed = leaf.insert(region.issue("doomed", now)).clone();
                    region.revoke(&doomed, now);
                });
                self.revoked.extend(leaf);
            }
            18..20 => {
                let at_once = self.random.random();
                self.change(at, |region, now| region.rotate(at_once, now));
            }
            20..23 => self.now = self.now + Duration::from_secs(self.random.random_range(0..3600)),
            23..26 => {
                let node = &mut self.bundles[at + NAMES.len() * self.random.random_range(0..2)];
                *node = serde_json::from_str(&serde_json::to_string(node).unwrap()).unwrap();
            }
            26..68 => {
                let (a, b) = *self.links.choose(&mut self.random).unwrap();
                let (from, to) = if self.random.random() { (a, b) } else { (b, a) };
                let all = self.bundles[from].regions().map(|it| it.statement.signed().clone());
                self.in_flight.push((to, all.filter(|_| self.random.random_bool(0.8)).collect()));
            }
            _ if self.in_flight.is_empty() => {}
            _ => {
                let pick = self.random.random_range(0..self.in_flight.len());
                let (to, batch) = if self.random.random_bool(0.3) {
                    self.in_flight[pick].clone()
                } else {
                    self.in_flight.swap_remove(pick)
                };
                self.deliver(to, batch);
            }
        }
    }

    fn check(&mut self) {
        for (bundle, (leaves, newest)) in self.bundles.iter().zip(&mut self.heard) {
            for held in bundle.regions() {
                let order = (held.statement.lineage.len(), held.statement.generation);
                assert!(
                    newest
                        .insert(held.statement.region.clone(), order)
                        .is_none_or(|before| before <= order),
                    "trust stepped back"
                );
            }
            let is_refused = |leaf: &Leaf| {
                bundle
                    .get(&leaf.identity.region)
                    .is_some_and(|it| it.statement.has_revoked(leaf.key.id()))
            };
            for &known in leaves.iter() {
                let leaf = &self.revoked[known];
                let verdict = verify_peer(leaf, bundle, &Pins::default(), leaf.issued_at());
                assert!(verdict.is_err() || leaf.not_after < self.now, "a revoked key got in");
            }
            *leaves = (0..self.revoked.len())
                .filter(|at| leaves.contains(at) || is_refused(&self.revoked[*at]))
                .collect();
        }
    }

    /// Opens every link and runs the real exchange until nobody has anything to say.
    fn settle(&mut self) {
        let mut ends = Vec::new();
        for &(parent, child) in &self.links {
            ends.push((
                parent,
                TrustSync::for_parent(&self.bundles[parent], false, child >= NAMES.len()),
                VecDeque::new(),
            ));
            ends.push((
                child,
                TrustSync::for_child(self.bundles[parent].fingerprints()),
                VecDeque::new(),
            ));
        }
        for _ in 0..200 {
            let mut is_quiet = true;
            for end in 0..ends.len() {
                let (node, sync, inbox) = &mut ends[end];
                let (mut received, mut was_answered) = (Vec::new(), false);
                match inbox.pop_front().inspect(|_| is_quiet = false) {
                    Some(Frame::Holds(holds)) => sync.heard_holds(holds),
                    Some(Frame::Trust { statements, is_answer, differences }) => {
                        received = [
                            statements,
                            sync.apply(Some(&self.bundles[*node]), &differences).unwrap(),
                        ]
                        .concat();
                        was_answered = is_answer;
                    }
                    _ => {}
                }
                self.deliver(*node, received.clone());
                let frames = sync.frames(&self.bundles[*node], &received, was_answered);
                is_quiet &= frames.is_empty();
                ends[end ^ 1].2.extend(frames);
            }
            if is_quiet {
                return;
            }
        }
        panic!("the ring never settled");
    }
}

#[test]
fn trust_never_steps_back_and_every_node_ends_with_the_same_bundle() {
    let mut revocations = 0;
    for seed in 0..8 {
        println!("seed {seed}");
        let mut mesh = Mesh::new(seed);
        for _ in 0..250 {
            mesh.step();
            mesh.check();
        }
        for join in JOINS {
            mesh.join(join);
        }
        mesh.settle();
        mesh.check();
        for bundle in &mesh.bundles {
            assert_eq!(names(bundle), NAMES);
            for region in &mesh.regions {
                assert_eq!(
                    bundle.get(&region.ca_config.identity.region).unwrap().statement,
                    *region.authority.statement()
                );
            }
        }
        revocations += mesh.revoked.len();
    }
    assert!(revocations > 100, "the histories are too tame");
}
