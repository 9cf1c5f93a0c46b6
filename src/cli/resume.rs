//! `meshjoin resume`

use meshjoin_proto::{control::commands::Command, identity::Target};
use serde_json::json;

use super::{Environment, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// The sender: `web1` in this region, or `web1.east` in any
    #[arg(value_name = "NAME")]
    sender: Target,
}

pub fn run(environment: &Environment, Args { sender }: Args) -> Outcome {
    let was_stopped: bool = environment.ask(Command::Resume { name: sender.clone() })?;
    environment.report(&json!({ "name": sender, "was_stopped": was_stopped }), |_| match was_stopped {
        true => format!("{sender} may send again."),
        false => format!("{sender} was not stopped on this controller. A refusal names the one to run this on."),
    })
}
