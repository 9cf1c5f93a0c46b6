//! `meshjoin approve`

use serde_json::json;

use super::{Environment, Outcome};
use crate::{
    admin::Request,
    identity::{KeyId, Target},
};

#[derive(clap::Args)]
pub struct Args {
    /// The pending node, as `meshjoin members` lists it
    #[arg(value_name = "NAME")]
    member: Target,
}

pub fn run(environment: &Environment, Args { member }: Args) -> Outcome {
    let id: KeyId = environment.ask(&Request::Approve { name: member.clone() })?;
    let text = format!(
        "Approved {member}. Its id is {id}; `meshjoin status` on that machine should show the same."
    );
    environment.report(&json!({ "name": member, "id": id }), |_| text)
}
