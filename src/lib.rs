#![forbid(unsafe_code)]

pub mod config;
pub mod discovery;
pub mod gate;
pub mod identity;
pub mod store;
pub mod trust;
pub mod wire;
