//! Refuses, in one pass that keeps nothing, the YAML that would be costly to read.
//!
//! The reader copies a key that is a collection, or a merge that is written in place, once for
//! every level that it is nested. Its budgets do not count that: 1 MiB could take gigabytes.

use serde_saphyr::granit_parser::{self, ErrorKind, Event, Parser, ScanError};

use super::RosterError;

pub(crate) const MAX_DEPTH: usize = 32;

/// What comes next in an open collection.
#[derive(Clone, Copy)]
enum Next {
    Item,
    Key,
    Value,
    Merge,
    MergeItem,
}

pub fn check(text: &str) -> Result<(), RosterError> {
    let options = granit_parser::options! { emit_comments: false };
    let mut open = Vec::new();
    for event in Parser::new_from_str_with_options(text, options) {
        let (event, span) = event.map_err(|error| explain(&error))?;
        let line = span.start.line() as u64;
        step(&mut open, &event).map_err(|fault| RosterError::at(line, fault))?;
        if open.len() > MAX_DEPTH {
            return Err(too_deep(line));
        }
    }
    Ok(())
}

fn step(open: &mut Vec<Next>, event: &Event) -> Result<(), &'static str> {
    let opens = match event {
        Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
            open.pop();
            return Ok(());
        }
        Event::MappingStart { .. } => Some(Next::Key),
        Event::SequenceStart { .. } if matches!(open.last(), Some(Next::Merge)) => {
            Some(Next::MergeItem)
        }
        Event::SequenceStart { .. } => Some(Next::Item),
        Event::Scalar { .. } | Event::Alias { .. } => None,
        _ => return Ok(()),
    };
    if let Some(next) = open.last_mut() {
        *next = after(*next, event)?;
    }
    open.extend(opens);
    Ok(())
}

fn after(place: Next, node: &Event) -> Result<Next, &'static str> {
    match (place, node) {
        (Next::Key, Event::Scalar { value, tag: None, .. }) if value == "<<" => Ok(Next::Merge),
        (Next::Key, Event::Scalar { tag: None, .. }) => Ok(Next::Value),
        (Next::Key, _) => Err("this key is not plain text; write it as a word"),
        (Next::Item, _) => Ok(Next::Item),
        (Next::Value, _) => Ok(Next::Key),
        (Next::Merge, Event::Alias { .. } | Event::SequenceStart { .. }) => Ok(Next::Key),
        (Next::MergeItem, Event::Alias { .. }) => Ok(Next::MergeItem),
        (Next::Merge | Next::MergeItem, _) => {
            Err("`<<` takes only aliases; write these fields without it")
        }
    }
}

fn explain(error: &ScanError) -> RosterError {
    let line = error.marker().line() as u64;
    match error.kind() {
        // The scanner reads ahead, and so may meet its own limit first.
        ErrorKind::RecursionLimitExceeded => too_deep(line),
        _ => RosterError::at(line, format_args!("{}; correct the roster", error.info())),
    }
}

fn too_deep(line: u64) -> RosterError {
    RosterError::at(
        line,
        format_args!("it is nested more than {MAX_DEPTH} levels deep; flatten it"),
    )
}
