//! `meshjoin approve`

use meshjoin_proto::{
    control::commands::Command,
    identity::{KeyId, Target},
};
use serde_json::json;

use super::{Environment, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// The pending node, as `meshjoin members` lists it
    #[arg(value_name = "NAME")]
    member: Target,
}

pub fn run(environment: &Environment, Args { member }: Args) -> Outcome {
    let (id, changed): (KeyId, bool) = environment
        .ask_in(environment.region_of([&member])?, Command::Approve { name: member.clone() })?;
    environment.report(&json!({ "name": member, "id": id, "changed": changed }), |_| match changed {
        true => format!(
            "Approved {member}. Its id is {id}; `meshjoin join` or `meshjoin status` on that machine should show the same."
        ),
        false => format!("{member} is a member already, with the id {id}. Nothing has changed."),
    })
}
