//! Rosters: lists of places where a parent may be, in YAML or JSON.

mod document;
mod entry;
mod memo;
mod shape;
mod yaml;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fmt,
};

use meshjoin_proto::{discovery::Candidate, identity::Text};

pub(super) use memo::Memo;

pub const MAX_BYTES: usize = 16 << 20;
pub const MAX_ENTRIES: usize = 100_000;

/// Candidates by id.
pub type Roster = BTreeMap<String, Candidate>;

/// Why some bytes are not a roster, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct RosterError {
    /// Counted from 1. `None` if the fault is in no one place.
    pub line: Option<u64>,
    pub fault: Text,
}

impl RosterError {
    fn whole(fault: impl fmt::Display) -> Self {
        Self { line: None, fault: Text::new(fault) }
    }

    fn at(line: u64, fault: impl fmt::Display) -> Self {
        Self { line: Some(line), fault: Text::new(fault) }
    }

    pub(super) fn too_large() -> Self {
        Self::whole(format_args!("it is larger than {} MiB; list fewer nodes", MAX_BYTES >> 20))
    }

    pub(super) fn too_long() -> Self {
        Self::whole(format_args!("it has more than {MAX_ENTRIES} entries; list fewer nodes"))
    }
}

impl fmt::Display for RosterError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "line {line}: {}", self.fault),
            None => write!(f, "{}", self.fault),
        }
    }
}

/// Reads a roster. One wrong entry refuses all of it, so that a snapshot is always whole.
pub fn parse(bytes: &[u8]) -> Result<Roster, RosterError> {
    if bytes.len() > MAX_BYTES {
        return Err(RosterError::too_large());
    }
    let document: Option<document::Document> = yaml::read(bytes)?;
    let entries = document.and_then(|it| it.nodes).ok_or_else(|| {
        RosterError::whole("it has no `nodes` list; for an empty roster write `nodes: []`")
    })?;
    let mut listed = BTreeMap::new();
    for entry in entries.0 {
        let line = entry.referenced.line();
        let (id, candidate) = entry::check(entry.value, line)?;
        match listed.entry(id) {
            Entry::Vacant(place) => drop(place.insert((line, candidate))),
            Entry::Occupied(first) if first.get().1 == candidate => {}
            Entry::Occupied(first) => {
                let (id, (first_line, _)) = (first.key(), first.get());
                let fault = format!("id `{id}` is also on line {first_line}; give each its own");
                return Err(RosterError::at(line, fault));
            }
        }
    }
    Ok(listed.into_iter().map(|(id, (_, candidate))| (id, candidate)).collect())
}
