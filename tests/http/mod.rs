//! The `http` address, on the real binary.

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

pub use client::Web;
pub use mesh::HTTP;
