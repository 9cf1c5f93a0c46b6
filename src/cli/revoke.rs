//! `meshjoin revoke` and `meshjoin forget`

use meshjoin_proto::{
    control::{commands::Command, members::Ending},
    identity::{Label, OperatorRole, Target},
};

use super::{Environment, Outcome};
use crate::{Revoked, admin::Failure};

#[derive(clap::Args)]
pub struct Args {
    /// `web1` in this region, `web1.east` in one of a global's, or a member's id
    #[arg(value_name = "NAME")]
    member: Option<Target>,
    /// On a global: a whole region, or a peer
    #[arg(long = "region", value_name = "REGION")]
    whole_region: Option<Label>,
}

#[derive(clap::Args)]
pub struct RevokeArgs {
    #[command(flatten)]
    pub whom: Args,
    /// Leave the secret that it joined with as it is
    #[arg(long)]
    pub keep_secret: bool,
}

pub fn run(environment: &Environment, args: Args, ending: Ending) -> Outcome {
    let (request, rotate) = match (args.member, args.whole_region) {
        (Some(name), None) => {
            (Command::Revoke { name, ending }, "`meshjoin token rotate` on its controller")
        }
        (None, Some(region)) => (
            Command::RevokeRegion { region, ending },
            "`meshjoin token rotate --tier region` (or global)",
        ),
        (Some(Target { node, .. }), Some(region)) => {
            return Err(Failure::new(
                2,
                format!(
                    "write `{node}.{region}` for that member, or only `--region {region}` for the whole region"
                ),
            ));
        }
        (None, None) => {
            return Err(Failure::new(2, "name a member, or a whole region with --region"));
        }
    };
    environment.report(&environment.ask(request)?, |revoked: &Revoked| {
        let (name, freed) = (&revoked.name, if ending.free_name { " Its name is free." } else { "" });
        let mut text = match revoked.id {
            Some(id) => format!("Revoked {name} ({id}).{freed}"),
            None if !revoked.queued => format!("This ledger has lost history, and has no {name}. Whoever had that name then is revoked, and is refused if it returns: check the spelling.\nNo certificate that the ledger lacks verifies any more. Members that need a new one renew now, or when they return."),
            None => format!("The region of {name} is away. The revocation is stored, and is carried out as soon as it returns."),
        };
        if revoked.is_unlisted {
            text += "\nThat region has last listed no member of this name: check the spelling with `meshjoin members --all`.";
        }
        if revoked.operator == Some(OperatorRole::Admin) {
            let secrets = if ending.free_name { "" } else { ", its unread messages are dropped, and the secrets that it was shown are suspended" };
            text += &format!("\nIt was an admin. Its unused tokens are void{secrets}. `meshjoin audit --by {name}`, with each --region, shows what it has done.");
        }
        if revoked.secret_is_suspended {
            text += &format!("\nThe secret that it joined with is suspended: whoever joins with it waits for `meshjoin approve`. To have a good one again, use {rotate}.");
        } else if revoked.queued && !ending.keep_secret {
            text += " Its secret is suspended then too.";
        } else if revoked.secret_is_live {
            text += &format!("\nThe secret that it joined with is still live, so it could join again as a new node. To stop that, use {rotate}, or `meshjoin token revoke` for a limited token.");
        }
        text
    })
}
