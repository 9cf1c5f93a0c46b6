//! `meshjoin discover`

use meshjoin_agent::{discovery::survey, transport::Dialer};
use meshjoin_proto::{
    discovery::Sighting,
    gate::Seal,
    identity::{PrivateKey, Tier},
    join::JoinError,
    trust::TrustError,
};

use super::{Environment, Outcome, output, process};
use crate::{Error, admin::Failure, config::ConfigError};

#[derive(clap::Args)]
pub struct Args {
    /// network needs no secret; agent, region and global list who answers to that tier's secret
    #[arg(long, default_value = "network")]
    tier: Tier,
}

pub fn run(environment: &Environment, &Args { tier }: &Args) -> Outcome {
    let mut config = match tier {
        Tier::Network => environment.config_without_secrets()?,
        _ => environment.config_for(tier)?,
    };
    config.sources = Default::default();
    let seal = config.secrets.get(tier).map(|secret| Seal::new(secret.key.clone(), tier));
    if seal.is_none() && tier != Tier::Network {
        let variable = format!("MESHJOIN_DISCOVERY_SECRET_{}", tier.as_str().to_uppercase());
        return Err(ConfigError::new(format!(
            "the {tier} tier needs its secret; set {variable} or pass --secret-file"
        ))
        .into());
    }
    let key = PrivateKey::generate().map_err(TrustError::from);
    let dialer = key.and_then(|key| Dialer::anonymous(&key)).map_err(Error::from)?;
    let survey = process::block_on(async {
        Ok(survey(&config.discovery_scope(), &dialer, seal.as_ref()).await)
    })?;
    let mut faults = survey
        .unreachable
        .into_iter()
        .map(|(address, error)| JoinError::Unreachable { address, error });
    if environment.json || !survey.answers.is_empty() {
        environment.report(&survey.answers, |answers| describe(answers))?;
    }
    if !survey.answers.is_empty() {
        faults.for_each(|fault| output::note(format_args!("warning: {fault}")));
        Ok(())
    } else if survey.was_denied {
        let advice = format!("get the right one with `meshjoin token show --tier {tier}`");
        Err(Failure::new(
            4,
            format!("controllers are there, but none answers to the secret; {advice}"),
        ))
    } else {
        Err(Error::from(faults.next().unwrap_or(JoinError::NobodyAnswered(config.discovery_port)))
            .into())
    }
}

pub fn describe(answers: &[Sighting]) -> String {
    let row = |Sighting { node, latency_ms }: &Sighting| {
        let (latency, members) =
            (output::latency(Some(*latency_ms)), output::or_dash(node.members));
        [
            node.name.to_string(),
            node.region.to_string(),
            node.role.to_string(),
            node.address.to_string(),
            latency,
            members,
        ]
    };
    output::table(
        ["NAME", "REGION", "ROLE", "ADDRESS", "LATENCY", "MEMBERS"],
        answers.iter().map(row),
    )
}
