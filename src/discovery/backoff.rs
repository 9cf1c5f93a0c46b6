//! Delays that double, with jitter so that a fleet does not retry in step.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    current: Duration,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, current: first }
    }

    /// Between half and all of the current step.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.current.mul_f64(rand::random_range(0.5..=1.0));
        self.current = (self.current * 2).min(self.longest);
        delay
    }

    pub fn reset(&mut self) {
        self.current = self.first;
    }
}
