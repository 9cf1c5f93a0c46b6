//! The shape of the mesh, as one node knows it.

use std::{collections::BTreeMap, sync::Arc};

use meshjoin_proto::{
    identity::{Label, Role, Text, Tier, Time, redact_tokens},
    link::ParentLink,
    state::StoredState,
    wire::{Member, MemberState, Relation},
};
use serde::Serialize;

use crate::{
    admin::{State, Status},
    http::RegionList,
};

/// What is known of the link to an agent, or to a region's controller.
#[derive(Clone, Serialize)]
pub struct Link {
    pub state: MemberState,
    pub address: String,
    latency_ms: Option<f32>,
    not_after: Option<Time>,
    last_seen: Option<Time>,
    version: Option<Text>,
    problems: Vec<Text>,
}

impl Link {
    fn new(state: MemberState, address: impl ToString) -> Self {
        let address = redact_tokens(&address.to_string());
        Self {
            state,
            address,
            latency_ms: None,
            not_after: None,
            last_seen: None,
            version: None,
            problems: Vec::new(),
        }
    }

    pub fn of(member: &Member) -> Self {
        Self {
            latency_ms: member.latency_ms,
            not_after: member.not_after,
            last_seen: Some(member.last_seen),
            version: member.version.clone(),
            problems: member.problems.clone(),
            ..Self::new(member.state, &member.address)
        }
    }
}

/// A region, or a global with its own region.
#[derive(Clone, Serialize)]
pub struct Heading {
    pub name: Label,
    role: Role,
    /// The global that it is under.
    parent: Option<Label>,
    /// `None` for one that this node only trusts, and has no link to.
    link: Option<Link>,
    /// Why its members are not listed, or may be out of date.
    note: Option<String>,
}

pub struct Branch {
    pub heading: Heading,
    pub agents: Option<Arc<Vec<Member>>>,
}

/// Branches by region.
#[derive(Default)]
pub struct Tree(BTreeMap<Label, Branch>);

impl Tree {
    /// The regions in a node's bundle, with the links that it has dialled.
    pub fn new(
        status: &Status,
        record: &StoredState,
        dialled: &BTreeMap<Label, ParentLink>,
    ) -> Self {
        let mut tree = Self::default();
        let Some(bundle) = &record.bundle else { return tree };
        let home = &bundle.home().statement.region;
        // An agent is not told its controller's role, but only a global introduces others.
        let introduces =
            bundle.home().statement.introduced().any(|it| it.1.relation != Relation::Parent);
        let is_global = status.role == Role::Global || introduces;
        tree.heading(home).role = if is_global { Role::Global } else { Role::Region };
        for (name, route) in bundle.routes() {
            match route.relation {
                Relation::Child => tree.heading(&name).parent = Some(route.introducer),
                Relation::Peer => tree.heading(&name).role = Role::Global,
                Relation::Parent => {
                    tree.heading(&name).role = Role::Global;
                    tree.heading(&route.introducer).parent = Some(name);
                }
            }
        }
        for parent in record.parents.iter().filter(|it| bundle.get(&it.region).is_some()) {
            let lost = Link::new(MemberState::Offline, &parent.address);
            tree.heading(&parent.region).link = Some(lost);
        }
        for (region, link) in dialled {
            let online = Link::new(MemberState::Online, &link.address);
            tree.heading(region).link = Some(Link { latency_ms: link.latency_ms(), ..online });
        }
        tree.add_self(home, status);
        tree
    }

    fn add_self(&mut self, home: &Label, status: &Status) {
        let not_after = status.certificate.as_ref().map(|it| it.not_after);
        if let Some(controller) = &status.controller {
            let link = Link { not_after, ..Link::new(MemberState::Online, controller.listen) };
            self.heading(home).link = Some(link);
        } else if let Some((name, id)) = status.name.clone().zip(status.id) {
            let state = match status.state {
                State::Joined => MemberState::Online,
                State::Pending => MemberState::Pending,
                State::Revoked => MemberState::Revoked,
                State::Searching | State::Standalone => MemberState::Offline,
            };
            let own = Member {
                name,
                region: home.clone(),
                tier: Tier::Agent,
                id,
                state,
                address: Text::default(),
                last_seen: Time::default(),
                not_after,
                latency_ms: None,
                overdue_at: None,
                operator: status.operator,
                labels: Default::default(),
                version: Some(Text::new(env!("CARGO_PKG_VERSION"))),
                problems: Vec::new(),
            };
            self.branch(home).agents = Some(vec![own].into());
        }
    }

    /// Takes this controller's own members.
    pub fn add_members(&mut self, home: &Label, mut members: Vec<Member>) {
        for member in members.extract_if(.., |it| it.tier != Tier::Agent) {
            let heading = self.heading(&member.name);
            heading.link = Some(Link::of(&member));
            match member.tier {
                Tier::Region => heading.parent = Some(home.clone()),
                _ => heading.role = Role::Global,
            }
        }
        self.branch(home).agents = Some(members.into());
    }

    pub fn add_region(&mut self, RegionList { region, is_silent, members }: RegionList) {
        match members {
            None => self.note(&region, "it has not listed its members yet"),
            Some(_) if is_silent => {
                self.note(&region, "it is silent; these are the members that it last listed")
            }
            Some(_) => {}
        }
        self.branch(&region).agents = members;
    }

    pub fn note(&mut self, region: &Label, text: impl ToString) {
        self.heading(region).note = Some(redact_tokens(&text.to_string()));
    }

    /// In name order.
    pub fn into_branches(self) -> Vec<Branch> {
        self.0.into_values().collect()
    }

    fn heading(&mut self, region: &Label) -> &mut Heading {
        &mut self.branch(region).heading
    }

    fn branch(&mut self, region: &Label) -> &mut Branch {
        self.0.entry(region.clone()).or_insert_with(|| {
            let (name, role) = (region.clone(), Role::Region);
            let heading = Heading { name, role, parent: None, link: None, note: None };
            Branch { heading, agents: None }
        })
    }
}
