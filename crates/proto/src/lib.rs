//! meshjoin's decisions. Nothing here has a runtime, opens a socket or a file, or reads a clock.
//!
//! A state machine is given events and the time, and returns actions and its next deadline. A
//! controller's decisions are functions over one ledger transaction. `meshjoin-agent` and
//! `meshjoin-controller` drive them on real machines, and `meshjoin-sim` on virtual ones.
//!
//! This crate is a part of `meshjoin`, and changes freely. Programs use that one.

mod backoff;
pub mod chance;
pub mod control;
pub mod discovery;
pub mod gate;
pub mod identity;
pub mod join;
pub mod ledger;
pub mod link;
pub mod mail;
pub mod state;
#[cfg(test)]
mod testing;
pub mod trust;
pub mod wire;

pub use backoff::Backoff;
