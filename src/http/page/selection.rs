//! Search and paging. The browser gets a screenful, however many members there are.

use std::collections::BTreeMap;

use meshjoin_proto::{identity::Label, wire::MemberState};
use serde::{Deserialize, Serialize};

use super::tree::{Agent, Branch, Heading};

const PAGE_LEN: usize = 12;
const MAX_WORDS: usize = 8;

/// The query of `/data`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wish {
    /// Words that must each be in an agent's full name or address, or start its id.
    search: String,
    state: Option<MemberState>,
    /// Like `east:2,west:1`, counted from 0.
    pages: String,
}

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
    matches: usize,
    page: usize,
    page_len: usize,
    rows: Vec<Agent>,
}

impl Wish {
    pub fn select(&self, branches: &[Branch]) -> Vec<Shown> {
        let search = self.search.to_lowercase();
        let words: Vec<_> = search.split_whitespace().take(MAX_WORDS).collect();
        let show = |Branch { heading, agents }: &Branch| Shown {
            members: agents.as_ref().map(|it| self.list(&heading.name, it, &words)),
            heading: heading.clone(),
        };
        branches.iter().map(show).collect()
    }

    fn list(&self, region: &Label, agents: &[Agent], words: &[&str]) -> Listing {
        let mut counts = BTreeMap::new();
        for agent in agents {
            *counts.entry(agent.link.state).or_default() += 1;
        }
        let matches: Vec<_> = agents
            .iter()
            .filter(|it| self.state.is_none_or(|state| state == it.link.state))
            .filter(|it| words.iter().all(|word| is_found_by(it, region, word)))
            .collect();
        let page = self.page(region).unwrap_or(0).min(matches.len().saturating_sub(1) / PAGE_LEN);
        let rows = matches.iter().skip(page * PAGE_LEN).take(PAGE_LEN).copied().cloned().collect();
        Listing { counts, matches: matches.len(), page, page_len: PAGE_LEN, rows }
    }

    fn page(&self, region: &Label) -> Option<usize> {
        let mut pages = self.pages.split(',').filter_map(|it| it.split_once(':'));
        pages.find(|(name, _)| *name == region.as_str())?.1.parse().ok()
    }
}

fn is_found_by(agent: &Agent, region: &Label, word: &str) -> bool {
    // Ids are random, so a short word would start some by chance.
    const MIN_ID_PREFIX: usize = 6;
    format!("{}.{region}", agent.name).contains(word)
        || agent.link.address.contains(word)
        || (word.len() >= MIN_ID_PREFIX && agent.id.to_string().starts_with(word))
}
