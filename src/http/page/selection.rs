//! Search and paging. The browser gets a screenful, however many members there are.

use std::collections::BTreeMap;

use meshjoin_proto::{
    control::commands::PageQuery,
    identity::{KeyId, Label, Labels, OperatorRole},
    wire::{Member, MemberState},
};
use serde::Serialize;

use super::tree::{Branch, Heading, Link};
use crate::http::concerns::is_expected;

const PAGE_LEN: usize = 12;
const MAX_WORDS: usize = 8;

#[derive(Serialize)]
pub struct Shown {
    #[serde(flatten)]
    heading: Heading,
    /// `None` if this node cannot list them.
    members: Option<Listing>,
}

#[derive(Serialize)]
struct Listing {
    /// Of all its agents, whatever the search.
    counts: BTreeMap<MemberState, usize>,
    /// How many should be online, and how many of those are.
    expected: usize,
    present: usize,
    matches: usize,
    page: usize,
    page_len: usize,
    /// Those that want attention come first.
    rows: Vec<Agent>,
}

#[derive(Serialize)]
struct Agent {
    name: Label,
    id: KeyId,
    operator: Option<OperatorRole>,
    labels: Labels,
    #[serde(flatten)]
    link: Link,
}

pub fn select(query: &PageQuery, branches: &[Branch]) -> Vec<Shown> {
    let search = query.search.to_lowercase();
    let words: Vec<_> = search.split_whitespace().take(MAX_WORDS).collect();
    let show = |Branch { heading, agents }: &Branch| Shown {
        members: agents.as_ref().map(|it| list(query, &heading.name, it, &words)),
        heading: heading.clone(),
    };
    branches.iter().map(show).collect()
}

fn list(query: &PageQuery, region: &Label, agents: &[Member], words: &[&str]) -> Listing {
    let (mut counts, mut expected, mut present) = (BTreeMap::new(), 0, 0);
    for agent in agents {
        *counts.entry(agent.state).or_default() += 1;
        expected += usize::from(is_expected(agent));
        present += usize::from(is_expected(agent) && agent.state == MemberState::Online);
    }
    let mut matches: Vec<_> = agents
        .iter()
        .filter(|it| query.state.is_none_or(|state| state == it.state))
        .filter(|it| words.iter().all(|word| is_found_by(it, word)))
        .collect();
    matches.sort_by_key(|it| match it.state {
        MemberState::Pending => 0,
        MemberState::Online if !it.problems.is_empty() => 1,
        MemberState::Offline if is_expected(it) => 2,
        MemberState::Revoked => 4,
        _ => 3,
    });
    let page =
        wanted_page(query, region).unwrap_or(0).min(matches.len().saturating_sub(1) / PAGE_LEN);
    let row = |it: &&Member| Agent {
        name: it.name.clone(),
        id: it.id,
        operator: it.operator,
        labels: it.labels.clone(),
        link: Link::of(it),
    };
    let rows = matches.iter().skip(page * PAGE_LEN).take(PAGE_LEN).map(row).collect();
    Listing { counts, expected, present, matches: matches.len(), page, page_len: PAGE_LEN, rows }
}

fn wanted_page(query: &PageQuery, region: &Label) -> Option<usize> {
    let mut pages = query.pages.split(',').filter_map(|it| it.split_once(':'));
    pages.find(|(name, _)| *name == region.as_str())?.1.parse().ok()
}

fn is_found_by(agent: &Member, word: &str) -> bool {
    // Ids are random, so a short word would start some by chance.
    const MIN_ID_PREFIX: usize = 6;
    let mut text = format!("{}.{} {} {}", agent.name, agent.region, agent.address, agent.labels);
    agent.problems.iter().for_each(|it| text.extend([" ", it.as_str()]));
    text.to_lowercase().contains(word)
        || (word.len() >= MIN_ID_PREFIX && agent.id.to_string().starts_with(word))
}
