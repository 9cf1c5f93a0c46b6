//! The ways to install and deploy meshjoin, tried as a user would.

#[path = "../common/mod.rs"]
mod common;

mod cargo_install;
mod compose;
mod deb;
mod tools;
