//! `meshjoin reset`

use serde_json::json;

use super::{Environment, Outcome, process};
use crate::{admin::Failure, node::offline};

#[derive(clap::Args)]
pub struct Args {
    /// Confirm; a controller loses its CA and all its members
    #[arg(long)]
    yes: bool,
    /// On a controller, forget only its global, so that the region can join another
    #[arg(long)]
    keep_region: bool,
}

pub fn run(environment: &Environment, args: &Args) -> Outcome {
    let config = environment.config_without_secrets()?;
    let place = config.state_dir.display();
    if !args.yes {
        let what = if args.keep_region {
            "makes the controller leave its global"
        } else {
            "deletes the key, and on a controller the CA and all members"
        };
        return Err(Failure::new(2, format!("in {place} this {what}; pass --yes to do it")));
    }
    process::become_owner(&config)?;
    let (changed, text) = if args.keep_region {
        let left = offline::leave_parents(&config.state_dir)?;
        (!left.is_empty(), "The controller keeps its region and has no parent now. Start it with the secret of its new global.".into())
    } else if offline::reset(&config)? {
        (
            true,
            format!(
                "The node in {place} is gone. The next join makes a new one. Unless this was a copy of a machine that is still in use, `meshjoin forget` on its controller revokes the old key and frees its name."
            ),
        )
    } else {
        let advice = environment.system_node_advice().map_or(String::new(), |it| format!("; {it}"));
        (false, format!("There is no node in {place}{advice}."))
    };
    environment.report(&json!({ "changed": changed }), |_| text)
}
