//! Whole nodes on real sockets.

mod backup;
mod commands;
#[path = "../common/mod.rs"]
mod common;
mod delivery;
mod federation;
mod hostile;
mod joining;
mod library;
mod living;
mod networks;
mod openssl;
mod state;
mod tokens;
