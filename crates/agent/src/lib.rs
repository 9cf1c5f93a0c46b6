//! What every node runs: it drives the decisions of `meshjoin-proto` over real connections, owns
//! the node's state, and keeps its files current. To its parent, a controller is an agent too.
//!
//! This crate is a part of `meshjoin`, and changes freely. Programs use that one.

mod clock;
mod context;
pub mod discovery;
pub mod hook;
pub mod input;
pub mod join;
mod journal;
pub mod link;
pub mod mail;
mod problems;
mod state;
pub mod store;
pub mod transport;

pub use clock::{Clock, steady_now};
pub use context::{Context, Event};
pub use journal::Journal;
pub use problems::{CRASHED, Part, Problems};
pub use state::StateHandle;
