//! Whole nodes on real sockets.

mod backup;
mod commands;
mod delivery;
mod federation;
mod hostile;
mod joining;
mod library;
mod living;
mod networks;
pub mod openssl;
mod state;
mod tokens;
mod versions;
