//! Delays that double, with jitter so that a fleet does not retry in step.

use std::time::Duration;

use crate::chance;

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
        let delay = self.current.mul_f64(1.0 - chance::pick::<f64>() / 2.0);
        self.current = (self.current * 2).min(self.longest);
        delay
    }

    pub fn reset(&mut self) {
        self.current = self.first;
    }
}
