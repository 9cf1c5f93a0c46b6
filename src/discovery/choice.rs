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
