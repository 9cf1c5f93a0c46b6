//! What the environment chooses about a run.

use std::env::{self, VarError};

fn number(variable: &str, default: u64) -> u64 {
    match env::var(variable) {
        Err(VarError::NotPresent) => default,
        text => text.unwrap().parse().unwrap_or_else(|_| panic!("{variable} must be a number")),
    }
}

pub fn seed() -> u64 {
    let seed = number("FAULT_SEED", 1);
    println!("FAULT_SEED={seed}");
    seed
}

pub fn kills() -> u64 {
    number("FAULT_KILLS", 48)
}
