//! Where a restored controller may answer, while a thief has the parent's place.

use std::collections::BTreeSet;

use super::{DialRoute, JoinClient};
use crate::{
    chance,
    discovery::{Candidate, Sighting},
    identity::HostPort,
    state::NodeState,
};

/// Of each kind, so that neither a long roster nor forged replies crowd out the others.
const MAX_PLACES: usize = 16;

impl JoinClient {
    /// The addresses that are set, those that are `listed`, and those at which a probe has `heard`
    /// a parent's region. A link looks at one of each kind by its `turn`, and `join` at many.
    pub fn places_to_look(
        &self,
        state: &NodeState,
        listed: Vec<Candidate>,
        heard: Vec<Sighting>,
        turn: Option<usize>,
    ) -> Vec<(Candidate, DialRoute)> {
        let is_parent =
            |it: &Sighting| state.parents.iter().any(|parent| parent.root == it.node.root);
        // A name may lead elsewhere by now.
        let is_other = |it: &HostPort| {
            (turn.is_some() && it.ip().is_none())
                || state.parents.iter().all(|parent| parent.address != *it)
        };
        let set = self.settings.parents.iter().cloned().map(Candidate::from).collect();
        let heard = heard.into_iter().filter(is_parent).map(|it| it.node.address.into()).collect();
        let (mut seen, mut places) = (BTreeSet::new(), Vec::new());
        for (mut kind, is_direct) in [(set, false), (listed, false), (heard, true)] {
            kind.retain(|it: &Candidate| {
                is_other(&it.address) && seen.insert((it.address.clone(), is_direct))
            });
            let first = turn
                .unwrap_or_else(|| chance::pick::<u32>() as usize)
                .checked_rem(kind.len())
                .unwrap_or(0);
            kind.rotate_left(first);
            kind.truncate(if turn.is_some() { 1 } else { MAX_PLACES });
            places.extend(
                kind.into_iter().map(|it| (it, DialRoute { is_direct, server_name: None })),
            );
        }
        places
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{identity::Tier, testing::linked};

    #[test]
    fn a_roster_and_a_probe_each_get_their_look_however_many_the_other_has() {
        let (east, web1, ..) = linked();
        let address = |host: u8| HostPort::Socket(([10, 0, 1, host], 1).into());
        let sighting = |host| {
            let node = east.ledger().describe(&east.config, Tier::Network);
            Sighting {
                node: crate::wire::DiscoveryNode { address: address(host), ..node },
                latency_ms: 1.0,
            }
        };
        let look = |turn| {
            web1.client.places_to_look(
                &web1.state,
                vec![address(0).into()],
                (1..100).map(sighting).collect(),
                turn,
            )
        };
        let all = look(None);
        assert_eq!(
            (all.len(), &all[0].0.address, all[0].1.is_direct),
            (1 + MAX_PLACES, &address(0), false)
        );
        assert!(all[1..].iter().all(|(_, route)| route.is_direct));
        assert_eq!(
            look(Some(40)).iter().map(|(it, _)| it.address.clone()).collect::<Vec<_>>(),
            [address(0), address(41)]
        );
    }
}
