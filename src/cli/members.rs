//! `meshjoin members`

use meshjoin_proto::{
    identity::Label,
    wire::{Member, MemberState},
};

use super::{Environment, Outcome, output};
use crate::admin::OperatorRequest;

#[derive(clap::Args)]
pub struct Args {
    /// On a global: one of its regions
    #[arg(long = "region", value_name = "REGION")]
    of_region: Option<Label>,
}

pub fn run(environment: &Environment, args: Args) -> Outcome {
    let members: Vec<Member> =
        environment.ask(OperatorRequest::Members { region: args.of_region })?;
    environment.report(&members, |members| describe(members))
}

pub fn describe(members: &[Member]) -> String {
    if members.is_empty() {
        return "No members yet. `meshjoin token show` prints the secret that agents join with."
            .into();
    }
    let row = |member: &Member| {
        let last_seen = if member.state == MemberState::Online {
            "now".into()
        } else {
            output::relative(member.last_seen)
        };
        [
            member.name.to_string(),
            member.tier.to_string(),
            member.state.to_string(),
            member.address.to_string(),
            last_seen,
            member.id.to_string(),
        ]
    };
    output::table(["NAME", "TIER", "STATE", "ADDRESS", "LAST SEEN", "ID"], members.iter().map(row))
}
