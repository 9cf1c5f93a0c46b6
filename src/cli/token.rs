//! `meshjoin token`

use std::time::Duration;

use meshjoin_agent::store::write_private;
use meshjoin_proto::{
    control::{
        commands,
        tokens::{TokenInfo, TokenRequest},
    },
    identity::{Labels, OperatorRole, SecretId, Target, Tier},
    ledger::TokenGrants,
};
use serde_json::json;
use zeroize::Zeroizing;

use super::{
    Environment, Outcome, label,
    output::{self, or_dash},
};
use crate::config::duration;

#[derive(clap::Args)]
pub struct OfTier {
    /// agent, region or global
    #[arg(long, default_value = "agent")]
    tier: Tier,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a tier's standing secret, with this controller's pin
    Show {
        #[command(flatten)]
        of: OfTier,
        /// Write it to this file, which only its owner can read, instead of printing it
        #[arg(long, value_name = "FILE")]
        output: Option<std::path::PathBuf>,
    },
    /// Print a further, limited token
    Create {
        #[command(flatten)]
        of: OfTier,
        /// How long it can be used
        #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = lifetime)]
        ttl: Duration,
        /// How many nodes can join with it
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
        uses: u32,
        /// The only name that can join with it
        #[arg(long = "name", value_name = "NAME")]
        bound_name: Option<Target>,
        /// Hold whoever joins with it until `meshjoin approve`
        #[arg(long)]
        approval: bool,
        /// Make whoever joins with it an operator: admin, or viewer
        #[arg(long, value_name = "ROLE")]
        operator: Option<OperatorRole>,
        /// Give whoever joins with it this label; repeat it for several
        #[arg(long, value_name = "KEY=VALUE")]
        label: Vec<Labels>,
        /// Let the joiner take --name from its holder, which is revoked
        #[arg(long, requires = "bound_name")]
        replace: bool,
        /// Write it to this file, which only its owner can read, instead of printing it
        #[arg(long, value_name = "FILE")]
        output: Option<std::path::PathBuf>,
    },
    /// List the tokens, without their secrets
    List,
    /// End a limited token; its members stay
    Revoke {
        /// From `meshjoin token list`
        id: SecretId,
    },
    /// Replace a tier's standing secret and print the new one; members stay
    Rotate(OfTier),
}

fn lifetime(text: &str) -> Result<Duration, String> {
    duration(text).and_then(|ttl| {
        if ttl.is_zero() { Err("a token needs a lifetime, like 1h".into()) } else { Ok(ttl) }
    })
}

pub fn run(environment: &Environment, command: Command) -> Outcome {
    let (mut region, mut file) = (environment.region.clone(), None);
    let request = match command {
        Command::Show { of: OfTier { tier }, output } => {
            file = output;
            commands::Command::TokenShow { tier }
        }
        Command::Rotate(OfTier { tier }) => commands::Command::TokenRotate { tier },
        Command::Create {
            of: OfTier { tier },
            ttl,
            uses,
            bound_name,
            approval,
            operator,
            label,
            replace,
            output,
        } => {
            file = output;
            let mut grants = TokenGrants::default();
            (grants.operator, grants.labels, grants.replace) =
                (operator, label::joined(&label)?, replace);
            region = environment.region_of(&bound_name)?;
            let name = bound_name.map(|it| it.node);
            commands::Command::TokenCreate {
                request: TokenRequest { tier, ttl, uses, name, approval },
                grants,
            }
        }
        Command::List => {
            return environment
                .report(&environment.ask(commands::Command::TokenList)?, |tokens: &Vec<_>| {
                    describe(tokens)
                });
        }
        Command::Revoke { id } => {
            environment.ask::<()>(commands::Command::TokenRevoke { id })?;
            return environment.report(&json!({ "id": id }), |_| {
                format!("Token {id} is revoked. Nodes that joined with it stay members.")
            });
        }
    };
    let token = Zeroizing::new(environment.ask_in::<String>(region, request)?);
    match file {
        Some(path) => Ok(write_private(&path, Zeroizing::new(format!("{}\n", *token)).as_bytes())?),
        None => print(environment.json, "token", &token),
    }
}

pub fn print(as_json: bool, field: &str, token: &str) -> Outcome {
    if as_json { output::say_json(&json!({ field: token })) } else { output::say(token) }
}

fn describe(tokens: &[TokenInfo]) -> String {
    let row = |token: &TokenInfo| {
        let state = match (token.is_live, token.uses_left) {
            (true, _) if token.suspended => "suspended",
            (true, _) if token.approval => "live, needs approval",
            (true, _) => "live",
            (false, Some(0)) => "spent",
            (false, _) => "expired",
        };
        let grants = [
            token.operator.map(|it| it.to_string()),
            token.replace.then(|| "replaces".into()),
            Some(token.labels.to_string()),
        ];
        let grants: Vec<_> = grants.into_iter().flatten().filter(|it| !it.is_empty()).collect();
        let expires = or_dash(token.expires_at.map(output::relative));
        [
            token.id.to_string(),
            token.tier.to_string(),
            token.kind.clone(),
            state.into(),
            expires,
            or_dash(token.uses_left),
            or_dash(token.name.as_ref()),
            or_dash(Some(grants.join(", ")).filter(|it| !it.is_empty())),
        ]
    };
    output::table(
        ["ID", "TIER", "KIND", "STATE", "EXPIRES", "USES LEFT", "NAME", "GRANTS"],
        tokens.iter().map(row),
    )
}
