//! Two globals, two regions and three agents, each in a namespace, all on one switch.
//!
//! ```text
//! eu ── hq ─┬─ east ── alice
//!           ├─ west ── bob
//!           └─ carol
//! ```

use std::{
    collections::BTreeMap,
    ops::{Index, IndexMut},
};

use Node::*;
use meshjoin::{KeyId, State, Status};
use serde_json::json;

use crate::{
    common::{Host, Output, Site, netns::Namespace, until},
    faults::checks,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    Hq,
    Eu,
    East,
    West,
    Alice,
    Bob,
    Carol,
}

impl Node {
    /// Parents come before their children.
    pub const ALL: [Self; 7] = [Hq, Eu, East, West, Alice, Bob, Carol];
    pub const AGENTS: [Self; 3] = [Alice, Bob, Carol];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn role(self) -> &'static str {
        match self {
            Hq | Eu => "global",
            East | West => "region",
            Alice | Bob | Carol => "agent",
        }
    }

    /// The node that it dials. For the first global, that which dials it.
    pub fn parent(self) -> Self {
        match self {
            Hq => Eu,
            Eu | East | West | Carol => Hq,
            Alice => East,
            Bob => West,
        }
    }

    pub fn full_name(self) -> String {
        match self.role() {
            "agent" => format!("{}.{}", self.name(), self.parent().name()),
            _ => format!("c1.{}", self.name()),
        }
    }

    pub fn ip(self) -> String {
        format!("10.1.0.{}", self as u8 + 1)
    }
}

/// Certificates so short that every fault meets a renewal.
pub const HURRIED: &[&str] = &["--certificate-lifetime", "5s", "--heartbeat", "1s"];

pub struct Mesh {
    hosts: BTreeMap<Node, Host>,
    ids: BTreeMap<Node, KeyId>,
    namespaces: BTreeMap<Node, Namespace>,
    /// Where every newcomer runs.
    guests: Namespace,
    _switch: Namespace,

    site: Site,
}

impl Mesh {
    /// The network, with nothing running yet.
    pub fn wire() -> Self {
        let switch = Namespace::switch();
        let namespaces =
            Node::ALL.map(|node| (node, Namespace::on(&switch, &format!("{}/24", node.ip()))));
        Self {
            hosts: BTreeMap::new(),
            ids: BTreeMap::new(),
            namespaces: namespaces.into(),
            guests: Namespace::on(&switch, "10.1.0.100/24"),
            _switch: switch,

            site: Site::new(),
        }
    }

    /// Starts every node with only a token: each finds its parent by multicast.
    pub fn start(mut self, controller_flags: &[&str]) -> Self {
        for node in Node::ALL {
            let (name, role) = (node.name(), node.role());
            let mut host = self.namespaces[&node].host(&self.site, &name);
            host.address = node.ip();
            host = match role {
                "agent" => host.with(&["--name", &name]),
                _ => host
                    .with(&["--role", role, "--region", &name, "--name", "c1"])
                    .with(controller_flags),
            };
            if node != Hq {
                host = host.with_secret(role, &self[node.parent()].token(role));
            }
            self.hosts.insert(node, host.started());
        }
        self.wait_until_healed();
        self.ids = Node::ALL.map(|node| (node, checks::id(&self[node]))).into();
        for agent in Node::AGENTS {
            self[agent].wait_for_regions(&["east", "eu", "hq", "west"]);
        }
        self
    }

    pub fn namespace(&self, node: Node) -> &Namespace {
        &self.namespaces[&node]
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &Namespace> {
        self.namespaces.values().chain([&self.guests])
    }

    /// Asks in this process, since a command for every look would take most of the CPU.
    pub fn status(&self, node: Node) -> Option<Status> {
        serde_json::from_value(self[node].ask(json!("Status"))?).ok()
    }

    /// Waits until every node is linked and healthy, and checks that each is who it was.
    #[track_caller]
    pub fn wait_until_healed(&self) {
        for node in Node::ALL {
            until(&format!("{node:?} is joined and healthy"), || {
                self.status(node).is_some_and(|it| it.state == State::Joined && it.healthy)
            });
        }
        for (node, id) in &self.ids {
            assert_eq!(self.status(*node).unwrap().id, Some(*id), "{node:?} has a new identity");
        }
    }

    /// An agent that has yet to join `parent`, with a token that works only once.
    pub fn newcomer(&self, parent: Node, name: &str) -> Host {
        let token = self[parent].cli(&["token", "create", "--uses", "1"]).ok();
        let host = self.guests.host(&self.site, name).with_secret("agent", &token);
        host.with(&["--name", name, "--parent", &parent.ip()])
    }

    /// A region that has yet to start, with a token that works only once.
    pub fn new_region(&self, name: &str) -> Host {
        let token = self[Hq].cli(&["token", "create", "--tier", "region", "--uses", "1"]).ok();
        let host = self.guests.host(&self.site, name).with_secret("region", &token);
        host.with(&["--role", "region", "--region", name, "--parent", &Hq.ip()])
    }

    pub fn send(&self, from: Node, to: Node, text: &str) -> Output {
        self[from].cli(&["send", &to.full_name(), text])
    }

    /// Sends a message from every agent to the next, and reads them.
    #[track_caller]
    pub fn assert_messages_flow(&self, text: &str) {
        for (from, to) in [(Alice, Bob), (Bob, Carol), (Carol, Alice)] {
            self.send(from, to, text).ok();
            checks::receive(&self[to], &[text.into()].into());
        }
    }
}

impl Index<Node> for Mesh {
    type Output = Host;

    fn index(&self, node: Node) -> &Host {
        &self.hosts[&node]
    }
}

impl IndexMut<Node> for Mesh {
    fn index_mut(&mut self, node: Node) -> &mut Host {
        self.hosts.get_mut(&node).unwrap()
    }
}
