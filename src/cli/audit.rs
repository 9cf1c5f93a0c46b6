//! `meshjoin audit`

use meshjoin_proto::{control::commands::Command, identity::Target, ledger::AuditEntry};

use super::{
    Environment, Outcome,
    output::{self, or_dash},
};

#[derive(clap::Args)]
pub struct Args {
    /// Only the entries about this member
    #[arg(value_name = "NAME")]
    member: Option<Target>,
    /// Only those that this operator has caused
    #[arg(long, value_name = "NAME", conflicts_with = "member")]
    by: Option<Target>,
    /// Only the last so many entries
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
}

pub fn run(environment: &Environment, args: Args) -> Outcome {
    let home = environment.remembered().home().map(|it| it.region.clone());
    let by = args.by.zip(home).map(|(name, home)| name.seen_from(&home));
    let entries: Vec<AuditEntry> = environment.ask_in(
        environment.region_of(&args.member)?,
        Command::Audit { by, name: args.member, limit: args.limit.unwrap_or(u64::MAX) },
    )?;
    let row = |entry: &AuditEntry| {
        let id = or_dash(entry.id.map(|id| format!("{id:.8}")));
        [
            entry.time.to_string(),
            entry.event.to_string(),
            or_dash(entry.name.as_ref()),
            id,
            or_dash(entry.address.as_ref()),
            entry.words(),
        ]
    };
    environment.report(&entries, |entries| {
        output::table(["TIME", "EVENT", "NAME", "ID", "FROM", "DETAIL"], entries.iter().map(row))
    })
}
