//! Where a restored controller may answer, while a thief has the parent's place.

use std::collections::BTreeSet;

use super::JoinClient;
use crate::{discovery::Sighting, identity::HostPort, state::NodeState};

const MAX_PLACES: usize = 16;

impl JoinClient {
    /// The addresses that are set, and those at which a probe has `heard` a parent's region. The one
    /// in use is among them only if it is a name, and `may_have_moved`.
    pub fn places_to_look(
        &self,
        state: &NodeState,
        heard: Vec<Sighting>,
        may_have_moved: bool,
    ) -> Vec<HostPort> {
        let is_parent =
            |it: &Sighting| state.parents.iter().any(|parent| parent.root == it.node.root);
        let is_other = |it: &HostPort| {
            (may_have_moved && it.ip().is_none())
                || state.parents.iter().all(|parent| parent.address != *it)
        };
        let heard = heard.into_iter().filter(is_parent).map(|it| it.node.address);
        let mut seen = BTreeSet::new();
        self.settings
            .parents
            .iter()
            .cloned()
            .chain(heard)
            .filter(|it| is_other(it) && seen.insert(it.clone()))
            .take(MAX_PLACES)
            .collect()
    }
}
