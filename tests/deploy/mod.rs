//! The ways to install and deploy meshjoin, tried as a user would.

mod cargo_install;
mod compose;
mod deb;
mod linkers;
mod tools;
