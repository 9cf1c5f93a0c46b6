//! `meshjoin token`

use std::time::Duration;

use meshjoin_agent::store::write_private;
use meshjoin_proto::{
    control::tokens::{TokenInfo, TokenRequest},
    identity::{Label, SecretId, Tier},
};
use serde_json::json;
use zeroize::Zeroizing;

use super::{
    Environment, Outcome,
    output::{self, or_dash},
};
use crate::{admin::OperatorRequest, config::duration};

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
        bound_name: Option<Label>,
        /// Hold whoever joins with it until `meshjoin approve`
        #[arg(long)]
        approval: bool,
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
    let request = match command {
        Command::Show { of: OfTier { tier }, output: None } => OperatorRequest::TokenShow { tier },
        Command::Show { of: OfTier { tier }, output: Some(path) } => {
            let line = Zeroizing::new(
                environment.ask::<String>(OperatorRequest::TokenShow { tier })? + "\n",
            );
            return Ok(write_private(&path, line.as_bytes())?);
        }
        Command::Rotate(OfTier { tier }) => OperatorRequest::TokenRotate { tier },
        Command::Create { of: OfTier { tier }, ttl, uses, bound_name: name, approval } => {
            OperatorRequest::TokenCreate(TokenRequest { tier, ttl, uses, name, approval })
        }
        Command::List => {
            return environment
                .report(&environment.ask(OperatorRequest::TokenList)?, |tokens: &Vec<_>| {
                    describe(tokens)
                });
        }
        Command::Revoke { id } => {
            environment.ask::<()>(OperatorRequest::TokenRevoke { id })?;
            return environment.report(&json!({ "id": id }), |_| {
                format!("Token {id} is revoked. Nodes that joined with it stay members.")
            });
        }
    };
    print(environment.json, "token", &Zeroizing::new(environment.ask::<String>(request)?))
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
        let expires = or_dash(token.expires_at.map(output::relative));
        [
            token.id.to_string(),
            token.tier.to_string(),
            token.kind.clone(),
            state.into(),
            expires,
            or_dash(token.uses_left),
            or_dash(token.name.as_ref()),
        ]
    };
    output::table(
        ["ID", "TIER", "KIND", "STATE", "EXPIRES", "USES LEFT", "NAME"],
        tokens.iter().map(row),
    )
}
