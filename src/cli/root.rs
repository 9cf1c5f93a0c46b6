//! `meshjoin root`

use std::path::PathBuf;

use meshjoin_agent::{
    input,
    store::{StateDir, StoreError},
};
use meshjoin_proto::control::commands;
use serde_json::json;

use super::{Outcome, environment::Environment, output};
use crate::{admin::Failure, node};

const MAX_FILE: u64 = 1024 * 1024;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the root that outside software should trust
    Show,
    /// Print a signing request for the root's key, for your organisation's CA
    Request,
    /// Take the chain that your organisation's CA has made from that request
    Install {
        /// The signed certificate and the CAs above it, in PEM; - is standard input
        file: PathBuf,
    },
}

pub fn run(environment: &Environment, command: &Command) -> Outcome {
    let print = |field: &str, pem: String| {
        environment.report(&json!({ field: pem }), |_| pem.trim_end().into())
    };
    match command {
        Command::Show => {
            let record = StateDir::peek(&environment.state_dir)?.unwrap_or_default().confirmed();
            if record.bundle.is_none()
                && let Some(advice) = environment.system_node_advice()
            {
                return Err(Failure::new(1, advice));
            }
            print("certificate", node::root(&record)?)
        }
        Command::Request => print("request", environment.ask(commands::Command::RootRequest)?),
        Command::Install { file } => {
            let read = if file.as_os_str() == "-" {
                input::read(std::io::stdin(), MAX_FILE)
            } else {
                input::read_file(file, MAX_FILE)
            };
            let bytes = read.map_err(StoreError::io("read", file))?;
            let installed =
                environment.ask(commands::Command::RootInstall { file: bytes[..].into() })?;
            environment.report(&installed, |crate::InstalledChain { not_after, notes, .. }| {
 let until = output::relative(*not_after);
 let notes = String::from_iter(notes.iter().map(|it| format!("\n{it}")));
 format!("Installed the chain, which is valid until {not_after} ({until}). Have servers present fullchain.pem.{notes}")
})
        }
    }
}
