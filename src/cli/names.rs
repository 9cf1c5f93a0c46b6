//! `meshjoin names`

use meshjoin_proto::{
    control::{commands, names::NameInfo},
    identity::{Label, Pattern},
};

use super::{Outcome, environment::Environment, output};

#[derive(clap::Args)]
pub struct Patterns {
    /// A DNS suffix such as example.com, which has every name under it, or addresses such as 10.0.0.0/24
    #[arg(value_name = "PATTERN", required = true)]
    patterns: Vec<Pattern>,
}

#[derive(clap::Args)]
pub struct OfRegion {
    /// One of this global's regions
    #[arg(value_name = "REGION")]
    of_region: Label,
    #[command(flatten)]
    patterns: Patterns,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Let this region's services have these names and addresses
    Allow(Patterns),
    /// Take that back
    Remove(Patterns),
    /// On a global: have other regions, and whoever trusts the root, believe a region for these
    Grant(OfRegion),
    /// Take that back
    Withdraw(OfRegion),
    /// List what is allowed and granted
    List,
}

pub fn run(environment: &Environment, command: Command) -> Outcome {
    let is_ended = matches!(command, Command::Remove(_) | Command::Withdraw(_));
    let (region, Patterns { patterns }) = match command {
        Command::List => {
            return environment
                .report(&environment.ask(commands::Command::NamesList)?, |all: &Vec<_>| {
                    describe(all)
                });
        }
        Command::Allow(patterns) | Command::Remove(patterns) => (None, patterns),
        Command::Grant(OfRegion { of_region, patterns })
        | Command::Withdraw(OfRegion { of_region, patterns }) => (Some(of_region), patterns),
    };
    environment.ask::<()>(commands::Command::NamesChange {
        region: region.clone(),
        patterns: patterns.clone(),
        is_ended,
    })?;
    environment.report(&environment.ask(commands::Command::NamesList)?, |all: &Vec<NameInfo>| {
        let (mut text, own) = (describe(all), environment.region.clone().or(environment.remembered().home().map(|it| it.region.clone())));
        let changed = || all.iter().filter(|it| Some(&it.region) == region.as_ref().or(own.as_ref()) && patterns.contains(&it.pattern));
        for NameInfo { region, pattern, allowed, granted, .. } in changed().filter(|_| !is_ended) {
            if !granted {
                text += &format!("\nOther regions believe {region} for {pattern} after `meshjoin names grant {region} {pattern}` on its global.");
            } else if !allowed {
                text += &format!("\n{region} signs for {pattern} after `meshjoin names allow {pattern}` on its controller.");
            }
        }
        if !is_ended && environment.remembered().home().is_some_and(|it| it.facts().root.is_some()) {
            text += "\nThe root is confined to these names. Software that has a copy of it needs `meshjoin root show` again for new ones.";
        }
        text
    })
}

fn describe(all: &[NameInfo]) -> String {
    if all.is_empty() {
        return "No further names. `meshjoin names allow` adds some.".into();
    }
    let word = |holds: bool| if holds { "yes" } else { "no" }.to_owned();
    let row = |it: &NameInfo| {
        [it.region.to_string(), it.pattern.to_string(), word(it.allowed), word(it.granted)]
    };
    output::table(["REGION", "PATTERN", "ALLOWED", "GRANTED"], all.iter().map(row))
}
