//! `meshjoin label`

use meshjoin_proto::{
    control::commands::Command,
    identity::{LabelChange, Labels, Target},
};
use serde_json::json;

use super::{Environment, Outcome};
use crate::admin::Failure;

#[derive(clap::Args)]
pub struct Args {
    /// `web1` in this region, or `web1.east` in one of a global's
    #[arg(value_name = "NAME")]
    member: Target,
    /// KEY=VALUE sets a label, and KEY- removes it
    #[arg(value_name = "LABEL", required = true, value_delimiter = ',')]
    changes: Vec<LabelChange>,
}

pub fn run(environment: &Environment, Args { member, changes }: Args) -> Outcome {
    let labels: Labels = environment.ask_in(
        environment.region_of([&member])?,
        Command::Label { name: member.clone(), changes },
    )?;
    environment.report(&json!({ "name": member, "labels": labels }), |_| match labels.is_empty() {
        true => format!("{member} has no labels."),
        false => format!("{member} has the labels {labels}."),
    })
}

/// Those of a `--label` that is given several times. An empty one, as from an unset variable, must not select everyone.
pub fn joined(all: &[Labels]) -> Result<Labels, Failure> {
    if all.iter().any(Labels::is_empty) {
        return Err(Failure::new(2, "--label is empty; write it as KEY=VALUE"));
    }
    let words: Vec<_> = all.iter().map(Labels::to_string).collect();
    words.join(",").parse().map_err(|error| Failure::new(2, error))
}
