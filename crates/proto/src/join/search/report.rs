//! Telling why a search has not ended.

use std::collections::HashSet;

use super::{
    Search, SearchView,
    race::{REPORT_INTERVAL, Race},
};
use crate::{identity::HostPort, join::JoinError, state::NodeState};

/// Why the search has not ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SearchReport {
    /// The most telling first.
    pub failures: Vec<JoinError>,
    /// Whether searching on is unlikely to help.
    pub is_final: bool,
}

impl<C> Search<C> {
    pub(super) fn report(&mut self, race: &Race<C>, view: &SearchView) -> SearchReport {
        let listed: HashSet<_> = self.queue.candidates().map(|it| &it.address).collect();
        self.regions.retain(|address, _| listed.contains(address));
        self.asked.take_if(|(asked, _)| !listed.contains(asked));
        let (settings, wanted) = (&self.client.settings, self.wanted(race, view));
        let is_linked = |address: &HostPort| {
            self.regions.get(address).is_some_and(|it| view.linked.contains(it))
        };
        let mut failures = self
            .queue
            .failures(|address| listed.contains(address) && !is_linked(address), view.now);
        if self.is_global() {
            failures.retain(|it| !matches!(it, JoinError::Itself { .. }));
        } else if failures.is_empty()
            && view.now >= race.began + 2 * REPORT_INTERVAL
            && race.dials == 0
            && self.queue.all_failed(&wanted, |_| true)
        {
            failures.push(self.silence(view.state));
        }
        // Another candidate may yet turn up, unless the list is fixed or a verified parent has spoken.
        let has_spoken =
            failures.first().is_some_and(|it| it.is_lasting() && it.refusal().is_some());
        let is_fixed = settings.probes_on.is_none()
            && !settings.has_sources
            && !failures.is_empty()
            && !settings.parents.is_empty();
        let is_final = (has_spoken && self.queue.all_failed(&wanted, |_| true))
            || (is_fixed && self.queue.all_failed(&wanted, JoinError::is_lasting));
        SearchReport { failures, is_final }
    }

    /// Tells "nobody here" from "somebody here, wrong secret".
    fn silence(&self, state: &NodeState) -> JoinError {
        let (settings, tier) = (&self.client.settings, self.client.settings.role.joins_on());
        let nodes = self.queue.candidates().filter_map(|it| Some(&it.sighting.as_ref()?.node));
        let mut others =
            nodes.filter(|node| state.home().is_none_or(|home| home.root() != node.root));
        match others.find(|node| node.role.admits().contains(&tier)) {
            Some(node) => JoinError::SecretUnanswered { region: node.region.clone(), tier },
            None => settings.probes_on.map_or(JoinError::NobodyListed, JoinError::NobodyAnswered),
        }
    }
}
