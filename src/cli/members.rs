//! `meshjoin members`

use meshjoin_proto::{
    control::commands::{Command, MemberFilter},
    identity::{Blob, Labels, Tier},
    wire::{self, Member, MemberState},
};

use super::{
    Environment, Outcome, label,
    output::{self, or_dash},
};
use crate::admin::Failure;

#[derive(clap::Args)]
pub struct Args {
    /// On a global: those of every region too
    #[arg(long, conflicts_with = super::args::IN_REGION)]
    all: bool,
    /// Only those that have this label; repeat it for several
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<Labels>,
    /// Only those that are online, offline, pending, revoked or unknown
    #[arg(long)]
    state: Option<MemberState>,
}

pub fn run(environment: &Environment, Args { all, label, state }: Args) -> Outcome {
    let mut filter = MemberFilter::default();
    (filter.labels, filter.state) = (label::joined(&label)?, state);
    let is_filtered = state.is_some() || !filter.labels.is_empty();
    let members = list(environment, all, filter.clone())?;
    if all && state.is_some_and(|it| it != MemberState::Unknown) {
        filter.state = Some(MemberState::Unknown);
        let unknown = list(environment, all, filter)?;
        if let Some(Member { region, .. }) = unknown.first() {
            output::note(format_args!(
                "{} more may match, in {region} or another region that is silent. `--state unknown` lists them.",
                unknown.len()
            ));
        }
    }
    environment.report(&members, |members| match &members[..] {
        [] if is_filtered && (all || environment.region.is_some()) => "No member matches.".into(),
        [] if is_filtered => {
            "No member of this region matches. On a global, --all looks in its regions too.".into()
        }
        members => table(members, all),
    })
}

fn list(
    environment: &Environment,
    all: bool,
    filter: MemberFilter,
) -> Result<Vec<Member>, Failure> {
    let list: Blob = environment.ask(Command::Members { all, filter })?;
    wire::decode(&list).map_err(|_| Failure::new(1, "the controller's list of members cannot be read; run the same version of meshjoin there and here"))
}

pub fn describe(members: &[Member]) -> String {
    table(members, false)
}

fn table(members: &[Member], has_regions: bool) -> String {
    if members.is_empty() {
        return "No members yet. `meshjoin token show` prints the secret that agents join with."
            .into();
    }
    let name = |it: &Member| {
        if has_regions && it.tier == Tier::Agent {
            format!("{}.{}", it.name, it.region)
        } else {
            it.name.to_string()
        }
    };
    let row = |member: &Member| {
        let last_seen = if member.state == MemberState::Online {
            "now".into()
        } else {
            output::relative(member.last_seen)
        };
        [
            name(member),
            member.tier.to_string(),
            member.state.to_string(),
            member.address.to_string(),
            last_seen,
            member.id.to_string(),
            or_dash(member.version.as_ref()),
            or_dash(member.operator),
            or_dash(Some(&member.labels).filter(|it| !it.is_empty())),
        ]
    };
    let heading =
        ["NAME", "TIER", "STATE", "ADDRESS", "LAST SEEN", "ID", "VERSION", "OPERATOR", "LABELS"];
    let said = |it: &Member| if it.state == MemberState::Online { "says" } else { "last said" };
    let problems = members.iter().flat_map(|it| {
        it.problems.iter().map(move |text| format!("\n{} {}: {text}", name(it), said(it)))
    });
    output::table(heading, members.iter().map(row)) + &problems.collect::<String>()
}
