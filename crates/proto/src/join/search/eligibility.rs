//! Which candidates a search may dial.

use std::time::{Duration, Instant};

use super::{Search, SearchView, race::Race};
use crate::{discovery::Candidate, identity::Tier, join::precedence::Place};

/// For this long after a member has lost a link, a way to its parent waits for the better ones.
const RIGHT_OF_WAY: Duration = Duration::from_secs(1);

impl<C> Search<C> {
    pub(super) fn may_roam(&self, race: &Race<C>, now: Instant) -> bool {
        let settings = &self.client.settings;
        settings.roams && now >= race.began + 3 * settings.heartbeat
    }

    /// Which candidates are worth a dial, going by what discovery says of them.
    pub(super) fn wanted<'a>(
        &'a self,
        race: &Race<C>,
        view: &'a SearchView,
    ) -> impl Fn(&Candidate) -> bool + use<'a, C> {
        let (SearchView { state, linked, .. }, settings) = (view, &self.client.settings);
        // A global's own token pins itself, and so says that the others dial it.
        let pin = settings.secret.as_ref().and_then(|it| it.pin);
        let pins_itself = self.is_global()
            && pin.zip(state.home()).is_some_and(|(pin, home)| home.has_had_ca(pin));
        let seeks_new = self.client.seal.is_some()
            && (state.parents.is_empty() || self.is_global() || self.may_roam(race, view.now));
        let seeks_strangers = seeks_new && !pins_itself;
        move |candidate| {
            let node = candidate.sighting.as_ref().map(|it| &it.node);
            let region = node.map(|it| &it.region).or(self.regions.get(&candidate.address));
            let parent = region.and_then(|region| state.parent(region));
            if region.is_some_and(|it| linked.contains(it)) {
                return false;
            }
            if let Some((asked, _)) = &self.asked {
                // A member that waits for approval in another region goes back to its own.
                return *asked == candidate.address || (parent.is_some() && !self.must_rejoin);
            }
            let Some(node) = node else { return true };
            let home = state.bundle.as_ref().map(|it| it.home());
            let is_out = home.is_some_and(|it| {
                it.statement.has_revoked(node.root)
                    || (settings.role.is_controller() && it.statement.root() == node.root)
            });
            let is_known = state.held(&node.region).is_some();
            let may_admit =
                node.tier != Tier::Network && (seeks_strangers || (seeks_new && is_known));
            !is_out && (parent.is_some_and(|it| it.root == node.root) || may_admit)
        }
    }

    /// Which of the wanted candidates need not wait for a better one.
    pub(super) fn has_way<'a>(
        &'a self,
        race: &Race<C>,
        view: &'a SearchView,
    ) -> impl Fn(&Candidate) -> bool + use<'a, C> {
        let (settings, wanted, now) = (&self.client.settings, self.wanted(race, view), view.now);
        let is_member = !view.state.parents.is_empty();
        let is_early = is_member && now < race.links.1 + RIGHT_OF_WAY;
        let place = move |it: &Candidate| self.precedence.place(&it.address, now);
        let hopeful = |it: &&Candidate| wanted(it) && !self.queue.has_failed(&it.address);
        let best = is_early.then(|| self.queue.candidates().filter(hopeful).map(place).min());
        let best = best.flatten();
        // A probe may yet find a path that holds, or show that this one needs no proxy.
        let awaits_probe = move |it: &Candidate| {
            let is_proxied = (settings.is_proxied)(&it.address);
            matches!(place(it), Place::Failing(_)) || (is_proxied && it.sighting.is_none())
        };
        move |it| {
            wanted(it)
                && best.is_none_or(|best| place(it) <= best)
                && !(is_early && settings.probes_on.is_some() && awaits_probe(it))
        }
    }
}
