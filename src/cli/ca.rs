//! `meshjoin ca`

use meshjoin_proto::control::members::Rotation;

use super::{Environment, Outcome, output};
use crate::admin::OperatorRequest;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Publish a new CA, which signs after one certificate lifetime
    Rotate {
        /// Sign with it at once, and have every member replace its certificate
        #[arg(long)]
        now: bool,
    },
}

pub fn run(environment: &Environment, &Command::Rotate { now }: &Command) -> Outcome {
    environment.report(&environment.ask(OperatorRequest::CaRotate { at_once: now })?, |Rotation { ca, signs_from }| {
        let when = if now { "now".into() } else { format!("{signs_from} ({})", output::relative(*signs_from)) };
        format!("Published CA {ca}, which signs from {when}. Earlier backups cannot carry on this region: take a new one.")
    })
}
