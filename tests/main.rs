//! Every suite, in one binary. `cargo test mail::` runs one of them.

mod commands;
mod common;
mod crowds;
mod deploy;
mod faults;
mod fleet;
mod frozen;
mod http;
mod machines;
mod mail;
mod mesh;
mod models;
mod nats;
mod networks;
mod protocol;
mod recipes;
mod recovery;
mod replicas;
mod services;
mod sources;
mod verifiers;
mod workload;
