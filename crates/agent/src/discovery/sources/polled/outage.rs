//! Decides which failures are worth a line in the log.

use std::collections::BTreeSet;

use meshjoin_proto::identity::Text;

/// A server that invents a new error at every poll can fill neither the log nor memory.
const MAX_DISTINCT: usize = 32;

/// The distinct errors since the last success.
#[derive(Default)]
pub struct Outage(BTreeSet<Text>);

impl Outage {
    /// Returns whether the error is news.
    pub fn record(&mut self, error: &Text) -> bool {
        self.0.len() < MAX_DISTINCT && self.0.insert(error.clone())
    }

    /// Returns whether there was an outage.
    pub fn end(&mut self) -> bool {
        !std::mem::take(&mut self.0).is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_distinct_errors_are_not_all_news() {
        let mut outage = Outage::default();
        assert_eq!((0..1000).filter(|n| outage.record(&Text::new(n))).count(), MAX_DISTINCT);
        assert!(outage.end());
        assert!(outage.record(&Text::new(0)));
    }
}
