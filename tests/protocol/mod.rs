//! The layers that open no socket: bytes, the gate, certificates and statements.

mod certificates;
mod fixtures;
mod gate;
mod golden;
mod malformed;
mod model;
mod recovery_keys;
mod revocations;
mod rollover;
mod statements;
