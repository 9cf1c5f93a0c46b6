//! The top of the page: what is wrong, worst first, in few enough lines for one screen.

use std::{cmp::Reverse, collections::BTreeMap};

use meshjoin_proto::{
    identity::{Label, Text, Tier, Time},
    wire::Member,
};
use serde::Serialize;

use crate::{
    admin::ControllerStatus,
    http::concerns::{Concerns, is_expected},
};

/// Of each kind. The rest share one more line.
const LINES: usize = 3;
const NAMES: usize = 6;

#[derive(Clone, Serialize)]
pub struct Alert {
    kind: &'static str,
    /// What it is about, in bold.
    subject: String,
    text: String,
    since: Option<Time>,
    /// What to search for, to see more.
    search: String,
}

#[derive(Clone, Serialize)]
pub struct Totals {
    online: usize,
    offline: usize,
    unknown: usize,
    pending: usize,
    with_problems: usize,
    regions_online: usize,
    regions_silent: usize,
}

impl Totals {
    pub fn of(all: &Concerns) -> Self {
        let mut troubled: Vec<_> =
            all.hooks.iter().chain(&all.problems).map(|(it, _)| (&it.region, &it.name)).collect();
        troubled.sort();
        troubled.dedup();
        Self {
            online: all.online,
            offline: all.offline.len(),
            unknown: all.unknown,
            pending: all.pending.len(),
            with_problems: troubled.len(),
            regions_online: all.regions_online,
            regions_silent: all.silent.len(),
        }
    }
}

fn name(member: &Member) -> String {
    if member.tier == Tier::Agent {
        format!("{}.{}", member.name, member.region)
    } else {
        member.name.to_string()
    }
}

fn some_of(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().saturating_sub(NAMES);
    let shown = names.take(NAMES).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}

fn alert(kind: &'static str, subject: impl ToString, text: impl ToString) -> Alert {
    Alert {
        kind,
        subject: subject.to_string(),
        text: text.to_string(),
        since: None,
        search: subject.to_string(),
    }
}

/// One line for all that are named.
fn summary(
    kind: &'static str,
    names: impl ExactSizeIterator<Item = String>,
    text: &str,
) -> Option<Alert> {
    (names.len() > 0).then(|| Alert { search: String::new(), ..alert(kind, some_of(names), text) })
}

fn capped(mut all: Vec<Alert>) -> Vec<Alert> {
    let rest = all.split_off(if all.len() > LINES + 1 { LINES } else { all.len() });
    all.extend(
        rest.first()
            .and_then(|it| summary(it.kind, rest.iter().map(|it| it.subject.clone()), "likewise")),
    );
    all
}

/// `agents` gives the list of a region.
pub fn list<'a>(
    all: &Concerns,
    own: &ControllerStatus,
    home: &Label,
    agents: impl Fn(&Label) -> &'a [Member],
) -> Vec<Alert> {
    let expected = |region| {
        agents(region).iter().filter(|it| it.tier == Tier::Agent && is_expected(it)).count()
    };
    let silent = all.silent.iter().map(|it| {
        let text = match it.tier {
            Tier::Region => {
                format!("has no link; agents whose state is unknown: {}", expected(&it.name))
            }
            _ => "is a peer, and has no link".into(),
        };
        Alert { since: Some(it.last_seen), ..alert("silent", name(it), text) }
    });
    let mut by_region = BTreeMap::<_, Vec<_>>::new();
    all.offline
        .iter()
        .for_each(|it| by_region.entry(&it.region).or_default().push(it.name.to_string()));
    let mut by_region = Vec::from_iter(by_region);
    by_region.sort_by_key(|(_, names)| Reverse(names.len()));
    let offline = by_region.into_iter().map(|(region, names)| {
        let text = format!(
            "has {} of {} agents offline: {}",
            names.len(),
            expected(region),
            some_of(names.into_iter())
        );
        Alert { search: format!(".{region}"), ..alert("offline", region, text) }
    });
    let said = |kind, all: &[(&Member, &Text)]| {
        capped(all.iter().map(|(it, text)| alert(kind, name(it), text)).collect())
    };
    let unsaved: Vec<_> = own
        .needs_backup
        .then_some(home)
        .into_iter()
        .chain(&own.regions_without_backup)
        .map(Label::to_string)
        .collect();
    let summaries = [
        summary(
            "expiring",
            all.expiring.iter().map(|it| name(it)),
            "the certificate is near its end or past it, and is renewed once there is a link",
        ),
        summary(
            "backup",
            unsaved.into_iter(),
            "could not be restored; run `meshjoin backup` on each one's controller",
        ),
        summary(
            "approval",
            all.pending.iter().map(|it| name(it)),
            "waiting for `meshjoin approve`",
        ),
    ];
    let lines = [
        capped(silent.collect()),
        capped(offline.collect()),
        said("hook", &all.hooks),
        said("problem", &all.problems),
    ];
    lines.into_iter().flatten().chain(summaries.into_iter().flatten()).collect()
}
