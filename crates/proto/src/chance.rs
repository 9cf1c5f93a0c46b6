//! Random choices that steer what happens next: jitter, serials, ids and tie-breaks.
//!
//! They come from one generator for each thread, which a simulation can seed. Keys, secrets and
//! nonces never come from here.

use std::cell::RefCell;

use rand::{
    RngExt, SeedableRng,
    distr::{Distribution, StandardUniform},
    rngs::StdRng,
};

thread_local! {
    static GENERATOR: RefCell<StdRng> = RefCell::new(StdRng::from_seed(rand::random()));
}

/// Fixes this thread's further choices.
pub fn seed(seed: u64) {
    GENERATOR.set(StdRng::seed_from_u64(seed));
}

/// Any value of the type. A float is from 0 up to 1.
pub(crate) fn pick<T>() -> T
where
    StandardUniform: Distribution<T>,
{
    GENERATOR.with_borrow_mut(|generator| generator.random())
}
