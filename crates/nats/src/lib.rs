//! The NATS broker: inboxes are JetStream streams, and regions are bridged by leaf nodes. It
//! follows the same routing rules as the built-in one.
//!
//! This crate is a part of `meshjoin`, and changes freely. Programs use that one.

// The server's half of what both sides say is written beside the client's.
#![cfg_attr(not(feature = "controller"), allow(dead_code))]

mod client;
mod connection;
mod feed;
mod layout;
mod protocol;
mod reader;
#[cfg(feature = "controller")]
mod server;

use std::sync::Arc;

use meshjoin_agent::{Context, mail::Broker};

use crate::client::Client;

#[cfg(feature = "controller")]
pub use server::{NatsError, Running, Settings, start};

/// An agent's way to whichever server its parent offers.
pub fn connect(context: &Arc<Context>) -> Arc<dyn Broker> {
    Client::start(context, None)
}
