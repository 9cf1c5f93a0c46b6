//! A mesh on separate hosts that fail. Each host is a network namespace; see `docs/faults.md`.

mod checks;
mod disk;
mod kills;
mod mesh;
mod network;
mod operations;
mod power;
mod settings;
