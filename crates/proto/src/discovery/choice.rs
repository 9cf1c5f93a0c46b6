//! Which of several controllers is best: a near one, and among those the one with fewest members.

use super::Sighting;

/// Differences below this are scheduling noise, not distance.
const NOISE_MS: f32 = 5.0;

/// The latency up to which controllers count as equally near.
#[derive(Clone, Copy, Debug)]
pub struct Nearness(f32);

impl Nearness {
    pub fn among<'a>(sightings: impl Iterator<Item = &'a Sighting>) -> Self {
        let nearest = sightings.map(|it| it.latency_ms).fold(f32::INFINITY, f32::min);
        Self(nearest * 1.5 + NOISE_MS)
    }

    /// Lower is better. IPv4 breaks ties, because a link-local IPv6 address is no good to keep.
    pub fn rank(self, sighting: &Sighting) -> (u32, u32, bool) {
        let distance = if sighting.latency_ms <= self.0 { 0 } else { sighting.latency_ms as u32 };
        let is_v6 = sighting.node.address.ip().is_some_and(|ip| ip.is_ipv6());
        (distance, sighting.node.members.unwrap_or(u32::MAX), is_v6)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        identity::{KeyId, Role, Tier},
        wire::DiscoveryNode,
    };

    #[test]
    fn among_equally_near_controllers_the_emptier_is_chosen() {
        let sighting = |latency_ms, members| {
            let (region, name, address) =
                ("east".parse().unwrap(), "c1".parse().unwrap(), "127.0.0.1".parse().unwrap());
            let node = DiscoveryNode {
                tier: Tier::Agent,
                role: Role::Region,
                region,
                name,
                root: KeyId([0; 20]),
                address,
                advertised: vec![],
                members: Some(members),
            };
            Sighting { node, latency_ms }
        };
        let mut all = [sighting(80.0, 0), sighting(0.3, 50), sighting(40.0, 9), sighting(0.9, 7)];
        let nearness = Nearness::among(all.iter());
        all.sort_by_key(|it| nearness.rank(it));
        assert_eq!(all.map(|it| it.node.members.unwrap()), [7, 50, 9, 0]);
    }
}
