//! Joins, renewals, revocations and messages, each with a kill, and the cache of what was confirmed.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, SystemTime},
};

use meshjoin::{KeyId, Time};
use meshjoin_proto::trust::Leaf;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::{
    common::{Host, until},
    faults::{
        checks,
        mesh::{
            HURRIED, Mesh,
            Node::{self, *},
        },
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Join,
    Renewal,
    Revocation,
    Message,
}

impl Operation {
    /// A join comes first, so that there is always somebody to revoke.
    pub const ALL: [Self; 4] = [Self::Join, Self::Renewal, Self::Revocation, Self::Message];
}

/// What came of one kill.
pub struct Outcome {
    /// Of the node that was killed.
    pub role: &'static str,
    /// Whether the operation was still under way.
    pub was_early: bool,
    /// Whether it succeeded without being asked for again.
    pub is_confirmed: bool,
}

struct Guest {
    host: Host,
    name: String,
    parent: Node,
    id: KeyId,
    is_region: bool,
    is_revoked: bool,
}

pub struct Trial {
    guests: Vec<Guest>,
    mesh: Mesh,
    random: StdRng,
    /// How long after its start an operation may be struck.
    windows: BTreeMap<Operation, Duration>,
    /// The confirmed messages, by recipient.
    sent: BTreeMap<Node, BTreeSet<String>>,
}

fn begin(command: &mut Command) -> Child {
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

fn is_under_way(command: &mut Child) -> bool {
    command.try_wait().unwrap().is_none()
}

fn now() -> Time {
    Time::from_millis(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64)
}

impl Trial {
    pub fn start(seed: u64) -> Self {
        Self {
            guests: Vec::new(),
            mesh: Mesh::wire().start(HURRIED),
            random: StdRng::seed_from_u64(seed),
            windows: Operation::ALL.map(|it| (it, Duration::from_millis(100))).into(),
            sent: BTreeMap::new(),
        }
    }

    pub fn play(&mut self, round: u64, operation: Operation) -> Outcome {
        let delay = self.windows[&operation].mul_f64(self.random.random());
        let outcome = match operation {
            Operation::Join if self.random.random_ratio(1, 5) => self.found_region(round, delay),
            Operation::Join => self.join(round, delay),
            Operation::Renewal => self.renew(delay),
            Operation::Revocation => self.revoke(delay),
            Operation::Message => self.send(round, delay),
        };
        // On a machine of any speed, this keeps about two kills in three inside the operation.
        let window = self.windows.get_mut(&operation).unwrap();
        *window =
            window.mul_f64(if outcome.was_early { 1.3 } else { 0.6 }).min(Duration::from_secs(2));
        self.mesh.wait_until_healed();
        outcome
    }

    fn pick(&mut self, nodes: &[Node]) -> Node {
        *nodes.choose(&mut self.random).unwrap()
    }

    /// Checks the files as the kill left them, before a restart can repair anything.
    fn crash(&mut self, victim: Node) {
        let host = &mut self.mesh[victim];
        assert!(host.is_running(), "{victim:?} has exited by itself");
        host.kill();
        checks::assert_whole_identity(host);
        host.spawn();
    }

    fn join(&mut self, round: u64, delay: Duration) -> Outcome {
        let (name, parent) = (format!("guest{round}"), self.pick(&[East, West, Hq]));
        let (host, kills_joiner) = (self.mesh.newcomer(parent, &name), self.random.random());
        let mut join = begin(host.command(&["join", "--timeout", "40s"]).args(&host.flags));
        sleep(delay);
        let was_early = is_under_way(&mut join);
        if kills_joiner {
            join.kill().unwrap()
        } else {
            self.crash(parent)
        }
        let is_confirmed = join.wait().unwrap().success();
        assert!(is_confirmed || kills_joiner, "{name} gave up when {parent:?} restarted");
        if !is_confirmed {
            if !host.read_cert_file("cert.pem").is_empty() {
                checks::assert_whole_identity(&host);
            }
            // The token may be spent, but only by this very key.
            host.join().ok();
        }
        checks::assert_whole_identity(&host);
        self.guests.push(Guest {
            id: checks::id(&host),
            host,
            name,
            parent,
            is_region: false,
            is_revoked: false,
        });
        let role = if kills_joiner { "agent" } else { parent.role() };
        Outcome { role, was_early, is_confirmed }
    }

    /// A region's very first start, in which it makes its CA and its ledger, and joins the global.
    fn found_region(&mut self, round: u64, delay: Duration) -> Outcome {
        let (name, kills_joiner) = (format!("guest{round}"), self.random.random());
        let mut host = self.mesh.new_region(&name);
        host.spawn();
        sleep(delay);
        let was_early = checks::record(&host).parents.is_empty();
        if kills_joiner {
            host.kill();
            host.spawn();
        } else {
            self.crash(Hq);
        }
        host.wait_for_state("joined");
        host.stop();
        checks::assert_whole_identity(&host);
        let id = checks::id(&host);
        self.guests.push(Guest { id, host, name, parent: Hq, is_region: true, is_revoked: false });
        Outcome {
            role: if kills_joiner { "region" } else { "global" },
            was_early,
            is_confirmed: true,
        }
    }

    /// The leaf that a node has from its parent.
    fn leaf(&self, node: Node) -> Leaf {
        let (record, region) = (checks::record(&self.mesh[node]), node.parent().name());
        record.leaf_from(&region.parse().unwrap()).unwrap().clone()
    }

    fn renew(&mut self, delay: Duration) -> Outcome {
        let child = self.pick(&[Alice, Bob, Carol, East, West]);
        let victim = self.pick(&[child, child.parent()]);
        until("a renewal lies ahead", || self.leaf(child).renew_at() > now());
        let old = self.leaf(child);
        sleep((old.renew_at() + delay).since(now()));
        let seen = self.leaf(child);
        self.crash(victim);
        until("the certificate is renewed", || self.leaf(child).not_after > old.not_after);
        assert!(self.leaf(child).not_after >= seen.not_after);
        Outcome { role: victim.role(), was_early: seen == old, is_confirmed: true }
    }

    /// Revokes the newest guest, at its own controller or through the global.
    fn revoke(&mut self, delay: Duration) -> Outcome {
        let Guest { name, parent, is_region, .. } = self.guests.last().unwrap();
        let target = match is_region {
            true => format!("--region={name}"),
            false => format!("{name}.{}", parent.name()),
        };
        let parent = *parent;
        let (asked, bystander) = (self.pick(&[parent, Hq]), self.pick(&Node::AGENTS));
        let victim = self.pick(&[asked, parent, bystander]);
        let mut revoke = begin(&mut self.mesh[asked].command(&["revoke", &target]));
        sleep(delay);
        let was_early = is_under_way(&mut revoke);
        self.crash(victim);
        let is_confirmed = revoke.wait().unwrap().success();
        self.guests.last_mut().unwrap().is_revoked = is_confirmed;
        Outcome { role: victim.role(), was_early, is_confirmed }
    }

    fn send(&mut self, round: u64, delay: Duration) -> Outcome {
        let (from, to) = (self.pick(&Node::AGENTS), self.pick(&Node::AGENTS));
        let victim = self.pick(&[from, from.parent(), Hq, to.parent(), to]);
        let text = format!("message {round}");
        let mut send = begin(&mut self.mesh[from].command(&["send", &to.full_name(), &text]));
        sleep(delay);
        let was_early = is_under_way(&mut send);
        self.crash(victim);
        let is_confirmed = send.wait().unwrap().success();
        self.sent.entry(to).or_default().extend(is_confirmed.then_some(text));
        Outcome { role: victim.role(), was_early, is_confirmed }
    }

    /// Everything that was ever confirmed must have outlasted all the kills since.
    pub fn audit(&self) {
        for Guest { host, name, parent, id, is_revoked, is_region } in &self.guests {
            let row = checks::member(&self.mesh[*parent], *id);
            assert_eq!(row.unwrap_or_else(|| panic!("{name} is lost"))["name"], **name);
            if *is_revoked {
                // A region is known by its root.
                let id = if *is_region { checks::record(host).home().unwrap().root() } else { *id };
                for node in Node::ALL {
                    until(&format!("{node:?} knows that {name} is revoked"), || {
                        checks::knows_as_revoked(&self.mesh[node], id)
                    });
                }
                host.join().fails(4, &["revoked"]);
            }
        }
        for (recipient, texts) in &self.sent {
            checks::receive(&self.mesh[*recipient], texts);
        }
        self.mesh.assert_messages_flow("after");
    }
}
