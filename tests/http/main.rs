//! The `http` address, on the real binary.

#[path = "../common/mod.rs"]
mod common;

mod access;
mod bounds;
mod browser;
mod client;
mod data;
mod health;
mod mesh;
mod metrics;
mod page;
mod peers;
